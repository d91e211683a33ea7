package integration_test

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// requireCheapRefusal holds a refusal to 1 MiB of allocation, and to no waiting.
func requireCheapRefusal(t *testing.T, want error, words string, call func() error) {
	t.Helper()
	synctest.Wait()
	var before, after runtime.MemStats
	start := time.Now()
	runtime.ReadMemStats(&before)
	err := call()
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, want)
	require.ErrorContains(t, err, words)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	require.Zero(t, time.Since(start))
}

func TestPastEachLimitTheRefusalIsCheapAndClear(t *testing.T) {
	clustertest.Bubble(t, "batch", func(t *testing.T) {
		topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{})
		huge := partlog.Record{Value: make([]byte, 16<<20)}
		requireCheapRefusal(t, partlog.ErrTooLarge, "16777216", func() error { _, err := topic.Produce(t.Context(), huge); return err })
	})
	clustertest.Bubble(t, "batch on disk", func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{FS: disk})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{SegmentBytes: 100})
		clustertest.PutEach(t, topic, "a", "b")
		require.NoError(t, c.StopBroker(t.Context(), 0))
		file := clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0"))[0]
		clustertest.EditFile(t, disk, file, func(data []byte) []byte { binary.BigEndian.PutUint32(data[8:], 1<<31-1); return data })
		c.Restart(0)
		requireCheapRefusal(t, partlog.ErrCorrupt, file, func() error { return clustertest.ReadError(t, topic, partlog.Earliest()) })
	})
	clustertest.Bubble(t, "segment and partitions", func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{})
		clustertest.EnsureTopic(t, c, "first", partlog.TopicConfig{})
		for words, cfg := range map[string]partlog.TopicConfig{
			"SegmentBytes": {SegmentBytes: 2 << 30}, "MaxBatchBytes": {MaxBatchBytes: 129 << 20},
			"from 1 to 10000": {Partitions: 1 << 30}, "limit of 10000": {Partitions: 10_000},
		} {
			requireCheapRefusal(t, partlog.ErrInvalid, words, func() error { _, err := c.EnsureTopic(t.Context(), "t", cfg); return err })
		}
	})
	clustertest.Bubble(t, "members", func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{})
		clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		join := func() error {
			_, err := c.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: []string{"t"}})
			return err
		}
		for range 1000 {
			require.NoError(t, join())
		}
		requireCheapRefusal(t, partlog.ErrInvalid, "1000", join)
	})
}

func TestFetchedBytesStayWithinTheBrokersShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const brokers, partitions = 64, 12
		held, release := make(chan struct{}, partitions), make(chan struct{})
		o := wiredTo(t, controller.Config{Place: func(r controller.PlaceRequest) [][]int { return slices.Repeat([][]int{{0, 1}}, r.Partitions) }})
		o.Brokers, o.Replicator = brokers, replicatorFunc(func(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
			reply, err := leader.Fetch(ctx, r)
			if len(reply.Chunk.Batches) > 0 {
				held <- struct{}{}
				<-release
			}
			return reply, err
		})
		topic := clustertest.EnsureTopic(t, partlogtest.New(t, o), "t", partlog.TopicConfig{Partitions: partitions, Replicas: 2})
		written, almostMiB := make(chan error), partlog.Record{Value: make([]byte, 1<<20-200)}
		for n := range partitions {
			p := clustertest.PartitionOf(t, topic, n)
			go func() { _, err := p.Produce(t.Context(), almostMiB); written <- err }()
		}
		synctest.Wait()
		require.Len(t, held, 256/brokers)
		close(release)
		for range partitions {
			require.NoError(t, <-written)
		}
	})
}
