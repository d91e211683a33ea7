package runner_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestConsumeCommitsOnlyAnUnbrokenRun(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 100)
		var first, second clustertest.HandledRecords
		stop := r.StartConsume(partlog.GroupConfig{Workers: 4}, func(ctx context.Context, job partlog.Record) error {
			if job.Offset == 10 {
				return clustertest.ErrPoison
			}
			return first.Handle(ctx, job)
		})
		require.Equal(t, []int{10}, r.Commits())
		require.Len(t, first.Records, 91, "all but the rest of that key")

		r.Cluster = r.PowerCut()
		require.NoError(t, errors.Join(ignoreClosed(stop()), r.StartConsume(clustertest.OnJobs, second.Handle)()))
		require.Equal(t, []string{"jobs/0:10-99"}, second.Runs())
		require.Equal(t, []int{100}, r.Commits())
	})
}

func ignoreClosed(err error) error {
	if errors.Is(err, partlog.ErrClosed) {
		return nil
	}
	return err
}

func TestConsumeBuriesWhatFailsForGood(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		trace := partlog.Header{Key: "trace", Value: []byte("7")}
		_, err := r.Produce(t.Context(), "jobs", partlog.Record{Key: []byte("k"), Value: []byte("v"), Headers: []partlog.Header{trace}})
		require.NoError(t, err)
		giveUpOnThird := func(ctx context.Context, _ partlog.Record) error {
			if partlog.Attempt(ctx) < 3 {
				panic("not yet")
			}
			return partlog.Permanent(clustertest.ErrPoison)
		}
		require.ErrorIs(t, r.Consume(t.Context(), clustertest.OnJobs, giveUpOnThird), clustertest.ErrPoison)
		require.Equal(t, []int{0}, r.Commits())

		stop := r.StartConsume(partlog.GroupConfig{DeadLetter: "dead"}, giveUpOnThird)
		letter := r.Poll(r.JoinWith(partlog.ConsumerConfig{Group: "ops", Topics: []string{"dead"}}), 1)[0]
		require.Equal(t, "k v", string(letter.Key)+" "+string(letter.Value))
		require.Subset(t, letter.Headers, []partlog.Header{trace, {Key: "partlog-attempts", Value: []byte("3")}, {Key: "partlog-error", Value: []byte("poison")}})
		require.NoError(t, stop())
		require.Equal(t, []int{1}, r.Commits())
	})
}

func TestStuckHandlerKeepsItsPartitionOnlyUntilDrain(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(1, 10)
		gate := make(chan struct{})
		defer close(gate)
		var stuck, healthy clustertest.HandledRecords
		stopStuck := r.StartConsume(partlog.GroupConfig{Drain: time.Minute}, func(ctx context.Context, job partlog.Record) error {
			if job.Partition == 1 && job.Offset == 4 {
				<-gate
			}
			return stuck.Handle(ctx, job)
		})
		time.Sleep(time.Hour)
		r.Fill(0, 3)
		stopHealthy := r.StartConsume(clustertest.OnJobs, healthy.Handle)
		for range 5 { // further changes do not put the deadline off
			time.Sleep(10 * time.Second)
			require.NoError(t, r.Join().Close())
		}
		require.Empty(t, healthy.Runs())
		time.Sleep(11 * time.Second)
		require.Equal(t, []string{"jobs/1:4-9"}, healthy.Runs())
		require.Equal(t, []string{"jobs/0:0-2", "jobs/1:0-3"}, stuck.Runs())
		require.NoError(t, errors.Join(stopStuck(), stopHealthy()))
	})
}

func TestPartitionsThatStayNeverPauseForThoseThatMove(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(1, 1)
		var handled clustertest.HandledRecords
		stop := r.StartConsume(partlog.GroupConfig{Workers: 2}, func(ctx context.Context, job partlog.Record) error {
			time.Sleep(time.Duration(job.Partition) * 10 * time.Second)
			return handled.Handle(ctx, job)
		})
		guest := r.Join()
		r.Fill(0, 3)
		r.Fill(1, 1)
		require.Equal(t, []string{"jobs/0:0-2"}, handled.Runs())

		require.NoError(t, guest.Close()) // the move is called off while the lane drains
		time.Sleep(time.Minute)
		require.Equal(t, []string{"jobs/0:0-2", "jobs/1:0-1"}, handled.Runs())
		require.NoError(t, stop())
	})
}

func TestHungOnGapDoesNotKeepThePartitions(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 10)
		require.NoError(t, r.Join().Close())
		require.NoError(t, r.Partition(0).DeleteBefore(t.Context(), 10))
		gate := make(chan struct{})
		var handled clustertest.HandledRecords
		stopHung := r.StartConsume(partlog.GroupConfig{OnGap: func(partlog.Gap) error { <-gate; return nil }}, handled.Handle)
		stop := r.StartConsume(partlog.GroupConfig{OnGap: func(partlog.Gap) error { return nil }}, handled.Handle)
		require.Equal(t, []int{0}, r.Commits())
		time.Sleep(5 * time.Minute)
		require.Equal(t, []int{10}, r.Commits(), "a gap is committed even with no record after it")
		close(gate)
		synctest.Wait()
		require.ErrorIs(t, stopHung(), partlog.ErrFenced)
		require.NoError(t, stop())
	})
}

func TestRunningConsumeGoesBackToWhereTheLogDiverged(t *testing.T) {
	var store clustertest.MapOffsets
	clustertest.WithGroupRig(t, store.Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 80)
		require.NoError(t, r.AlterTopic(t.Context(), "jobs", func(c *partlog.TopicConfig) { c.Sync = partlog.SyncNever() }))
		synctest.Wait()
		r.Fill(0, 20)
		var handled clustertest.HandledRecords
		var gaps []partlog.Gap
		stop := r.StartConsume(partlog.GroupConfig{OnGap: func(g partlog.Gap) error { gaps = append(gaps, g); return nil }}, handled.Handle)
		require.Equal(t, []int{100}, r.Commits())

		r.Crash(0)
		r.Restart(0)
		r.Fill(0, 10)
		require.Equal(t, []string{"jobs/0:0-99", "jobs/0:80-89"}, handled.Runs())
		require.Equal(t, []partlog.Gap{{Topic: "jobs", From: 100, To: 80}}, gaps)
		require.Equal(t, []int{90}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestConsumeEndsWhenItsTopicIsDeleted(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 3}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 5)
		r.Fill(1, 5)
		err := r.Consume(t.Context(), clustertest.OnJobs, func(ctx context.Context, job partlog.Record) error {
			if job.Partition == 1 && job.Offset == 2 {
				return r.DeleteTopic(ctx, "jobs")
			}
			return nil
		})
		require.ErrorIs(t, err, partlog.ErrNotFound)
	})
}

func TestHandlerMayCloseTheClusterAndCloseWaitsForNoHandler(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 2)
		gate := make(chan struct{})
		defer close(gate)
		began := time.Now()
		g := clustertest.OnJobs
		g.Workers = 2
		err := r.Consume(t.Context(), g, func(ctx context.Context, job partlog.Record) error {
			if job.Offset == 0 {
				<-gate
				return nil
			}
			assert.NoError(t, r.Close())
			<-ctx.Done()
			return nil
		})
		require.ErrorIs(t, err, partlog.ErrClosed)
		require.Less(t, time.Since(began), time.Second)
		require.ErrorIs(t, r.Consume(t.Context(), g, new(clustertest.HandledRecords).Handle), partlog.ErrClosed)
	})
}

func TestConsumeThatNeverBeginsChangesNothing(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		handle := new(clustertest.HandledRecords).Handle
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.NoError(t, r.Consume(ended, clustertest.OnJobs, handle))
		require.ErrorIs(t, r.Consume(t.Context(), clustertest.OnJobs, nil), partlog.ErrInvalid)
		require.ErrorIs(t, r.Consume(t.Context(), partlog.GroupConfig{Name: "g", Topics: clustertest.OnJobs.Topics, DeadLetter: "a/b"}, handle), partlog.ErrInvalid)
		require.ErrorIs(t, r.Consume(t.Context(), partlog.GroupConfig{Name: "g", Topics: []string{"missing"}, DeadLetter: "dead"}, handle), partlog.ErrNotFound)
		require.Equal(t, []string{"jobs"}, r.Topics())
		require.Empty(t, r.Commits())
	})
}

func TestWorkersOverlapOnOnePartition(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		_, err := r.Produce(t.Context(), "jobs", make([]partlog.Record, 6400)...)
		require.NoError(t, err)
		stop := r.StartConsume(partlog.GroupConfig{Workers: 64}, func(context.Context, partlog.Record) error {
			time.Sleep(time.Millisecond)
			return nil
		})
		time.Sleep(100 * time.Millisecond)
		require.Equal(t, []int{6400}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestARecordThatFailsAgainHasOneSetOfHeaders(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		stop := r.StartConsume(partlog.GroupConfig{DeadLetter: "dead", MaxAttempts: 1}, func(context.Context, partlog.Record) error { return clustertest.ErrPoison })
		failed := partlog.Record{Headers: []partlog.Header{{Key: "trace", Value: []byte("7")}}}
		for offset := range int64(2) {
			clustertest.Must(r.Produce(t.Context(), "jobs", partlog.Record{Headers: failed.Headers}))
			require.Equal(t, []int{int(offset) + 1}, r.Commits())
			failed = clustertest.Must(clustertest.PartitionOf(t, clustertest.Must(r.Cluster.Topic("dead")), 0).Get(t.Context(), offset))
		}
		require.Len(t, failed.Headers, 6)
		require.Subset(t, failed.Headers, []partlog.Header{{Key: "trace", Value: []byte("7")}, {Key: "partlog-offset", Value: []byte("1")}})
		require.NoError(t, stop())
	})
}

func TestDeadLetterTopicTakesAnyRecordAndIsMadeAgain(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		stop := r.StartConsume(partlog.GroupConfig{DeadLetter: "dead", MaxAttempts: 1}, func(context.Context, partlog.Record) error { return clustertest.ErrPoison })
		_, err := r.Produce(t.Context(), "jobs", partlog.Record{Value: make([]byte, 16<<20-100)})
		require.NoError(t, err)
		require.Equal(t, []int{1}, r.Commits(), "the added headers take it past the default limit")

		require.NoError(t, r.DeleteTopic(t.Context(), "dead"))
		r.Fill(0, 1)
		require.Equal(t, []int{2}, r.Commits())
		require.Len(t, r.Poll(r.JoinWith(partlog.ConsumerConfig{Group: "ops", Topics: []string{"dead"}}), 10), 1)
		require.NoError(t, stop())
	})
}
