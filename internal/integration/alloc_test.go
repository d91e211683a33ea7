//go:build !race

// The race detector makes pools drop what they hold.

package integration_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestProduceAllocatesOnlyItsResult(t *testing.T) {
	c := clustertest.OpenDir(t, t.TempDir(), partlog.Options{})
	for name, cfg := range map[string]partlog.TopicConfig{
		"default":  {},
		"unsynced": {Sync: partlog.SyncNever()},
		"spread":   {Sync: partlog.SyncNever(), Partitions: 4},
	} {
		topic := clustertest.EnsureTopic(t, c, name, cfg)
		for _, rs := range [][]partlog.Record{clustertest.SmallRecords(1), clustertest.SmallRecords(100)} {
			require.EqualValues(t, 1, testing.AllocsPerRun(100, func() { produceAll(t, topic, rs) }), "%s, %d records", name, len(rs))
		}
	}
}

func TestReadAllocatesNothingPerRecord(t *testing.T) {
	const records = 50_000
	for _, perCall := range []int{1, 100} {
		topic := unsyncedTopic(t, records/perCall, clustertest.SmallRecords(perCall))
		require.Less(t, testing.AllocsPerRun(2, func() { scanAll(t, topic, records) }), records/200.0, "%d a batch", perCall)
	}
}

func TestScanAllocatesNoMoreForALongerLog(t *testing.T) {
	c := clustertest.OpenDir(t, t.TempDir(), partlog.Options{})
	rs := clustertest.SmallRecords(500)
	for i := range rs {
		rs[i].Headers = []partlog.Header{{Key: []string{"odd", "even"}[i%2], Value: []byte("value")}}
	}
	for _, codec := range []partlog.Codec{0, partlog.Snappy, partlog.Zstd} {
		topic := clustertest.EnsureTopic(t, c, codec.String(), partlog.TopicConfig{Sync: partlog.SyncNever(), Compression: codec})
		grow := func(calls int) (allocated int64) {
			for range calls {
				produceAll(t, topic, rs)
			}
			testing.AllocsPerRun(1, func() { // for its warm-up, on one core
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for _, err := range topic.Scan(t.Context(), partlog.Earliest()) {
					if err != nil {
						t.Fatal(err)
					}
				}
				runtime.ReadMemStats(&after)
				allocated = int64(after.TotalAlloc - before.TotalAlloc)
			})
			return allocated
		}
		// The second log is 10 MB longer, and the bound is for the buffer, which may not have reached its full size.
		require.Less(t, -grow(20)+grow(160), int64(768<<10), "%v", codec)
	}
}

func TestAClusterWithAnIdleTopicHoldsLittleMemory(t *testing.T) {
	before := clustertest.LiveHeap()
	scanAll(t, unsyncedTopic(t, 500, clustertest.SmallRecords(100)), 50_000)
	require.Less(t, clustertest.LiveHeap()-before, int64(1<<20))
}
