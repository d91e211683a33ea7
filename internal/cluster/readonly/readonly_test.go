package readonly_test

import (
	"errors"
	"iter"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestReadOnlyFollowsALiveWriterAndWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		writer := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
		reader := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
		written := clustertest.EnsureTopic(t, writer, "t", partlog.TopicConfig{Replicas: 1, SegmentBytes: 100})
		clustertest.Put(t, written, "a")
		require.Equal(t, []string{"t"}, reader.Topics())
		topic := clustertest.EnsureTopic(t, reader, "t", partlog.TopicConfig{Replicas: 1})
		next, stop := iter.Pull2(topic.Tail(t.Context(), partlog.Earliest()))
		defer stop()
		expect := func(want string) {
			r, err, _ := next()
			require.NoError(t, err)
			require.Equal(t, want, string(r.Value))
		}
		expect("a")
		clustertest.Put(t, written, "b")
		expect("b")
		require.NoError(t, writer.Reassign(t.Context(), "t", 0, []int{2}))
		clustertest.Put(t, written, "c")
		expect("c")
		require.NoError(t, writer.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Partitions = 2 }))
		clustertest.Put(t, clustertest.PartitionOf(t, written, 1), "d")
		expect("d")
		require.NoError(t, clustertest.PartitionOf(t, written, 0).DeleteBefore(t.Context(), 2))
		require.Equal(t, []string{"c", "d"}, clustertest.ValuesOf(t, topic))
		require.Equal(t, clustertest.StatusOf(t, clustertest.PartitionOf(t, written, 0)), clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)))
		for _, start := range []partlog.Start{partlog.Earliest(), partlog.Latest()} {
			require.NoError(t, writer.SeekGroup(t.Context(), "g", "t", start))
			want, err := writer.GroupOffsets(t.Context(), "g")
			require.NoError(t, err)
			got, err := reader.GroupOffsets(t.Context(), "g")
			require.NoError(t, err)
			require.Equal(t, want, got)
		}

		synctest.Wait()
		ctx, before := t.Context(), clustertest.Snapshot(t, disk, clustertest.MemDir)
		_, produce := topic.Produce(ctx, clustertest.WithValues("x")...)
		_, create := reader.EnsureTopic(ctx, "u", partlog.TopicConfig{})
		_, repair := reader.Repair(ctx)
		_, join := reader.NewConsumer(ctx, partlog.ConsumerConfig{Group: "g", Topics: []string{"t"}})
		for i, err := range []error{
			produce, create, repair, join, reader.DeleteTopic(ctx, "t"), reader.StopBroker(ctx, 0), reader.BalanceLeaders(ctx),
			clustertest.PartitionOf(t, topic, 0).DeleteBefore(ctx, 3), reader.SeekGroup(ctx, "g", "t", partlog.Earliest()), reader.DeleteGroup(ctx, "g"),
		} {
			require.ErrorIs(t, err, partlog.ErrInvalid, "call %d", i)
		}
		require.Equal(t, before, clustertest.Snapshot(t, disk, clustertest.MemDir))

		require.NoError(t, writer.DeleteTopic(ctx, "t"))
		_, err, _ := next()
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.NoError(t, errors.Join(reader.Close(), writer.Close()))
		files, mappings := disk.Handles()
		require.Zero(t, files+mappings)
	})
}

func TestReadOnlyClusterFollowsCommitsAndMakesNone(t *testing.T) {
	ctx, disk := t.Context(), vfs.NewMem()
	writer, err := partlog.Open("/data", partlog.Options{FS: disk})
	require.NoError(t, err)
	defer writer.Close()
	jobs, err := writer.EnsureTopic(ctx, "jobs", partlog.TopicConfig{})
	require.NoError(t, err)
	reader, err := partlog.Open("/data", partlog.Options{FS: disk, ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()

	for n := range int64(3) {
		_, err = jobs.Produce(ctx, partlog.Record{})
		require.NoError(t, err)
		require.NoError(t, writer.SeekGroup(ctx, "g", "jobs", partlog.AtOffset(n)))
		require.NoError(t, writer.SeekGroup(ctx, "idle", "jobs", partlog.Earliest()))
		offsets, err := reader.GroupOffsets(ctx, "g")
		require.NoError(t, err)
		require.Equal(t, []partlog.GroupOffset{{Topic: "jobs", Committed: n, End: n + 1}}, offsets)
	}
	require.NoError(t, writer.DeleteGroup(ctx, "idle"))
	require.Equal(t, map[string]int64{"g": 1}, reader.Stats().GroupLag)

	_, err = reader.NewConsumer(ctx, partlog.ConsumerConfig{Group: "g", Topics: clustertest.OnJobs.Topics})
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorIs(t, reader.Consume(ctx, clustertest.OnJobs, new(clustertest.HandledRecords).Handle), partlog.ErrInvalid)
	require.ErrorIs(t, reader.SeekGroup(ctx, "g", "jobs", partlog.Latest()), partlog.ErrInvalid)
	require.ErrorIs(t, reader.DeleteGroup(ctx, "g"), partlog.ErrInvalid)
	_, err = reader.NewProducer(partlog.ProducerConfig{})
	require.ErrorIs(t, err, partlog.ErrInvalid)
}

func TestReadOnlyReaderFollowsAPartitionThatMovesUnderIt(t *testing.T) {
	clustertest.MoveAtEachCall(t, []int{0}, 0, 1, func(t *testing.T, readOnly *partlog.Cluster, call int64) {
		require.Equal(t, clustertest.EightValues, clustertest.ValuesOf(t, clustertest.PartitionOf(t, clustertest.Must(readOnly.Topic("t")), 0)), "at call %d", call)
	})
}
