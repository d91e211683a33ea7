package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/gofrs/flock"
)

func (osFS) Lock(path string) (lock io.Closer, err error) {
	if isFolder(path) {
		lock, err = lockFolder(path)
	} else {
		lock, err = lockFile(path)
	}
	return lock, pathError(OpLock, path, err)
}

// lockFile opens the file for writing, which NFS demands. Elsewhere reading will do, for a file that is another user's.
func lockFile(path string) (io.Closer, error) {
	if err := createForOwner(path); err != nil {
		return nil, err
	}
	lock, err := tryLock(path, os.O_CREATE|os.O_RDWR)
	if errors.Is(err, fs.ErrPermission) {
		return tryLock(path, os.O_CREATE|os.O_RDONLY)
	}
	return lock, err
}

func tryLock(path string, flag int) (io.Closer, error) {
	lock := flock.New(path, flock.SetFlag(flag), flock.SetPermissions(filePerm))
	held, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !held {
		return nil, ErrLocked
	}
	return lock, nil
}

type noLock struct{}

func (noLock) Close() error { return nil }
