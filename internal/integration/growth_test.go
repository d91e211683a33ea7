package integration_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// readers are the ways to have many readers on one topic. Each runs until ctx ends.
var readers = map[string]func(ctx context.Context, c *partlog.Cluster, id int, got func()) error{
	"tails": func(ctx context.Context, c *partlog.Cluster, _ int, got func()) error {
		for _, err := range clustertest.Must(c.Topic("t")).Tail(ctx, partlog.Earliest()) {
			if err == nil {
				got()
			}
		}
		return nil
	},
	"groups": func(ctx context.Context, c *partlog.Cluster, id int, got func()) error {
		return c.Consume(ctx, partlog.GroupConfig{Name: fmt.Sprint("g", id), Topics: []string{"t"}}, func(context.Context, partlog.Record) error {
			got()
			return nil
		})
	},
}

// fanOut starts the readers, gives each of them a few records one by one, and stops them.
func fanOut(t testing.TB, c *partlog.Cluster, kind string, count, records int, rest func()) {
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2})
	ctx, stop := context.WithCancel(t.Context())
	var running, unread sync.WaitGroup
	for id := range count {
		running.Go(func() { assert.NoError(t, readers[kind](ctx, c, id, unread.Done)) })
	}
	for range records {
		unread.Add(count)
		clustertest.Put(t, topic, "v")
		unread.Wait()
		rest()
	}
	stop()
	running.Wait()
}

func TestTenTimesTheReadersAllocateAboutTenTimesAsMuch(t *testing.T) {
	for kind, few := range map[string]int{"tails": 300, "groups": 200} {
		allocated := func(count int) (bytes uint64) {
			clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.TopicRig) {
				// A read borrows a buffer. Slow ones all overlap, so that the scheduler does not decide how many are made.
				r.Disk.Intercept(func(call vfs.Call) error {
					if call.Op == vfs.OpRead {
						time.Sleep(time.Millisecond)
					}
					return nil
				})
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				fanOut(t, r.Cluster.Cluster, kind, count, 1, func() { time.Sleep(time.Second); synctest.Wait() })
				runtime.ReadMemStats(&after)
				bytes = after.TotalAlloc - before.TotalAlloc
			})
			return bytes
		}
		assert.Less(t, float64(allocated(10*few))/float64(allocated(few)), 20.0, kind)
	}
}

func BenchmarkManyReaders(b *testing.B) {
	for kind := range readers {
		for _, count := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprint(kind, "/", count), func(b *testing.B) {
				for b.Loop() {
					c := clustertest.OpenDir(b, b.TempDir(), partlog.Options{})
					fanOut(b, c, kind, count, 20, func() {})
					require.NoError(b, c.Close())
				}
			})
		}
	}
}
