package backup_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

func TestReadOnlyBackupGoesOnFromAnotherReplicaWhenItsOwnIsWiped(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{SegmentBytes: 1}, func(t *testing.T, r *clustertest.TopicRig) {
		values := clustertest.Numbered(0, 40)
		clustertest.PutEach(t, r.Topic, values...)
		readOnly, leader := clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true, MaxOpenFiles: 4}), r.Leader()
		var wiped atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			copying := call.Op == vfs.OpWrite && clustertest.Under(call.Path, "/copy") && strings.HasSuffix(filepath.ToSlash(call.Path), "t-0/00000000000000000000.log")
			if copying && !wiped.Swap(true) {
				dir := clustertest.ReplicaDir(leader, "t-0")
				require.NoError(t, r.StopBroker(t.Context(), leader))
				clustertest.RemoveTree(t, r.Disk, dir)
				rebuilt := clustertest.Must(log.Open(dir, log.Config{FS: r.Disk})) // as when its rebuilding begins
				require.NoError(t, errors.Join(rebuilt.Reset(0), rebuilt.Close()))
			}
			return nil
		})
		require.NoError(t, readOnly.Backup(t.Context(), "/copy"))
		require.True(t, wiped.Load())
		restored := clustertest.OpenDir(t, "/copy", partlog.Options{FS: r.Disk})
		require.Equal(t, values, clustertest.ValuesOf(t, clustertest.Must(restored.Topic("t"))))
	})
}

// Another process can read metadata whose save then fails, and is undone by the next.
func TestReadOnlyBackupOpensThoughTheWriterTookATopicBack(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Topic, "kept")
		before := r.Disk.Clone()
		for n := range 20 { // their ids are far past t's
			clustertest.EnsureTopic(t, r, fmt.Sprint("a", n), partlog.TopicConfig{})
		}
		synctest.Wait()
		readOnly := clustertest.OpenOn(t, r.Disk, partlog.Options{ReadOnly: true})
		var undone atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			if strings.Contains(filepath.ToSlash(call.Path), "/copy/broker-0/t-0") && !undone.Swap(true) {
				for _, name := range []string{"metadata.0", "metadata.1"} {
					path := filepath.Join(clustertest.MemDir, name)
					require.NoError(t, vfs.WriteFile(r.Disk, path, clustertest.Must(vfs.ReadFile(before, path, 1<<20))))
				}
			}
			return nil
		})
		require.NoError(t, readOnly.Backup(t.Context(), "/copy"))
		require.Equal(t, []string{"t"}, readOnly.Topics())
		restored := clustertest.OpenDir(t, "/copy", partlog.Options{FS: r.Disk})
		require.Equal(t, []string{"kept"}, clustertest.ValuesOf(t, clustertest.Must(restored.Topic("t"))))
	})
}
