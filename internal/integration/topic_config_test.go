package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
)

func TestConfigHasTheSettingsInForceWithTheirDefaults(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{Brokers: 3})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{UntilConsumedBy: []string{"g"}})
	want := partlog.TopicConfig{
		Partitions: 1, Partitioner: partition.Murmur2(), Replicas: 3, MinISR: 2, MaxLagTime: 10 * time.Second, Sync: partlog.SyncAlways(),
		MaxBatchBytes: 16 << 20, MaxAge: partlog.Forever, UntilConsumedBy: []string{"g"}, TombstoneAge: 24 * time.Hour,
	}
	got, err := topic.Config()
	require.NoError(t, err)
	require.Equal(t, want, got)
	clustertest.EnsureTopic(t, c, "t", got)
	got.UntilConsumedBy[0] = "the caller's own"

	want.Partitions, want.MaxAge = 2, time.Hour
	require.NoError(t, c.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Partitions, c.MaxAge = 2, time.Hour }))
	got, err = topic.Config()
	require.NoError(t, err)
	require.Equal(t, want, got)

	require.NoError(t, c.DeleteTopic(t.Context(), "t"))
	_, err = topic.Config()
	require.ErrorIs(t, err, partlog.ErrNotFound)
}
