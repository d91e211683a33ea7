package runner_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

// backlogCluster is on the real disk, with 100-byte records under 1,000 keys in "jobs".
func backlogCluster(t testing.TB, partitions, records int) *partlog.Cluster {
	c, err := partlog.Open(t.TempDir(), partlog.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	jobs, err := c.EnsureTopic(t.Context(), "jobs", partlog.TopicConfig{Partitions: partitions, Sync: partlog.SyncNever()})
	require.NoError(t, err)
	batch := make([]partlog.Record, 1000)
	for i := range batch {
		batch[i] = partlog.Record{Key: fmt.Appendf(nil, "%016d", i), Value: make([]byte, 100)}
	}
	for ; records > 0; records -= len(batch) {
		_, err := jobs.Produce(t.Context(), batch[:min(records, len(batch))]...)
		require.NoError(t, err)
	}
	return c
}

func consumeBacklog(t testing.TB, c *partlog.Cluster, g partlog.GroupConfig, records int, work time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var handled atomic.Int64
	g.Topics = clustertest.OnJobs.Topics
	require.NoError(t, c.Consume(ctx, g, func(context.Context, partlog.Record) error {
		if work > 0 {
			time.Sleep(work)
		}
		if handled.Add(1) == int64(records) {
			cancel()
		}
		return nil
	}))
}

func TestConsumeAllocatesNothingPerRecord(t *testing.T) {
	const records = 100_000
	c := backlogCluster(t, 4, records)
	for _, workers := range []int{1, 8} {
		run := 0
		allocations := testing.AllocsPerRun(1, func() {
			run++
			consumeBacklog(t, c, partlog.GroupConfig{Name: fmt.Sprint(workers, "-", run), Workers: workers}, records, 0)
		})
		require.Less(t, allocations/records, 0.1, "%d workers: only fetches and commits allocate", workers)
	}
}

func BenchmarkConsume(b *testing.B) {
	const records = 1_000_000
	c := backlogCluster(b, 4, records)
	run := 0
	for _, workers := range []int{1, 8} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				run++
				consumeBacklog(b, c, partlog.GroupConfig{Name: fmt.Sprint(run), Workers: workers}, records, 0)
			}
			b.ReportMetric(float64(b.N)*records/b.Elapsed().Seconds(), "records/s")
		})
	}
}

func BenchmarkConsumeOnePartitionWithA1msHandler(b *testing.B) {
	c := backlogCluster(b, 1, 64*500)
	run := 0
	for _, workers := range []int{1, 64} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			for b.Loop() {
				run++
				consumeBacklog(b, c, partlog.GroupConfig{Name: fmt.Sprint(run), Workers: workers}, workers*500, time.Millisecond)
			}
			b.ReportMetric(float64(b.N*workers*500)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

// One operation is a leave and a join, each until the polling members own all partitions evenly.
func BenchmarkRebalance1000ConsumersOn10000Partitions(b *testing.B) {
	const members, partitions = 1000, 10_000
	c := partlogtest.New(b, partlog.Options{})
	_, err := c.EnsureTopic(b.Context(), "jobs", partlog.TopicConfig{Partitions: partitions})
	require.NoError(b, err)
	var consumers []*partlog.Consumer
	join := func() {
		consumer, err := c.NewConsumer(b.Context(), partlog.ConsumerConfig{Group: "g", Topics: clustertest.OnJobs.Topics})
		require.NoError(b, err)
		consumers = append(consumers, consumer)
		go func() { _, _ = consumer.Poll(b.Context(), 1) }() // waits until it is closed
	}
	settle := func() {
		for even := false; !even; {
			owned := 0
			even = true
			for _, consumer := range consumers {
				share := len(consumer.Assignment())
				owned, even = owned+share, even && share >= partitions/members
			}
			even = even && owned == partitions
		}
	}
	began := time.Now()
	for range members {
		join()
	}
	settle()
	formed := time.Since(began)
	for b.Loop() {
		require.NoError(b, consumers[0].Close())
		consumers = consumers[1:]
		settle()
		join()
		settle()
	}
	b.ReportMetric(formed.Seconds(), "s-to-form")
}
