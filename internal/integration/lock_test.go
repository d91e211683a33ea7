package integration_test

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/ostest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// writers are the ways to write to a cluster's one replica, each with the lock file that it holds.
var writers = map[string]struct {
	open     func(disk vfs.FS, dir string) (io.Closer, error)
	lockFile string
}{
	"cluster": {func(disk vfs.FS, dir string) (io.Closer, error) {
		c, err := partlog.Open(dir, partlog.Options{FS: disk})
		if err == nil {
			err = replicaFault(c)
		}
		return c, err
	}, "lock"},
	"log": {func(disk vfs.FS, dir string) (io.Closer, error) {
		return log.Open(filepath.Join(dir, "broker-0", "t-0"), log.Config{FS: disk})
	}, "broker-0/t-0/partlog.lock"},
}

// replicaFault closes a cluster that opened without its replica, and gives the reason.
func replicaFault(c *partlog.Cluster) error {
	if c.Stats().Offline == 0 {
		return nil
	}
	_ = c.Close() // nothing was written
	return partlog.ErrLocked
}

func makeCluster(t *testing.T, disk vfs.FS, dir string) {
	c := clustertest.OpenDir(t, dir, partlog.Options{FS: disk})
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a")
	require.NoError(t, c.Close())
}

func TestADeletedLockFileLetsNoSecondWriterIn(t *testing.T) {
	for firstName, first := range writers {
		for secondName, second := range writers {
			for diskName, disk := range map[string]vfs.FS{"os": vfs.OS(), "mem": vfs.NewMem()} {
				t.Run(firstName+" then "+secondName+" on "+diskName, func(t *testing.T) {
					dir := map[string]string{"os": t.TempDir(), "mem": clustertest.MemDir}[diskName]
					makeCluster(t, disk, dir)
					owner, err := first.open(disk, dir)
					require.NoError(t, err)
					defer owner.Close()
					err = disk.Remove(filepath.Join(dir, first.lockFile))
					require.True(t, err == nil || runtime.GOOS == "windows", "only Windows keeps a held lock file: %v", err)

					_, err = second.open(disk, dir)
					require.ErrorIs(t, err, partlog.ErrLocked)
					require.NoError(t, owner.Close())
					next, err := second.open(disk, dir)
					require.NoError(t, err)
					require.NoError(t, next.Close())
				})
			}
		}
	}
}

// The first release locks only the file, in this way.
func TestTheFirstReleaseAndThisOneExcludeEachOther(t *testing.T) {
	for name, writer := range writers {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			makeCluster(t, vfs.OS(), dir)
			released := flock.New(filepath.Join(dir, writer.lockFile))
			defer released.Close()
			owner, err := writer.open(vfs.OS(), dir)
			require.NoError(t, err)
			require.False(t, clustertest.Must(released.TryLock()))
			require.NoError(t, owner.Close())

			require.True(t, clustertest.Must(released.TryLock()))
			_, err = writer.open(vfs.OS(), dir)
			require.ErrorIs(t, err, partlog.ErrLocked)
			require.NoError(t, released.Unlock())
			owner, err = writer.open(vfs.OS(), dir)
			require.NoError(t, err, "a refused writer keeps no lock")
			require.NoError(t, owner.Close())
		})
	}
}

func TestAReplicaOnAnotherVolumeIsLockedToo(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "volume")
	makeCluster(t, vfs.OS(), dir)
	require.NoError(t, os.Rename(filepath.Join(dir, "broker-0"), elsewhere))
	if !ostest.TrySymlink(t, elsewhere, filepath.Join(dir, "broker-0")) {
		t.Skip("it needs a link")
	}
	clustertest.OpenDir(t, dir, partlog.Options{})
	_, err := writers["log"].open(vfs.OS(), dir)
	require.ErrorIs(t, err, partlog.ErrLocked)
}
