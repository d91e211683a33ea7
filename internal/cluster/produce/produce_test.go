package produce_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestRecordsComeBackExactly(t *testing.T) {
	for _, codec := range []partlog.Codec{0, partlog.Gzip, partlog.Snappy, partlog.LZ4, partlog.Zstd} {
		clustertest.Bubble(t, codec.String(), func(t *testing.T) {
			c := partlogtest.New(t, partlog.Options{Brokers: 3})
			rs := []partlog.Record{
				{},
				{Key: []byte{}, Value: []byte{}, Time: time.Unix(5, 6_999_999)},
				{Key: []byte("k"), Value: []byte("v"), Headers: []partlog.Header{{Key: "h"}, {Key: "h", Value: []byte{}}}, Location: partlog.Location{Offset: 99}},
			}
			locations, err := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Compression: codec}).Produce(t.Context(), rs...)
			require.NoError(t, err)
			times := []time.Time{time.Now(), time.Unix(5, 6_000_000), time.Now()}

			i := 0
			for got, err := range clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{}).Read(t.Context(), partlog.Earliest()) {
				require.NoError(t, err)
				require.True(t, times[i].Equal(got.Time))
				require.Equal(t, int64(i), got.Offset)
				rs[i].Location, rs[i].Time = locations[i], got.Time
				require.Equal(t, rs[i], got)
				i++
			}
			require.Equal(t, len(rs), i)
		})
	}
}

func TestLocationsFollowTheInput(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 100})
	var rs []partlog.Record
	for i := range 500 {
		rs = append(rs, partlog.Record{Key: fmt.Append(nil, i), Value: fmt.Append(nil, i)})
	}
	locations, err := c.Produce(t.Context(), "t", rs...)
	require.NoError(t, err)
	for i, at := range locations {
		want, err := topic.PartitionFor(rs[i].Key)
		require.NoError(t, err)
		got, err := clustertest.PartitionOf(t, topic, want).Get(t.Context(), at.Offset)
		require.NoError(t, err)
		require.Equal(t, at, got.Location)
		require.Equal(t, rs[i].Value, got.Value)
	}
	kafkas, err := topic.PartitionFor([]byte("abc"))
	require.NoError(t, err)
	require.Equal(t, 479470107%100, kafkas)

	locations, err = topic.Produce(t.Context())
	require.NoError(t, err)
	require.Empty(t, locations)
	locations, err = c.Produce(t.Context(), "none", rs[0])
	require.ErrorIs(t, err, partlog.ErrNotFound)
	require.Equal(t, int64(-1), locations[0].Offset)
}

func TestOversizedBatchFailsWholeAndAlone(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, MaxBatchBytes: 1000, Compression: partlog.Zstd})
	odd, even := []byte("abc"), []byte("21")
	locations, err := topic.Produce(t.Context(),
		partlog.Record{Key: odd, Value: []byte("small")}, partlog.Record{Key: even, Value: []byte("other")},
		partlog.Record{Key: odd, Value: make([]byte, 1000)})
	require.ErrorIs(t, err, partlog.ErrTooLarge)
	require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
	failure, ok := errors.AsType[*partlog.ProduceError](err)
	require.True(t, ok)
	require.ErrorIs(t, failure.Errs[0], partlog.ErrTooLarge)
	require.NoError(t, failure.Errs[1])
	require.Equal(t, []int64{-1, 0, -1}, []int64{locations[0].Offset, locations[1].Offset, locations[2].Offset})
	require.Equal(t, []string{"other"}, clustertest.ValuesOf(t, topic))
}

func TestCompactedTopicRefusesNilKeys(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{}), "t", partlog.TopicConfig{Compact: true})
	_, err := topic.Produce(t.Context(), partlog.Record{Key: []byte{}}, partlog.Record{Value: []byte("v")})
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.Empty(t, clustertest.ValuesOf(t, topic))
}

func TestOutcomeIsWrittenNotWrittenOrUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		try := func(patience time.Duration, value string) error {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			buffer := []byte(value)
			locations, err := topic.Produce(ctx, partlog.Record{Value: buffer})
			clear(buffer)
			require.Equal(t, int64(-1), locations[0].Offset)
			require.LessOrEqual(t, strings.Count(err.Error(), "deadline exceeded"), 1, "%v", err)
			return err
		}
		require.NotErrorIs(t, try(0, "before the call"), partlog.ErrUnknownOutcome)

		resume := c.Stall(0)
		err := try(time.Second, "before the append")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
		resume()

		resume = c.Stall(1)
		err = try(time.Second, "after the append")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		resume()

		c.LoseNextAck("t")
		require.ErrorIs(t, try(time.Hour, "after the commit"), partlog.ErrUnknownOutcome)
		require.Equal(t, int64(2), clustertest.Put(t, topic, "next")[0].Offset)
		require.Equal(t, []string{"after the append", "after the commit", "next"}, clustertest.ValuesOf(t, topic))
	})
}

func TestReadersMayKeepAndChangeRecords(t *testing.T) {
	topic := clustertest.EnsureTopic(t, partlogtest.New(t, partlog.Options{Brokers: 3}), "t", partlog.TopicConfig{})
	want := clustertest.Numbered(1000, 9000)
	for i := 0; i < len(want); i += 100 {
		clustertest.Put(t, topic, want[i:i+100]...)
	}
	var kept [][]byte
	for r, err := range topic.Read(t.Context(), partlog.Earliest()) {
		require.NoError(t, err)
		kept = append(kept, r.Value)
		_ = append(r.Value, "overflow"...)
	}
	for i, value := range kept {
		require.Equal(t, want[i], string(value))
		clear(value)
	}
	require.Equal(t, want, clustertest.ValuesOf(t, topic))
}

func TestStalledSyncHoldsUpOnlyItsOwnCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2})
		stuck := clustertest.PartitionOf(t, topic, 0)
		clustertest.Put(t, stuck, "before")
		release := clustertest.StallSyncs(disk, clustertest.ReplicaDir(0, "t-0"))
		inside := make(chan error)
		go func() { _, err := stuck.Produce(t.Context(), clustertest.WithValues("inside")...); inside <- err }()
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := stuck.Produce(ctx, clustertest.WithValues("behind")...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
		clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "other")
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "u", partlog.TopicConfig{}), "new")
		require.Equal(t, []string{"before", "other"}, clustertest.ValuesOf(t, topic), "nothing unsynced is seen")

		release()
		require.NoError(t, <-inside)
		require.Equal(t, []string{"before", "inside"}, clustertest.ValuesOf(t, stuck))
	})
}

func TestLeaderWithAStalledDiskIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{MaxLagTime: time.Second})
		clustertest.Put(t, topic, "before")
		release := clustertest.StallSyncs(disk, clustertest.ReplicaDir(0, "t-0"))
		inside := make(chan error)
		go func() { _, err := topic.Produce(t.Context(), clustertest.WithValues("inside")...); inside <- err }()
		synctest.Wait()

		start := time.Now()
		clustertest.Put(t, topic, "behind")
		require.Equal(t, time.Second, time.Since(start))
		require.Equal(t, 1, c.ControllerID())

		release()
		require.NoError(t, <-inside)
		time.Sleep(time.Second)
		require.Equal(t, []string{"before", "inside", "behind"}, clustertest.ValuesOf(t, topic))
		require.Equal(t, []int{0, 1, 2}, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).ISR)
	})
}

func TestBatchLargerThanAFetchIsReplicated(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{Brokers: 3})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	large := strings.Repeat("x", 3<<20)
	clustertest.PutEach(t, topic, "small", large, "small")
	c.Crash(0)
	require.Equal(t, []string{"small", large, "small"}, clustertest.ValuesOf(t, topic))
}

func TestProduceWaitsForItsOfflinePartitionsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 8, Sync: partlog.SyncNever()})
		c.Crash(0)
		began := time.Now()
		_, err := topic.Produce(t.Context(), clustertest.SmallRecords(100)...)
		require.ErrorIs(t, err, partlog.ErrNotEnoughReplicas)
		require.Equal(t, 10*time.Second, time.Since(began))
	})
}
