package integration_test

import (
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/vfs"
)

// fewDescriptors opens a cluster that has far more partitions than descriptors, and writes to each.
func fewDescriptors(t *testing.T, disk *vfs.Mem, sync partlog.SyncPolicy) (c *partlog.Cluster, writeToEach func()) {
	c = clustertest.OpenOn(t, disk, partlog.Options{MaxOpenFiles: 8})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 40, Partitioner: partition.RoundRobin(), Sync: sync})
	writeToEach = func() {
		clustertest.Put(t, topic, clustertest.Numbered(0, 40)...)
		synctest.Wait()
	}
	writeToEach()
	writeToEach() // each has joined the journal
	return c, writeToEach
}

func TestGivingUpADescriptorCostsNoSync(t *testing.T) {
	for _, sync := range []partlog.SyncPolicy{partlog.SyncAlways(), partlog.SyncNever()} {
		clustertest.Bubble(t, sync.String(), func(t *testing.T) {
			c, writeToEach := fewDescriptors(t, vfs.NewMem(), sync)
			before := c.Stats().Syncs
			for range 10 {
				writeToEach()
			}
			require.Less(t, c.Stats().Syncs-before, int64(40), "for 400 writes")
		})
	}
}

func TestWriteThatTheDiskLostWhileItsFileWasClosedIsReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c, writeToEach := fewDescriptors(t, disk, partlog.SyncAlways())
		writeToEach()
		topic := clustertest.Must(c.Topic("t"))
		want, path := clustertest.ValuesOf(t, topic), clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0"))[0]
		size := clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).Bytes
		file := clustertest.Must(disk.Open(path, vfs.ReadWrite))
		clustertest.Must(file.WriteAt(make([]byte, 20), size-20))
		require.NoError(t, file.Close())

		require.ErrorContains(t, c.Close(), "the disk has lost a write")
		c = clustertest.OpenOn(t, disk, partlog.Options{})
		require.Equal(t, want, clustertest.ValuesOf(t, clustertest.Must(c.Topic("t"))))
	})
}

func TestALeaderThatCannotBeOpenedAgainIsOfflineEvenIfTheControllerCannotSave(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{MaxOpenFiles: 16}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1")
		mend := clustertest.Spoil(r.Disk, clustertest.ReplicaDir(0, "t-0"), clustertest.Only(clustertest.Dead, vfs.OpSync))
		_, err := r.Topic.Produce(t.Context(), clustertest.Change("a=2"))
		require.Error(t, err)
		r.Idle(time.Second)
		mend()
		mend = clustertest.Spoil(r.Disk, clustertest.MemDir, func(call vfs.Call, _ <-chan struct{}) error {
			if call.Op == vfs.OpOpen && !strings.HasSuffix(call.Path, ".probe") || strings.Contains(call.Path, "metadata") {
				return syscall.EMFILE
			}
			return nil
		})
		r.Idle(time.Minute)
		require.Equal(t, 1, r.Stats().Offline)
		mend()
		r.Idle(time.Minute)
		require.Zero(t, r.Stats().Offline)
	})
}
