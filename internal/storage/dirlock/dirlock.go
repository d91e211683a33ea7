// Package dirlock keeps a second writer out of a folder.
//
// A writer holds two locks. The one on a file in the folder is known to every release, and reaches other machines
// on a network file system. The one on the folder itself still holds when somebody deletes that file.
package dirlock

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/partlog/partlog/vfs"
)

type locks struct{ folder, file io.Closer }

// Close frees the folder last, so that whoever gets that finds the file free too.
func (l locks) Close() error { return errors.Join(l.file.Close(), l.folder.Close()) }

// in does not clean the path: after a link, ".." is the parent of the link's target.
func in(dir, file string) string { return dir + string(filepath.Separator) + file }

// Take locks a folder, and makes its lock file if that is missing. If another writer has it, the error is [vfs.ErrLocked].
func Take(disk vfs.FS, dir, file string) (io.Closer, error) {
	folderLock, err := disk.Lock(dir)
	if err != nil {
		return nil, err
	}
	fileLock, err := disk.Lock(in(dir, file))
	if err != nil {
		return nil, errors.Join(err, folderLock.Close())
	}
	return locks{folderLock, fileLock}, nil
}

// IsUsed reports whether a folder has its lock file.
func IsUsed(disk vfs.FS, dir, file string) (bool, error) {
	_, err := disk.Size(in(dir, file))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// TakeIfUsed is for a caller that has another way to keep later writers out. It makes no file and holds at most
// one descriptor: without a lock file it only checks that the folder is free, and returns nil.
func TakeIfUsed(disk vfs.FS, dir, file string) (io.Closer, error) {
	folderLock, err := disk.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer folderLock.Close()
	if used, err := IsUsed(disk, dir, file); !used {
		return nil, err
	}
	return disk.Lock(in(dir, file))
}
