package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

const serviceUser, serviceGroup = 12345, 23456

// serviceFolder is a closed cluster that belongs to another user.
func serviceFolder(t *testing.T) string {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
	dir, c, topic := application(t, 1, partlog.TopicConfig{SegmentBytes: 100})
	put(t, topic, 0, "a", "b", "c")
	require.NoError(t, c.Close())
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chown(path, serviceUser, serviceGroup)
	}))
	return dir
}

func TestWhatRootWritesKeepsTheFoldersOwner(t *testing.T) {
	for name, command := range map[string]func(dir string) []string{
		"seek":    func(dir string) []string { return []string{"seek", dir, "g", "t", "earliest"} },
		"produce": func(dir string) []string { return []string{"produce", dir, "new"} },
		"repair":  func(dir string) []string { return []string{"repair", dir} },
		"import": func(dir string) []string {
			return []string{"import", dir, "new", filepath.Join(dir, "broker-0", "t-0")}
		},
		"backup": func(dir string) []string { return []string{"backup", dir, filepath.Join(dir, ".copy")} },
		"export": func(dir string) []string { return []string{"export", dir, "t", filepath.Join(dir, ".copy")} },
	} {
		t.Run(name, func(t *testing.T) {
			dir := serviceFolder(t)
			require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
			before := len(filesIn(t, dir))
			require.NoError(t, os.Remove(filepath.Join(dir, "broker-0", "t-0", "00000000000000000000.seal")))
			result := feed(t, "x\n", command(dir)...)
			require.Zero(t, result.exit, result.err)
			require.GreaterOrEqual(t, len(filesIn(t, dir)), before)
			require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
				var st syscall.Stat_t
				require.NoError(t, syscall.Lstat(path, &st))
				require.Equal(t, [2]uint32{serviceUser, serviceGroup}, [2]uint32{st.Uid, st.Gid}, path)
				return nil
			}))
		})
	}
}

func TestAnotherUserMayNotWrite(t *testing.T) {
	dir := serviceFolder(t)
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o777) }))
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(filepath.Dir(filepath.Dir(dir)), 0o755))
	before := filesIn(t, dir)
	as := func(user int, args ...string) outcome {
		require.NoError(t, syscall.Seteuid(user))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
		return feed(t, "", args...)
	}
	as(serviceUser+1, "seek", dir, "g", "t", "earliest").fails(t, "belongs to user 12345")
	require.Equal(t, "a\nb\nc\n", as(serviceUser+1, "read", dir, "t").ok(t))
	require.Equal(t, before, filesIn(t, dir))
	require.Zero(t, as(serviceUser, "seek", dir, "g", "t", "earliest").exit)
}
