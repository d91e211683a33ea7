package produce_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/vfs"
)

func TestSendAllocatesNothingPerRecord(t *testing.T) {
	c := clustertest.OpenDir(t, t.TempDir(), partlog.Options{})
	clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Sync: partlog.SyncNever()})
	p, err := c.NewProducer(partlog.ProducerConfig{})
	require.NoError(t, err)
	const records = 10_000
	r := partlog.Record{Key: make([]byte, 16), Value: make([]byte, 100)}
	allocs := testing.AllocsPerRun(5, func() {
		for i := 0; i < records && err == nil; i++ {
			err = p.Send(t.Context(), "t", r, func(partlog.Location, error) {})
		}
		require.NoError(t, err)
		require.NoError(t, p.Flush(t.Context()))
	})
	require.Less(t, allocs, float64(records/20))
}

func producerGoroutines() int {
	stacks := make([]byte, 4<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("produce.(*workerPool).work("))
}

func TestFullProducerHoldsNoMoreThanItsBufferAndAnIdleOneNothing(t *testing.T) {
	const buffer = 4 << 20
	for _, shape := range []struct{ partitions, value int }{{1, 0}, {1, 70_000}, {1000, 300}} {
		clustertest.Bubble(t, fmt.Sprintf("%+v", shape), func(t *testing.T) {
			c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{})
			clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: shape.partitions, Partitioner: partition.RoundRobin()})
			require.NoError(t, c.StopBroker(t.Context(), 0))
			p, err := c.NewProducer(partlog.ProducerConfig{BufferBytes: buffer})
			require.NoError(t, err)
			synctest.Wait()
			heap := clustertest.LiveHeap()

			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			for r := (partlog.Record{Value: make([]byte, shape.value)}); err == nil; {
				err = p.Send(brief, "t", r, func(partlog.Location, error) {})
			}
			require.ErrorIs(t, err, context.DeadlineExceeded)
			full := clustertest.LiveHeap()
			require.Less(t, full-heap, int64(buffer*11/10))
			require.Equal(t, min(shape.partitions, buffer/(32<<10)), producerGoroutines())

			require.NoError(t, p.Flush(t.Context()))
			synctest.Wait()
			require.Zero(t, producerGoroutines())
			idle := clustertest.LiveHeap()
			require.Less(t, idle-heap, int64(buffer/8))
			require.Greater(t, full-idle, int64(buffer/2))
			require.NoError(t, p.Close(t.Context()))
		})
	}
}

func BenchmarkSend(b *testing.B) {
	for _, shape := range []struct{ replicas, partitions, value int }{{1, 1, 100}, {3, 1, 100}, {1, 16, 100}, {3, 1, 1024}} {
		b.Run(fmt.Sprintf("replicas=%d/partitions=%d/value=%d", shape.replicas, shape.partitions, shape.value), func(b *testing.B) {
			c := clustertest.OpenDir(b, b.TempDir(), partlog.Options{Brokers: shape.replicas})
			clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{Partitions: shape.partitions, Sync: partlog.SyncNever()})
			p, err := c.NewProducer(partlog.ProducerConfig{})
			require.NoError(b, err)
			ctx, r := context.Background(), partlog.Record{Key: make([]byte, 16), Value: make([]byte, shape.value)}
			done := func(_ partlog.Location, err error) {
				if err != nil {
					b.Error(err)
				}
			}
			b.ReportAllocs()
			b.ResetTimer()
			for i := range b.N {
				r.Key[0] = byte(i)
				if err := p.Send(ctx, "t", r, done); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, p.Flush(ctx))
			b.StopTimer()
		})
	}
}
