//go:build !race

// The race detector makes pools drop what they hold.

package integration_test

import (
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

func TestAClusterWithAnIdleTopicHoldsLittleMemory(t *testing.T) {
	before := clustertest.LiveHeap()
	scanAll(t, unsyncedTopic(t, 500, clustertest.SmallRecords(100)), 50_000)
	require.Less(t, clustertest.LiveHeap()-before, int64(1<<20))
}
