package log_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// With one descriptor, opening any other file puts the log's aside, which syncs it.
func openWithOneDescriptor(t *testing.T) (*log.Log, *vfs.Mem, vfs.FS) {
	disk := vfs.NewMem()
	limited := vfs.Limit(disk, vfs.Limits{OpenFiles: 1})
	l, err := log.Open(dir, log.Config{FS: limited, Sync: log.SyncNever()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() }) // it has stopped
	return l, disk, limited
}

func TestSegmentThatFailsItsSyncAfterItWasPutAsideStopsTheLog(t *testing.T) {
	l, disk, limited := openWithOneDescriptor(t)
	for offset := range int64(2) {
		_, err := l.Append(t.Context(), recordAt(offset))
		require.NoError(t, err)
	}
	_, err := limited.List(dir) // it takes the one descriptor
	require.NoError(t, err)
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync && strings.HasSuffix(call.Path, ".log") {
			return errDisk
		}
		return nil
	})
	require.ErrorIs(t, l.Roll(), errDisk)
	require.ErrorIs(t, l.Health().Stopped, errDisk)
}

func TestStateFileThatFailsItsSyncAsItIsPutAsideStopsTheLog(t *testing.T) {
	l, disk, limited := openWithOneDescriptor(t)
	_, err := l.Append(t.Context(), recordAt(0))
	require.NoError(t, err)
	require.NoError(t, l.Sync()) // it writes a slot, and does not sync that
	failSyncAside(t, disk, limited, ".state")
	require.ErrorIs(t, l.SetCleaned(1), errDisk)
	require.ErrorIs(t, l.Health().Stopped, errDisk)
}

func TestFailedFirstWriteOfTheStateLeavesNothingThatCouldStick(t *testing.T) {
	l, disk, limited := openWithOneDescriptor(t)
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpWrite && strings.HasSuffix(call.Path, ".state") {
			return errDisk
		}
		return nil
	})
	_, err := l.Append(t.Context(), recordAt(0))
	require.ErrorIs(t, err, errDisk)
	require.NoError(t, l.Health().Stopped)
	failSyncAside(t, disk, limited, ".state")
	_, err = l.Append(t.Context(), recordAt(0))
	require.Equal(t, err != nil, l.Health().Stopped != nil, "it takes writes, or says that it has stopped: %v", err)
}

func failSyncAside(t *testing.T, disk *vfs.Mem, limited vfs.FS, ending string) {
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync && strings.HasSuffix(call.Path, ending) {
			return errDisk
		}
		return nil
	})
	require.NoError(t, vfs.WriteFile(limited, "/other", nil))
	disk.Intercept(nil)
}
