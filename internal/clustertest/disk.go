package clustertest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/vfs"
)

// ReplicaDir has slashes on every system. Compare it with a path from the product through [filepath.ToSlash].
func ReplicaDir(broker int, partition string) string {
	return fmt.Sprint(MemDir, "/broker-", broker, "/", partition)
}

// Snapshot returns every file under dir by its path, and every folder with a trailing slash.
func Snapshot(t testing.TB, disk vfs.FS, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	entries, err := disk.List(dir)
	require.NoError(t, err)
	for _, e := range entries {
		path := filepath.ToSlash(filepath.Join(dir, e.Name))
		if e.Dir {
			files[path+"/"] = ""
			for name, data := range Snapshot(t, disk, path) {
				files[name] = data
			}
			continue
		}
		data, err := vfs.ReadFile(disk, path, 1<<30)
		require.NoError(t, err)
		files[path] = string(data)
	}
	return files
}

// SegmentsIn returns a replica's log files, oldest first.
func SegmentsIn(t testing.TB, disk vfs.FS, dir string) (paths []string) {
	t.Helper()
	entries, err := disk.List(dir)
	require.NoError(t, err)
	for _, e := range entries {
		if strings.HasSuffix(e.Name, ".log") {
			paths = append(paths, filepath.Join(dir, e.Name))
		}
	}
	return paths
}

// LogBytes returns a closed replica's batches.
func LogBytes(t testing.TB, disk vfs.FS, dir string) (all []byte) {
	t.Helper()
	for _, path := range SegmentsIn(t, disk, dir) {
		data, err := vfs.ReadFile(disk, path, 1<<30)
		require.NoError(t, err)
		all = append(all, data...)
	}
	return all
}

func EditFile(t testing.TB, disk vfs.FS, path string, edit func([]byte) []byte) {
	t.Helper()
	data, err := vfs.ReadFile(disk, path, 1<<30)
	require.NoError(t, err)
	require.NoError(t, vfs.WriteFile(disk, path, edit(data)))
}

// FlipIn damages the stored value, which must be in the replica once.
func FlipIn(t testing.TB, disk vfs.FS, dir, value string) {
	t.Helper()
	flips := 0
	for _, path := range SegmentsIn(t, disk, dir) {
		EditFile(t, disk, path, func(data []byte) []byte {
			if i := strings.Index(string(data), value); i >= 0 {
				data[i] ^= 1
				flips++
			}
			return data
		})
	}
	require.Equal(t, 1, flips)
}

func RemoveTree(t testing.TB, disk vfs.FS, dir string) {
	t.Helper()
	entries, err := disk.List(dir)
	require.NoError(t, err)
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name); e.Dir {
			RemoveTree(t, disk, path)
		} else {
			require.NoError(t, disk.Remove(path))
		}
	}
	require.NoError(t, disk.Remove(dir))
	require.NoError(t, disk.SyncDir(filepath.Dir(filepath.Clean(dir))))
}

// StallSyncs holds each sync of a folder's log files until release.
func StallSyncs(disk *vfs.Mem, dir string) (release func()) {
	released := make(chan struct{})
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync && strings.HasPrefix(filepath.ToSlash(call.Path), dir+"/") && strings.HasSuffix(call.Path, ".log") {
			<-released
		}
		return nil
	})
	return func() { close(released) }
}
