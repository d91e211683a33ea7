//go:build unix

package main

import (
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// checkOwner refuses a user whose new files the cluster's owner could not write to. Root's are given to the owner.
// The format file says who that is, since the folder itself may be a shared volume.
func checkOwner(dir string, user int) error {
	var st unix.Stat_t
	if user == 0 || unix.Stat(filepath.Join(dir, "format"), &st) != nil || int(st.Uid) == user {
		return nil
	}
	return fmt.Errorf("%s: %w: the cluster belongs to user %d, who could not use files made by user %d; run this as that user, or as root",
		dir, fs.ErrPermission, st.Uid, user)
}
