package consumer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestCommitKeepsTheRestWhenOneOfItsTopicsIsDeleted(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("doomed", partlog.TopicConfig{})
		_, err := r.Produce(t.Context(), "doomed", partlog.Record{})
		require.NoError(t, err)
		r.Fill(0, 5)
		x := r.JoinWith(partlog.ConsumerConfig{Topics: []string{"doomed", "jobs"}})
		require.Len(t, r.Poll(x, 100), 6)
		require.NoError(t, r.DeleteTopic(t.Context(), "doomed"))
		require.ErrorIs(t, x.Commit(t.Context()), partlog.ErrFenced)
		require.Equal(t, []int{5}, r.Commits())
	})
}

func TestLosingAPartitionAfterAGapWithNoRecordFencesNoCommit(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		x := r.JoinWith(partlog.ConsumerConfig{OnGap: func(partlog.Gap) error { return nil }})
		r.Fill(1, 10)
		require.NoError(t, r.Partition(1).DeleteBefore(t.Context(), 10))
		require.Empty(t, r.Poll(x, 100))
		r.Join()
		r.Fill(0, 1)
		require.Len(t, r.Poll(x, 100), 1)
		require.NoError(t, x.Commit(t.Context()))
	})
}

func TestDeadMemberHearsOfItsLossOnlyOnce(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 5)
		r.Fill(1, 5)
		x := r.JoinWith(partlog.ConsumerConfig{MaxPollTime: time.Minute})
		require.Len(t, r.Poll(x, 100), 10)
		r.Join()
		time.Sleep(2 * time.Minute)
		require.ErrorIs(t, x.Commit(t.Context()), partlog.ErrFenced)
		require.Len(t, r.Poll(x, 100), 5)
		require.NoError(t, x.Commit(t.Context()))
	})
}

func TestDeadMemberJoinsAgainThoughATopicIsGone(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("doomed", partlog.TopicConfig{})
		x := r.JoinWith(partlog.ConsumerConfig{Topics: []string{"doomed", "jobs"}})
		r.Fill(0, 5)
		time.Sleep(time.Hour)
		require.NoError(t, r.DeleteTopic(t.Context(), "doomed"))
		_, err := x.Poll(t.Context(), 100)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.Equal(t, []string{"jobs/0:0-4"}, clustertest.OffsetRuns(r.Poll(x, 100)))
	})
}

func TestRecreatedTopicIsNotSkippedByALaterLatest(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		x := r.JoinWith(partlog.ConsumerConfig{Start: partlog.Latest()})
		require.NoError(t, r.DeleteTopic(t.Context(), "jobs"))
		r.AddTopic("jobs", partlog.TopicConfig{})
		r.Fill(0, 5)
		_, err := x.Poll(t.Context(), 100)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.Len(t, r.Poll(x, 100), 5)
		time.Sleep(time.Hour)
		require.Equal(t, []string{"jobs/0:0-4"}, clustertest.OffsetRuns(r.Poll(x, 100)), "they were never committed")
	})
}

func TestGroupKeepsNothingOfTopicsThatComeAndGo(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 3)
		require.NoError(t, r.SeekGroup(t.Context(), "g", "jobs", partlog.Latest()))
		for range 200 {
			r.AddTopic("brief", partlog.TopicConfig{})
			require.NoError(t, r.SeekGroup(t.Context(), "g", "brief", partlog.Latest()))
			require.NoError(t, r.DeleteTopic(t.Context(), "brief"))
		}
		for range 2 { // tombstones go at the second cleaning
			require.NoError(t, r.Maintain(t.Context()))
			time.Sleep(2 * time.Hour)
		}
		s := r.Stats()
		require.Less(t, s.Bytes-s.Topics["jobs"].Bytes, int64(1000))
		r.Cluster = r.PowerCut()
		require.Equal(t, []int{3}, r.Commits())
	})
}

func TestCloseEndsACommitThatWaitsForAStalledBroker(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 5)
		x := r.Join()
		r.Poll(x, 5)
		r.Stall(0)
		result := make(chan error)
		go func() { result <- x.Commit(t.Context()) }()
		synctest.Wait()
		require.NoError(t, r.Close())
		require.ErrorIs(t, <-result, partlog.ErrClosed)
	})
}
