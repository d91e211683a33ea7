package integration_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// Each of the disk's calls may be the one that hangs: the first write of a log, a later one, or a sync.
func TestWritesRideThroughAHungLeaderWithNoDuplicate(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpWrite, vfs.OpSync} {
		for _, warm := range []int{0, 3} {
			clustertest.Bubble(t, fmt.Sprint(op, warm), func(t *testing.T) {
				disk := vfs.NewMem()
				c := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
				topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 3, Partitioner: partition.RoundRobin(), MaxLagTime: time.Second})
				for n := range warm {
					clustertest.Put(t, topic, clustertest.Numbered(3*n, 3*n+3)...)
				}
				thaw := hang(disk, op, clustertest.ReplicaDir(1, ""))
				defer thaw()

				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				_, err := topic.Produce(ctx, clustertest.WithValues(clustertest.Numbered(3*warm, 3*warm+3)...)...)
				require.NoError(t, err)
				producer := clustertest.Must(c.NewProducer(partlog.ProducerConfig{}))
				for _, r := range clustertest.WithValues(clustertest.Numbered(3*warm+3, 100)...) {
					require.NoError(t, producer.Send(ctx, "t", r, nil))
				}
				require.NoError(t, producer.Close(ctx))

				thaw()
				time.Sleep(time.Minute)
				require.ElementsMatch(t, clustertest.Numbered(0, 100), clustertest.ValuesOf(t, topic))
				require.Zero(t, c.Stats().UnderReplicated)
				require.Empty(t, clustertest.DamageIn(t, c.Cluster))
			})
		}
	}
}

func TestWriteToAHungLeaderHonoursItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		clustertest.Put(t, topic, "a")
		defer hang(disk, vfs.OpWrite, clustertest.ReplicaDir(0, ""))()
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := topic.Produce(ctx, clustertest.WithValues("b")...)
		require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		require.Equal(t, time.Second, time.Since(began))

		time.Sleep(time.Minute) // the disk is found out although nobody waits for it any more
		require.NotZero(t, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).Leader)
	})
}

func hang(disk *vfs.Mem, op vfs.Op, dir string) (thaw func()) {
	thawed := make(chan struct{})
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == op && clustertest.Under(call.Path, filepath.Clean(dir)) {
			<-thawed
		}
		return nil
	})
	return sync.OnceFunc(func() { close(thawed) })
}
