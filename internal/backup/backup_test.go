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
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestBackupOfARunningClusterOpens(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{Brokers: 3})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, SegmentBytes: 500})
	busy := clustertest.PartitionOf(t, topic, 0)
	clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "gone", "kept")
	require.NoError(t, clustertest.PartitionOf(t, topic, 1).DeleteBefore(t.Context(), 1))
	clustertest.PutEach(t, busy, clustertest.Numbered(0, 20)...)
	require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Latest()))

	dir, done := filepath.Join(t.TempDir(), "backup"), make(chan error, 1)
	go func() { done <- c.Backup(t.Context(), dir) }()
	for i := 20; len(done) == 0 && i < 2000; i++ {
		clustertest.Put(t, busy, fmt.Sprint(i))
		require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.Latest()))
		if i == 22 {
			c.Crash(0)
		}
	}
	require.NoError(t, <-done)
	later := clustertest.Put(t, busy, "later")[0].Next()
	require.ErrorIs(t, c.Backup(t.Context(), dir), partlog.ErrInvalid)

	restored := clustertest.OpenDir(t, dir, partlog.Options{})
	topic = clustertest.EnsureTopic(t, restored, "t", partlog.TopicConfig{Partitions: 2, Replicas: 3})
	values := clustertest.ValuesOf(t, clustertest.PartitionOf(t, topic, 0))
	require.Equal(t, clustertest.Numbered(0, max(20, len(values))), values)
	require.Equal(t, []string{"kept"}, clustertest.ValuesOf(t, clustertest.PartitionOf(t, topic, 1)))
	offsets, err := restored.GroupOffsets(t.Context(), "g")
	require.NoError(t, err)
	require.True(t, 20 <= offsets[0].Committed && offsets[0].Committed <= offsets[0].End, "%+v", offsets)
	require.ErrorIs(t, clustertest.ReadError(t, clustertest.PartitionOf(t, topic, 0), partlog.From(later)), partlog.ErrDiverged)
	require.Empty(t, clustertest.DamageIn(t, restored))
}

func TestBackupCutShortIsNeverTakenForWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		original := clustertest.EightBatches(t, 1)
		for n, finished := 1, false; !finished; n++ {
			disk, calls := original.Clone(), 0
			require.NoError(t, vfs.MkdirAll(disk, "/usb"))
			c := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
			disk.Intercept(func(call vfs.Call) error {
				if strings.HasPrefix(filepath.ToSlash(call.Path), "/usb") {
					if calls++; calls == n {
						disk.PowerCut("/usb", nil)
					}
				}
				return nil
			})
			finished = c.Backup(t.Context(), "/usb/backup") == nil
			disk.Intercept(nil)
			disk.PowerCut("/usb", nil)
			disk.Revive("/usb")
			restored, err := partlog.Open("/usb/backup", partlog.Options{FS: disk, ReadOnly: true})
			if err != nil && !finished {
				continue
			}
			require.NoError(t, err)
			require.Equal(t, clustertest.EightValues, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, restored, "t", partlog.TopicConfig{})))
			require.NoError(t, restored.Close())
		}
	})
}

func TestBackupFailsIfAnUncleanElectionTakesWhatItIsCopying(t *testing.T) {
	for name, after := range map[string]struct {
		segment string
		values  []string
	}{"a shorter log": {"06.log", nil}, "a log that ends before the copy": {"08.log", nil}, "other batches": {"08.log", clustertest.Numbered(0, 10)}} {
		clustertest.Bubble(t, name, func(t *testing.T) {
			disk, c := clustertest.TwoShrinkableReplicas(t)
			require.NoError(t, c.StopBroker(t.Context(), 1))
			clustertest.PutEach(t, clustertest.Must(c.Topic("t")), "value-8", "value-9", "value-a", "value-b")
			var elected atomic.Bool
			disk.Intercept(func(call vfs.Call) error {
				if !strings.HasPrefix(filepath.ToSlash(call.Path), "/backup") || !strings.HasSuffix(call.Path, after.segment) || elected.Swap(true) {
					return nil
				}
				require.NoError(t, errors.Join(c.StopBroker(t.Context(), 0), c.StartBroker(t.Context(), 1), c.ElectUnclean(t.Context(), "t", 0, 1)))
				if after.values != nil {
					clustertest.Put(t, clustertest.Must(c.Topic("t")), after.values...)
				}
				return nil
			})
			require.ErrorIs(t, c.Backup(t.Context(), "/backup"), partlog.ErrDiverged)
		})
	}
}
