package integration_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// A copy of a folder and its original do the same things, so only chance can tell their histories apart.
func TestPositionFromAnotherHistoryOfTheFolderHasDiverged(t *testing.T) {
	for name, partition := range map[string]func(*testing.T, *partlog.Cluster) *partlog.Partition{
		"an old partition": func(t *testing.T, c *partlog.Cluster) *partlog.Partition {
			return clustertest.PartitionOf(t, clustertest.Must(c.Topic("t")), 0)
		},
		"a new partition": func(t *testing.T, c *partlog.Cluster) *partlog.Partition {
			require.NoError(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Partitions = 2 }))
			return clustertest.PartitionOf(t, clustertest.Must(c.Topic("t")), 1)
		},
		"a new topic": func(t *testing.T, c *partlog.Cluster) *partlog.Partition {
			return clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "u", partlog.TopicConfig{}), 0)
		},
	} {
		clustertest.Bubble(t, name, func(t *testing.T) {
			closed, backups := clustertest.ClosedCluster(t), vfs.NewMem()
			c := clustertest.OpenDir(t, "/original", partlog.Options{FS: backups})
			clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a", "b")
			require.NoError(t, c.Backup(t.Context(), clustertest.MemDir))
			for _, disk := range []*vfs.Mem{closed, backups} {
				unnoticed := 0
				for range 3 {
					stored := clustertest.Put(t, partition(t, clustertest.OpenOn(t, disk.Clone(), partlog.Options{})), "lost")[0].Next()
					restored := partition(t, clustertest.OpenOn(t, disk.Clone(), partlog.Options{}))
					clustertest.Put(t, restored, "skipped", "next")
					if _, err := clustertest.Collect(restored.Read(t.Context(), partlog.From(stored))); err == nil {
						unnoticed++
					} else {
						require.ErrorIs(t, err, partlog.ErrDiverged)
					}
				}
				require.LessOrEqual(t, unnoticed, 1) // each has the odds of 1 in 65,536
			}
		})
	}
}
