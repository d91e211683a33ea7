package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/partlog/partlog/record"
)

var (
	// ErrDiskFull means that the disk, or the user's quota on it, has no room.
	ErrDiskFull = errors.New("disk full")
	// ErrLocked means that another owner holds the lock.
	ErrLocked = errors.New("locked by another owner")

	errNegative = fmt.Errorf("%w: negative offset or size", record.ErrInvalid)
	errMode     = fmt.Errorf("%w: unknown mode", record.ErrInvalid)
	errReadOnly = fmt.Errorf("%w: file is open for reading only", record.ErrInvalid)
	errFault    = fmt.Errorf("%w: mapped file was shortened or cannot be read", record.ErrCorrupt)
)

// pathError gives err, which may be nil, the form that all our errors have.
func pathError(op Op, path string, err error) error {
	if err == nil {
		return nil
	}
	if err = bareCause(err); isDiskFull(err) && !errors.Is(err, ErrDiskFull) {
		err = fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return &fs.PathError{Op: op.String(), Path: path, Err: err}
}

// bareCause takes the call and the path off an error.
func bareCause(err error) error {
	var onPath *fs.PathError
	var onLink *os.LinkError
	if errors.As(err, &onPath) {
		return onPath.Err
	} else if errors.As(err, &onLink) {
		return onLink.Err
	}
	return err
}

func renameError(from, to string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: OpRename.String(), Old: from, New: to, Err: errors.Unwrap(pathError(OpRename, from, err))}
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || isNativeDiskFull(err)
}

// checkChange refuses a write, truncation or allocation that no disk would take.
func checkChange(mode Mode, position int64) error {
	switch {
	case mode == ReadOnly:
		return errReadOnly
	case position < 0:
		return errNegative
	}
	return nil
}
