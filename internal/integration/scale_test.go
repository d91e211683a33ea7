package integration_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// memoryInUse is the live heap, and the goroutines' stacks.
func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // the first only empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func TestIdleClusterIsSmall(t *testing.T) {
	before := memoryInUse()
	c := clustertest.OpenDir(t, t.TempDir(), partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	clustertest.Put(t, topic, strings.Repeat("x", 8<<20))
	require.Len(t, clustertest.ValuesOf(t, topic), 1)
	held := memoryInUse() - before
	t.Log("KiB held:", held>>10)
	require.Less(t, held, int64(4<<20))
	runtime.KeepAlive(c)
}

func TestIdleReplicasAreSmallAndDoNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions = 1000
		disk, before := vfs.NewMem(), memoryInUse()
		var activity atomic.Int64
		c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: 3, Replicator: countFetches(&activity)})
		fillEach(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: partitions}), 1, 100)
		synctest.Wait()
		each := (memoryInUse() - before) / (3 * partitions) // with the in-memory disk's files
		t.Log("KiB a replica:", each>>10)
		require.Less(t, each, int64(64<<10))

		disk.Intercept(func(vfs.Call) error { activity.Add(1); return nil })
		activity.Store(0)
		time.Sleep(100 * 365 * 24 * time.Hour) // a timer that kept firing would never let a century pass
		require.Zero(t, activity.Load())
	})
}

// fillEach writes that many batches of one record to each partition.
func fillEach(t testing.TB, topic *partlog.Topic, batches, valueBytes int) {
	r := partlog.Record{Value: make([]byte, valueBytes)}
	for range batches {
		for n := range topic.Partitions() {
			_, err := clustertest.PartitionOf(t, topic, n).Produce(t.Context(), r)
			require.NoError(t, err)
		}
	}
}

// BenchmarkScale shows how time and memory grow with the work, on the real disk. Run it with -benchtime 1x.
func BenchmarkScale(b *testing.B) {
	for _, size := range []struct {
		name                            string
		partitions, batches, valueBytes int
		segmentBytes                    int64
		openFiles                       int
	}{
		{"partitions=100", 100, 10, 1000, 0, 0},
		{"partitions=1000", 1000, 10, 1000, 0, 0},
		{"partitions=10000", 10_000, 10, 1000, 0, 0},
		{"partitions=1000,files=100", 1000, 10, 1000, 0, 100},
		{"segments=1000", 1, 1000, 1000, 1000, 0},
		{"segments=10000", 1, 10_000, 1000, 1000, 0},
		{"GiB=1", 1, 16 << 10, 64 << 10, 0, 0},
		{"GiB=10", 1, 160 << 10, 64 << 10, 0, 0},
	} {
		b.Run(size.name, func(b *testing.B) {
			for b.Loop() {
				dir, o, before := b.TempDir(), partlog.Options{MaxOpenFiles: size.openFiles}, memoryInUse()
				start := time.Now()
				lap := func(step string) {
					b.ReportMetric(time.Since(start).Seconds()*1e3, fmt.Sprint(step, "-ms"))
					start = time.Now()
				}
				c, err := partlog.Open(dir, o)
				require.NoError(b, err)
				topic := clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{Partitions: size.partitions, SegmentBytes: size.segmentBytes, Sync: partlog.SyncNever()})
				lap("create")
				fillEach(b, topic, size.batches, size.valueBytes)
				require.NoError(b, c.Close())
				lap("write")
				c, err = partlog.Open(dir, o)
				require.NoError(b, err)
				lap("open")
				records := 0
				for _, err := range clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{}).Read(b.Context(), partlog.Earliest()) {
					require.NoError(b, err)
					records++
				}
				lap("scan")
				require.Equal(b, size.partitions*size.batches, records)
				b.ReportMetric(float64(memoryInUse()-before)/(1<<20), "held-MiB")
				require.NoError(b, c.Close())
			}
		})
	}
}
