package logdir

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/partlog/partlog/vfs"
)

// InUse reports whether a call was refused as Windows refuses one on a file that another program has open or
// mapped. Such a call has changed nothing, says nothing about the disk's health, and may work later.
func InUse(err error) bool {
	busy := errors.Is(err, syscall.EBUSY)
	if !busy && !errors.Is(err, fs.ErrPermission) {
		return false
	}
	onPath, ok := errors.AsType[*fs.PathError](err)
	if !ok { // a rename
		return true
	}
	// A sync that failed is never tried again, whatever it says.
	return onPath.Op == vfs.OpRemove.String() || onPath.Op == vfs.OpTruncate.String() || busy && onPath.Op == vfs.OpOpen.String()
}
