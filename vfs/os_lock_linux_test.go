package vfs_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/partlog/partlog/vfs"
)

// NFS gives an exclusive lock only on a file that is open for writing.
func TestTheLockFileIsOpenForWriting(t *testing.T) {
	d := disk{vfs.OS(), t.TempDir()}
	lock, err := d.Lock(d.at("lock"))
	require.NoError(t, err)
	defer lock.Close()
	want, err := os.Stat(d.at("lock"))
	require.NoError(t, err)
	var modes []int
	for fd := range 256 {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Ino == want.Sys().(*syscall.Stat_t).Ino && st.Mode&unix.S_IFMT == unix.S_IFREG {
			flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
			require.NoError(t, err)
			modes = append(modes, flags&unix.O_ACCMODE)
		}
	}
	require.Equal(t, []int{unix.O_RDWR}, modes)
}

func TestRootGivesAwayOnlyWhatItMakes(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	d, rootsOwn := disk{vfs.OS(), t.TempDir()}, filepath.Join(t.TempDir(), "own")
	put(t, d, rootsOwn, "")
	put(t, d, d.at("old"), "")
	require.NoError(t, os.Symlink(rootsOwn, d.at("link")))
	require.NoError(t, os.Chown(d.dir, 12345, 23456))
	for _, name := range []string{"old", "link", "new"} {
		put(t, d, d.at(name), "text")
	}
	putDurably(t, d, d.at("a/b/c"), "text")
	for name, want := range map[string]uint32{"old": 0, "link": 0, "new": 12345, "a": 12345, "a/b": 12345, "a/b/c": 12345} {
		var st unix.Stat_t
		require.NoError(t, unix.Stat(d.at(name), &st))
		require.Equal(t, want, st.Uid, name)
	}
}
