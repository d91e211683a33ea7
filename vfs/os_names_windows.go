package vfs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// removedPrefix begins the name of a file that has been removed, but is still open somewhere.
const removedPrefix = ".partlog-removed-"

// readDir hides removed files, and deletes any that a crash has left.
func readDir(dir string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		if info, statErr := os.Stat(dir); statErr == nil && !info.IsDir() {
			return nil, errNotFolder
		}
	}
	return slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		removed := strings.HasPrefix(e.Name(), removedPrefix)
		if removed {
			_ = os.Remove(filepath.Join(dir, e.Name())) // or else the next listing does
		}
		return removed
	}), err
}

// errNotFolder stands in for syscall.ENOTDIR, which on Windows matches fs.ErrNotExist.
var errNotFolder = errors.New("not a directory")

// rename refuses what Unix does: Windows would put a folder in the place of a file.
func rename(from, to string) error {
	source, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch target, err := os.Lstat(to); {
	case err != nil:
	case target.IsDir():
		return fs.ErrExist
	case source.IsDir():
		return errNotFolder
	case filepath.Clean(from) == filepath.Clean(to):
		return nil
	}
	if strings.HasPrefix(filepath.Clean(to), filepath.Clean(from)+separator) {
		return syscall.EINVAL
	}
	return retry(func() error {
		err := os.Rename(from, to)
		if isSharing(err) && replaceOpenFile(from, to) == nil {
			return nil
		}
		return err
	})
}

// replaceOpenFile goes by way of os.Root, which asks for Unix's rules. NTFS has them since Windows 10.
func replaceOpenFile(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return syscall.EXDEV
	}
	dir, err := os.OpenRoot(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Rename(filepath.Base(from), filepath.Base(to))
}

// remove first takes a file's name away. Without Unix's rules a deleted file keeps its name until the last reader
// closes it, and a new file of that name would be refused, or deleted along with it.
func remove(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return retry(func() error { return os.Remove(path) })
	}
	aside := filepath.Join(filepath.Dir(path), removedPrefix+rand.Text())
	return retry(func() error {
		if err := os.Rename(path, aside); err != nil {
			return err
		}
		err := os.Remove(aside)
		if err != nil && os.Rename(aside, path) == nil { // it is mapped
			return err
		}
		return nil
	})
}
