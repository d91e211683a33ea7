package integration_test

import (
	"encoding/json"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

func TestStatsCountWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		clustertest.EnsureTopic(t, c, "lone", partlog.TopicConfig{Partitions: 3, Replicas: 1})
		clustertest.Put(t, topic, "a", "b", "c")
		require.NoError(t, c.SeekGroup(t.Context(), "g", "t", partlog.AtOffset(1)))
		clustertest.ValuesFrom(t, topic, partlog.AtOffset(1))
		before := c.Stats()
		const batchBytes = 61 + 3*8
		require.Equal(t, partlog.TopicStats{
			Partitions: 1, Bytes: 3 * batchBytes, RecordsIn: 3, BytesIn: batchBytes, RecordsOut: 2, BytesOut: batchBytes,
		}, before.Topics["t"])
		require.Equal(t, map[string]int64{"g": 2}, before.GroupLag)
		require.Equal(t, 4, before.Partitions)
		require.Positive(t, before.Syncs)

		c.Crash(0)
		during := c.Stats()
		require.Equal(t, []int{2, 2, 1}, []int{during.RunningBrokers, during.UnderReplicated, during.Offline})
		require.Equal(t, int64(2), during.ISRShrinks)
		require.Greater(t, during.Elections, before.Elections)
		c.Restart(0)
		require.Equal(t, int64(2), c.Stats().ISRExpands)
		_, err := json.Marshal(c.Stats())
		require.NoError(t, err)
	})
}
