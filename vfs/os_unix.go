//go:build unix

package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// openFile avoids os.OpenFile, which spends several system calls on offering
// each file to the network poller.
func openFile(path string, mode Mode) (*os.File, error) {
	flags := [...]int{ReadOnly: unix.O_RDONLY, ReadWrite: unix.O_RDWR, Create: unix.O_RDWR | unix.O_CREAT}[mode]
	var fd int
	err := retry(func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, filePerm)
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func fstat(f *os.File) (fileInfo, error) {
	var st unix.Stat_t
	err := retry(func() error { return unix.Fstat(int(f.Fd()), &st) })
	id := fileID{device: uint64(st.Dev), inode: st.Ino} //nolint:unconvert // Dev's type varies by platform
	return fileInfo{size: st.Size, id: id}, err
}

func readDir(dir string) ([]os.DirEntry, error) { return os.ReadDir(dir) }

func rename(from, to string) error { return retry(func() error { return os.Rename(from, to) }) }

func remove(path string) error { return retry(func() error { return os.Remove(path) }) }

// lockFolder holds nothing on a file system that cannot lock a folder, as some network ones cannot.
func lockFolder(dir string) (io.Closer, error) {
	lock, err := tryLock(dir, os.O_RDONLY)
	for _, unable := range []error{errors.ErrUnsupported, unix.ENOLCK, unix.EBADF, unix.EISDIR, unix.EINVAL} {
		if errors.Is(err, unable) {
			return noLock{}, nil
		}
	}
	return lock, err
}

func syncDir(dir string) error {
	f, err := openFile(dir, ReadOnly)
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Sync()
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // some network and FUSE file systems have no such call
	}
	return err
}

// retry repeats a call that a signal interrupted.
func retry(call func() error) error {
	for {
		if err := call(); err == nil || !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func isNativeDiskFull(error) bool { return false }

// descriptorLimit is how many files the process may have open.
func descriptorLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<20))
}
