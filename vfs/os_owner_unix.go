//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

type owner struct{ user, group int }

// ownerAbove reports whether root is about to make path in another user's folder.
func ownerAbove(path string) (o owner, isOther bool) {
	var st unix.Stat_t
	if os.Geteuid() != 0 || unix.Stat(filepath.Dir(filepath.Clean(path)), &st) != nil {
		return owner{}, false
	}
	return owner{int(st.Uid), int(st.Gid)}, st.Uid != 0
}

// createForOwner makes a missing file if it has to be given away. It gives away none that was there, and follows no
// link: the folder's owner could point one at any of root's files.
func createForOwner(path string) error {
	o, isOther := ownerAbove(path)
	if !isOther {
		return nil
	}
	err := o.give(path, os.O_CREATE|os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// giveToOwner is for a folder that has just been made.
func giveToOwner(dir string) error {
	if o, isOther := ownerAbove(dir); isOther {
		return o.give(filepath.Clean(dir), unix.O_DIRECTORY|unix.O_NOFOLLOW)
	}
	return nil
}

// give leaves things as they are where root may not change an owner, as in some containers and on FAT.
func (o owner) give(path string, flag int) error {
	f, err := os.OpenFile(path, flag, filePerm)
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Chown(o.user, o.group)
	if err == nil || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	_ = os.Remove(path) // the next try would find it there, and leave it root's
	return err
}
