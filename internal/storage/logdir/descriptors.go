package logdir

import (
	"errors"
	"syscall"
)

// NeverBegan reports whether a disk call failed for want of a descriptor, and so changed nothing.
func NeverBegan(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
