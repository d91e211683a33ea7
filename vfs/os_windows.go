package vfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

const sharingPatience = 2 * time.Second

// openFile differs from os.OpenFile in letting an open file be renamed or deleted.
func openFile(path string, mode Mode) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	access, disposition := uint32(windows.GENERIC_READ), uint32(windows.OPEN_EXISTING)
	if mode != ReadOnly {
		access |= windows.GENERIC_WRITE
	}
	if mode == Create {
		disposition = windows.OPEN_ALWAYS
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	var handle windows.Handle
	err = retry(func() (err error) {
		handle, err = windows.CreateFile(name, access, share, nil, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
		if isSharing(err) && isFolder(path) {
			return syscall.EISDIR
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), path), nil
}

func describeFile(f *os.File) (fileInfo, error) {
	var st windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &st)
	return fileInfo{
		size: int64(st.FileSizeHigh)<<32 | int64(st.FileSizeLow),
		id:   fileID{device: uint64(st.VolumeSerialNumber), inode: uint64(st.FileIndexHigh)<<32 | uint64(st.FileIndexLow)},
	}, err
}

// syncDir only checks that dir is there: Windows cannot sync a folder.
func syncDir(dir string) error {
	_, err := os.Stat(dir)
	return err
}

// lockFolder holds nothing: Windows cannot lock a folder, but lets nobody delete a lock file that is held.
func lockFolder(string) (io.Closer, error) { return noLock{}, nil }

// On Windows, what is made in a folder inherits that folder's permissions.
func createForOwner(string) error { return nil }
func giveToOwner(string) error    { return nil }

// retry repeats a call that met another handle, such as a virus scanner's or a
// view that is just ending, for a bounded time.
func retry(call func() error) error {
	var waited time.Duration
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := call()
		if !isSharing(err) {
			return err
		}
		if waited >= sharingPatience {
			return fmt.Errorf("%w: %w", syscall.EBUSY, bareCause(err))
		}
		time.Sleep(pause)
		waited += pause
	}
}

func isSharing(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED) ||
		errors.Is(err, windows.ERROR_USER_MAPPED_FILE) || errors.Is(err, windows.ERROR_DELETE_PENDING)
}

func isNativeDiskFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}

// descriptorLimit is nominal: Windows allows a process millions of handles.
func descriptorLimit() int { return 1 << 16 }
