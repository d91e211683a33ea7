package feed_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
)

func TestEveryStartAtEveryOffset(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{SegmentBytes: 200})
	p := clustertest.PartitionOf(t, topic, 0)
	require.Empty(t, clustertest.ValuesFrom(t, topic, partlog.AtTime(time.Unix(1, 0))))
	seconds := []int64{10, 30, 20, 20, 50, 40, 60, 60, 5, 70, 65, 80}
	all, rs := clustertest.Numbered(0, len(seconds)), clustertest.WithValues(clustertest.Numbered(0, len(seconds))...)
	for i := range rs {
		if rs[i].Time = time.Unix(seconds[i], 0); i%3 == 2 {
			_, err := topic.Produce(t.Context(), rs[i-2:i+1]...)
			require.NoError(t, err)
		}
	}
	const first = 4 // inside a batch
	require.NoError(t, p.DeleteBefore(t.Context(), first))
	require.NoError(t, p.DeleteBefore(t.Context(), 1))
	require.ErrorIs(t, p.DeleteBefore(t.Context(), 13), partlog.ErrOutOfRange)

	require.Equal(t, all[first:], clustertest.ValuesFrom(t, topic, partlog.Start{}))
	require.Empty(t, clustertest.ValuesFrom(t, topic, partlog.Latest()))
	for offset := range int64(len(all) + 2) {
		r, err := p.Get(t.Context(), offset)
		if offset >= first && offset < int64(len(all)) {
			require.NoError(t, err)
			require.Equal(t, all[offset], string(r.Value))
		} else {
			require.ErrorIs(t, err, partlog.ErrOutOfRange)
		}
		for _, start := range []partlog.Start{partlog.AtOffset(offset), partlog.From(partlog.Position{Offset: offset})} {
			if offset >= first && offset <= int64(len(all)) {
				require.Equal(t, all[offset:], append([]string{}, clustertest.ValuesFrom(t, topic, start)...))
				continue
			}
			gap, ok := errors.AsType[*partlog.GapError](clustertest.ReadError(t, topic, start))
			require.True(t, ok)
			require.ErrorIs(t, gap, partlog.ErrOutOfRange)
			require.Equal(t, partlog.Gap{Topic: "t", From: offset, To: min(max(offset, first), int64(len(all)))}, gap.Gap)
		}
	}
	for second := range int64(85) {
		want := first
		for want < len(all) && seconds[want] < second {
			want++
		}
		require.Equal(t, all[want:], append([]string{}, clustertest.ValuesFrom(t, topic, partlog.AtTime(time.Unix(second, 0)))...), "second %d", second)
	}
}

func TestBadStartsAreRefused(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{Partitions: 2})
	for _, start := range []partlog.Start{
		partlog.AtOffset(0),
		partlog.From(partlog.Position{Topic: "other"}),
		partlog.From(partlog.Position{Partition: 2}),
		partlog.From(partlog.Position{Offset: -1}),
		partlog.From(partlog.Position{Offset: 1}, partlog.Position{Offset: 2}),
	} {
		require.ErrorIs(t, clustertest.ReadError(t, topic, start), partlog.ErrInvalid)
	}
	yields := 0
	for r, err := range topic.Tail(t.Context(), partlog.AtOffset(0)) {
		yields++
		require.Error(t, err)
		require.Equal(t, int64(-1), r.Offset)
		require.ErrorIs(t, clustertest.ReadError(t, topic, partlog.From(r.Next())), partlog.ErrInvalid)
	}
	require.Equal(t, 1, yields)
	_, err := topic.Partition(2)
	require.ErrorIs(t, err, partlog.ErrInvalid)
}

func TestStoredPositionResumesAfterARestart(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2})
	stored, err := json.Marshal(clustertest.Put(t, clustertest.PartitionOf(t, topic, 0), "a", "b")[0].Next())
	require.NoError(t, err)
	clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "x")

	topic = clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{})
	var position partlog.Position
	require.NoError(t, json.Unmarshal(stored, &position))
	require.Equal(t, []string{"b", "x"}, clustertest.ValuesFrom(t, topic, partlog.From(position)))
	require.Equal(t, []string{"x"}, clustertest.ValuesFrom(t, clustertest.PartitionOf(t, topic, 1), partlog.From(position)))
}

func TestPositionBeyondALostTailHasDiverged(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Sync: partlog.SyncNever()})
	kept := clustertest.Put(t, topic, "kept")[0].Next()
	require.NoError(t, c.StopBroker(t.Context(), 0))
	c.Restart(0)
	lost := clustertest.Put(t, topic, "lost", "lost")[1].Next()

	topic = clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{})
	require.ErrorIs(t, clustertest.ReadError(t, topic, partlog.From(lost)), partlog.ErrDiverged)
	clustertest.Put(t, topic, "new 1", "new 2", "new 3")
	gap, ok := errors.AsType[*partlog.GapError](clustertest.ReadError(t, topic, partlog.From(lost)))
	require.True(t, ok)
	require.ErrorIs(t, gap, partlog.ErrDiverged)
	require.Equal(t, partlog.Gap{Topic: "t", From: 3, To: 1}, gap.Gap)
	require.Equal(t, []string{"new 1", "new 2", "new 3"}, clustertest.ValuesFrom(t, topic, partlog.From(kept)))
}

func TestStartAndEndResolveAtTheCall(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{})
	clustertest.Put(t, topic, "a")
	read, tail := topic.Read(t.Context(), partlog.Earliest()), topic.Tail(t.Context(), partlog.Latest())
	clustertest.Put(t, topic, "b")
	for range 2 {
		values, err := clustertest.Collect(read)
		require.NoError(t, err)
		require.Equal(t, []string{"a"}, values)
	}
	next, stop := iter.Pull2(tail)
	defer stop()
	r, err, _ := next()
	require.NoError(t, err)
	require.Equal(t, "b", string(r.Value))
}

func TestCancellationAndCloseAlwaysYieldAnError(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	clustertest.Put(t, topic, "a", "b")
	after := func(records iter.Seq2[partlog.Record, error], value string, interrupt func()) (errs []error) {
		for r, err := range records {
			if errs = append(errs, err); string(r.Value) == value {
				interrupt()
			}
		}
		return errs
	}
	ctx, cancel := context.WithCancel(t.Context())
	require.Equal(t, []error{nil, context.Canceled}, after(topic.Read(ctx, partlog.Earliest()), "a", cancel))
	ctx, cancel = context.WithCancel(t.Context())
	require.Equal(t, []error{nil, nil, context.Canceled}, after(topic.Read(ctx, partlog.Earliest()), "b", cancel))
	errs := after(topic.Tail(t.Context(), partlog.Earliest()), "b", func() { require.NoError(t, c.Close()) })
	require.Len(t, errs, 3)
	require.ErrorIs(t, errs[2], partlog.ErrClosed)
	require.ErrorIs(t, clustertest.ReadError(t, topic, partlog.Earliest()), partlog.ErrClosed)
}

func TestTailFollowsFailoversAndNewPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 2})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, Replicas: 1})
		seen, tail := make(chan string, 10), topic.Tail(t.Context(), partlog.Latest())
		go func() {
			for r, err := range tail {
				if err == nil {
					seen <- string(r.Value)
				}
			}
		}()
		c.Crash(0)
		time.Sleep(time.Hour)
		clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "beside an offline partition")
		require.Equal(t, "beside an offline partition", <-seen)
		c.Restart(0)
		clustertest.Put(t, clustertest.PartitionOf(t, topic, 0), "after a restart")
		require.Equal(t, "after a restart", <-seen)
		require.NoError(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Partitions = 3 }))
		clustertest.Put(t, clustertest.PartitionOf(t, topic, 2), "in a new partition")
		require.Equal(t, "in a new partition", <-seen)
	})
}

func TestTailBatchesNeverSplitsABatch(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{})
	for _, size := range []int{2, 2, 2, 7, 1, 4, 1} {
		clustertest.Put(t, topic, clustertest.Numbered(0, size)...)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var sizes []int
	for rs, err := range topic.TailBatches(ctx, partlog.Earliest(), 5) {
		if sizes = append(sizes, len(rs)); err != nil {
			require.ErrorIs(t, err, context.Canceled)
		} else if rs[len(rs)-1].Offset == 18 {
			cancel()
		}
	}
	require.Equal(t, []int{4, 2, 7, 5, 1, 0}, sizes)
	next, stop := iter.Pull2(topic.TailBatches(t.Context(), partlog.Earliest(), 0))
	defer stop()
	_, err, _ := next()
	require.ErrorIs(t, err, partlog.ErrInvalid)
}
