package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// withLargeBatches gives each partition one batch of 4 MiB before compression.
func withLargeBatches(t *testing.T, jobs partlog.TopicConfig, records int, test func(*testing.T, *clustertest.GroupRig)) {
	clustertest.WithGroupRig(t, partlog.Options{}, jobs, func(t *testing.T, r *clustertest.GroupRig) {
		batch, value := make([]partlog.Record, records), make([]byte, 4<<20/records)
		for i := range batch {
			batch[i].Value = value
		}
		for n := range jobs.Partitions {
			clustertest.Must(r.Partition(n).Produce(t.Context(), batch...))
		}
		test(t, r)
	})
}

func TestPollHoldsFewBytesOfHalfReadBatches(t *testing.T) {
	for codec, partitions := range map[partlog.Codec]int{partlog.Zstd: 32, 0: 12} {
		withLargeBatches(t, partlog.TopicConfig{Partitions: partitions, Compression: codec}, 256, func(t *testing.T, r *clustertest.GroupRig) {
			c, before := r.Join(), clustertest.LiveHeap()
			for range partitions {
				require.Len(t, r.Poll(c, 8), 8)
			}
			require.Less(t, clustertest.LiveHeap()-before, int64(32<<20))
			polled := 8 * partitions
			for got := r.Poll(c, 100); len(got) > 0; got = r.Poll(c, 100) {
				polled += len(got)
			}
			require.Equal(t, 256*partitions, polled)
		})
	}
}

func TestBlockedHandlerHoldsFewBytesOfHalfReadBatches(t *testing.T) {
	withLargeBatches(t, partlog.TopicConfig{Partitions: 40, Compression: partlog.Zstd}, 16<<10, func(t *testing.T, r *clustertest.GroupRig) {
		before := clustertest.LiveHeap()
		stop := r.StartConsume(partlog.GroupConfig{}, func(context.Context, partlog.Record) error { return clustertest.ErrPoison })
		held := clustertest.LiveHeap() - before
		require.NoError(t, stop())
		require.Less(t, held, int64(140<<20))
	})
}

func TestPollLoopCommitsPastAGapAtTheEnd(t *testing.T) {
	for _, polledBeforeTheGap := range []int{0, 1} {
		clustertest.WithGroupRig(t, partlog.Options{}, clustertest.Compacted, func(t *testing.T, r *clustertest.GroupRig) {
			for _, change := range []string{"a=1", "b=1", "b"}[1-polledBeforeTheGap:] {
				clustertest.Must(r.Produce(t.Context(), "jobs", clustertest.Change(change)))
			}
			require.NoError(t, r.Maintain(t.Context()))
			time.Sleep(3 * time.Hour)
			c := r.Join()
			if polledBeforeTheGap > 0 {
				require.Len(t, r.Poll(c, 1), 1)
				require.Empty(t, r.Poll(c, 1))
				require.Equal(t, []int{0}, r.Commits(), "a record that the caller has not committed comes first")
				require.NoError(t, c.Close())
				c = r.Join()
				require.Len(t, r.Poll(c, 1), 1)
				require.NoError(t, c.Commit(t.Context()))
			}
			require.Empty(t, r.Poll(c, 1))
			require.Zero(t, r.Stats().GroupLag["g"])
		})
	}
}
