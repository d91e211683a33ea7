package integration_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/record"
)

type settings struct {
	options  partlog.Options
	topic    partlog.TopicConfig
	producer partlog.ProducerConfig
	group    partlog.GroupConfig
	pollTime time.Duration
}

// Each case sends, fails over, handles, polls, compacts and reopens with one setting at an end of its range.
func TestLargestAndSmallestValueOfEachSettingWorks(t *testing.T) {
	const most = math.MaxInt64
	for name, s := range map[string]settings{
		"MaxDiskBytes":        {options: partlog.Options{MaxDiskBytes: most}, topic: partlog.TopicConfig{UntilConsumedBy: []string{"never"}}},
		"MaxOpenFiles":        {options: partlog.Options{MaxOpenFiles: math.MaxInt}},
		"least MaxOpenFiles":  {options: partlog.Options{MaxOpenFiles: 1}},
		"MaxLagTime":          {topic: partlog.TopicConfig{MaxLagTime: most}},
		"least MaxLagTime":    {topic: partlog.TopicConfig{MaxLagTime: 1}},
		"MaxLagRecords":       {topic: partlog.TopicConfig{MaxLagRecords: most}},
		"least MaxLagRecords": {topic: partlog.TopicConfig{MaxLagRecords: 1, MinISR: 1}},
		"Sync":                {topic: partlog.TopicConfig{Sync: partlog.SyncEvery(most)}},
		"least Sync":          {topic: partlog.TopicConfig{Sync: partlog.SyncEvery(1)}},
		"MaxBatchBytes":       {topic: partlog.TopicConfig{MaxBatchBytes: record.MaxBatchBytes}},
		"SegmentBytes":        {topic: partlog.TopicConfig{SegmentBytes: math.MaxInt32}},
		"least SegmentBytes":  {options: partlog.Options{MaxDiskBytes: 8 << 20}, topic: partlog.TopicConfig{SegmentBytes: 1}},
		"MaxAge":              {topic: partlog.TopicConfig{MaxAge: most}},
		"MaxBytes":            {topic: partlog.TopicConfig{MaxBytes: most}},
		"TombstoneAge":        {topic: partlog.TopicConfig{TombstoneAge: most}},
		"least TombstoneAge":  {topic: partlog.TopicConfig{TombstoneAge: 1}},
		"Producer":            {producer: partlog.ProducerConfig{BufferBytes: math.MaxInt, BatchBytes: math.MaxInt}},
		"least BatchBytes":    {producer: partlog.ProducerConfig{BatchBytes: 1}},
		"Workers":             {group: partlog.GroupConfig{Workers: math.MaxInt}},
		"MaxAttempts, Drain":  {group: partlog.GroupConfig{MaxAttempts: math.MaxInt, Drain: most}},
		"least Drain":         {group: partlog.GroupConfig{Drain: 1}},
		"MaxPollTime":         {pollTime: most},
	} {
		t.Run(name, func(t *testing.T) {
			s.options.Brokers, s.topic.Compact, s.group.Name, s.group.Topics = 3, true, "g", []string{"t"}
			clustertest.WithTopicRig(t, s.options, s.topic, func(t *testing.T, r *clustertest.TopicRig) { liveWith(t, r, s) })
		})
	}
}

func liveWith(t *testing.T, r *clustertest.TopicRig, s settings) {
	p := clustertest.Must(r.NewProducer(s.producer))
	for _, change := range []string{"a=1", "b=1", "c=1"} {
		require.NoError(t, p.Send(t.Context(), "t", clustertest.Change(change), func(_ partlog.Location, err error) { assert.NoError(t, err) }))
	}
	require.NoError(t, p.Close(t.Context()))
	r.Idle(time.Minute)
	leader := r.Leader()
	r.Crash(leader)
	r.Set("d=1")
	r.Restart(leader)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, r.Consume(ctx, s.group, func(ctx context.Context, _ partlog.Record) error {
		if partlog.Attempt(ctx) == 1 {
			return clustertest.ErrPoison
		}
		return nil
	}))
	consumer := clustertest.Must(r.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: []string{"t"}, MaxPollTime: s.pollTime}))
	r.Set("a=2")
	require.Len(t, clustertest.Must(consumer.Poll(t.Context(), math.MaxInt)), 1)
	r.Idle(time.Minute)
	require.NoError(t, consumer.Commit(t.Context()))
	r.MustMaintain()
	r.Reopen()
	r.Idle(clustertest.AWeek)
	r.RequireEverywhere("1:b=1", "2:c=1", "3:d=1", "4:a=2")
	require.Len(t, clustertest.StatusOf(t, r.Partition).ISR, 3)
	require.Zero(t, r.Stats().CleanupFailures)
}
