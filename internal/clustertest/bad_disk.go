package clustertest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/partlog/partlog/vfs"
)

// A BadDisk says what a disk does to each call. over is closed once it works again.
type BadDisk func(call vfs.Call, over <-chan struct{}) error

// Dead fails every call, as a file system does that was shut down.
func Dead(vfs.Call, <-chan struct{}) error { return syscall.EIO }

// ReadOnly fails every change, as a file system does that was remounted after an error.
func ReadOnly(call vfs.Call, _ <-chan struct{}) error {
	if slices.Contains([]vfs.Op{vfs.OpOpen, vfs.OpMap, vfs.OpList, vfs.OpSize, vfs.OpRead}, call.Op) {
		return nil
	}
	return syscall.EROFS
}

// Hung answers no call.
func Hung(_ vfs.Call, over <-chan struct{}) error {
	<-over
	return nil
}

// Only limits a fault to some kinds of call.
func Only(bad BadDisk, ops ...vfs.Op) BadDisk {
	return func(call vfs.Call, over <-chan struct{}) error {
		if slices.Contains(ops, call.Op) {
			return bad(call, over)
		}
		return nil
	}
}

// BrokerDir is a broker's folder in MemDir.
func BrokerDir(broker int) string { return filepath.Join(MemDir, fmt.Sprint("broker-", broker)) }

// Spoil makes the disk bad for dir and all below it, until mend.
func Spoil(disk *vfs.Mem, dir string, bad BadDisk) (mend func()) {
	over := make(chan struct{})
	disk.Intercept(func(call vfs.Call) error {
		if call.Path == dir || strings.HasPrefix(call.Path, dir+string(filepath.Separator)) {
			return bad(call, over)
		}
		return nil
	})
	return sync.OnceFunc(func() {
		disk.Intercept(nil)
		close(over)
	})
}
