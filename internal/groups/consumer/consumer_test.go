package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func TestPartitionMovesAtItsOwnersNextPoll(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(1, 100)
		x := r.Join()
		require.Equal(t, []string{"jobs/1:0-29"}, clustertest.OffsetRuns(r.Poll(x, 30)))
		y, surplus := r.Join(), r.Join()
		require.Empty(t, r.Poll(y, 100))
		require.NoError(t, x.Commit(t.Context()))

		r.Fill(0, 5)
		require.Equal(t, []string{"jobs/0:0-4"}, clustertest.OffsetRuns(r.Poll(x, 100)), "what x had fetched ahead is dropped")
		require.Equal(t, []string{"jobs/1:30-99"}, clustertest.OffsetRuns(r.Poll(y, 100)))
		require.Empty(t, surplus.Assignment())
		require.EqualValues(t, 100, y.Assignment()[0].Offset)

		require.NoError(t, y.Close())
		require.Len(t, surplus.Assignment(), 1)
		require.Equal(t, []string{"jobs/1:30-99"}, clustertest.OffsetRuns(r.Poll(surplus, 100)), "Close never commits")
		other := r.JoinWith(partlog.ConsumerConfig{Group: "other"})
		require.Equal(t, []string{"jobs/0:0-4", "jobs/1:0-99"}, clustertest.OffsetRuns(r.Poll(other, 1000)))
	})
}

func TestCommitForAPartitionThatMovedIsFenced(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		r.Fill(1, 100)
		x := r.Join()
		stale := r.Poll(x, 50)[49]
		y := r.Join()
		r.Fill(0, 3)
		r.Poll(x, 50)
		r.Poll(y, 80)
		require.NoError(t, y.Commit(ctx))

		require.ErrorIs(t, x.CommitThrough(ctx, stale), partlog.ErrFenced, "x is still in the group")
		require.ErrorIs(t, x.Commit(ctx), partlog.ErrFenced)
		require.Equal(t, []int{3, 80}, r.Commits(), "what x still owns is committed")
		require.NoError(t, x.Commit(ctx))

		require.NoError(t, y.Close())
		fresh := r.Poll(x, 10)
		require.ErrorIs(t, x.CommitThrough(ctx, fresh[9], stale), partlog.ErrFenced, "the partition has come back")
		require.Equal(t, []int{3, 80}, r.Commits())

		require.NoError(t, x.CommitThrough(ctx, fresh[1]))
		require.NoError(t, x.CommitThrough(ctx, fresh[0]))
		require.Equal(t, []int{3, 82}, r.Commits(), "a late commit undoes no newer one")
	})
}

func TestMemberThatOverstaysMaxPollTimeIsFencedAndJoinsAgain(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		r.Fill(0, 100)
		x, y := r.JoinWith(partlog.ConsumerConfig{MaxPollTime: time.Minute}), r.Join()
		r.Poll(x, 50)
		began := time.Now()
		records, err := y.Poll(ctx, 80)
		require.NoError(t, err)
		require.Equal(t, time.Minute, time.Since(began))
		require.Equal(t, []string{"jobs/0:0-79"}, clustertest.OffsetRuns(records))
		require.NoError(t, y.Commit(ctx))

		err = x.Commit(ctx)
		require.ErrorIs(t, err, partlog.ErrFenced)
		require.ErrorContains(t, err, "MaxPollTime")
		require.Empty(t, x.Assignment())
		require.Equal(t, []int{80}, r.Commits())

		require.NoError(t, y.Close())
		require.Equal(t, []string{"jobs/0:80-99"}, clustertest.OffsetRuns(r.Poll(x, 50)))
		require.NoError(t, x.Commit(ctx))
		require.Equal(t, []int{100}, r.Commits())
	})
}

func TestPolledButUncommittedRecordsComeAgainAfterAPowerCut(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 100)
		x := r.Join()
		require.NoError(t, x.CommitThrough(t.Context(), r.Poll(x, 100)[:10]...))
		time.Sleep(time.Minute)
		r.Cluster = r.PowerCut()
		require.Equal(t, []string{"jobs/0:10-99"}, clustertest.OffsetRuns(r.Poll(r.Join(), 100)))
	})
}

func TestNextOwnerStartsAfterTheLastCommitResolves(t *testing.T) {
	var store clustertest.MapOffsets
	clustertest.WithGroupRig(t, store.Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 100)
		x, y := r.Join(), r.Join()
		r.Poll(x, 40)
		gate := make(chan struct{})
		store.OnSave(func() { <-gate })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, x.Commit(ctx), partlog.ErrUnknownOutcome)
		require.NoError(t, x.Close())
		require.Empty(t, r.Poll(y, 100))
		close(gate)
		require.Equal(t, []string{"jobs/0:40-99"}, clustertest.OffsetRuns(r.Poll(y, 100)))
	})
}

func TestLatestIsResolvedOnceAndNewPartitionsStartAtTheirBeginning(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		latest := partlog.ConsumerConfig{Start: partlog.Latest()}
		grow := func() {
			require.NoError(t, r.AlterTopic(t.Context(), "jobs", func(c *partlog.TopicConfig) { c.Partitions++ }))
		}
		r.Fill(0, 10)
		x := r.JoinWith(latest)
		r.Fill(0, 2)
		grow()
		r.Fill(1, 3)
		synctest.Wait()
		require.Equal(t, []string{"jobs/0:10-11", "jobs/1:0-2"}, clustertest.OffsetRuns(r.Poll(x, 100)))

		r.Cluster = r.PowerCut()
		grow()
		r.Fill(2, 4)
		require.Equal(t, []int{10, 0, 0}, r.Commits())
		require.Equal(t, []string{"jobs/0:10-11", "jobs/1:0-2", "jobs/2:0-3"}, clustertest.OffsetRuns(r.Poll(r.JoinWith(latest), 100)))
	})
}

func TestGroupStartsAtATimeOrAtPositions(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 5)
		time.Sleep(time.Hour)
		r.Fill(0, 5)
		r.Fill(1, 2)
		byTime := r.JoinWith(partlog.ConsumerConfig{Start: partlog.AtTime(time.Now())})
		require.Equal(t, []string{"jobs/0:5-9", "jobs/1:0-1"}, clustertest.OffsetRuns(r.Poll(byTime, 100)))

		r.AddTopic("more", partlog.TopicConfig{})
		from := partlog.From(partlog.Position{Topic: "jobs", Offset: 8})
		byPosition := r.JoinWith(partlog.ConsumerConfig{Group: "other", Topics: []string{"more", "jobs"}, Start: from})
		require.Equal(t, []string{"jobs/0:8-9", "jobs/1:0-1"}, clustertest.OffsetRuns(r.Poll(byPosition, 100)))
	})
}

func TestConsumerIsToldWhereTheLogDiverged(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 80)
		require.NoError(t, r.AlterTopic(t.Context(), "jobs", func(c *partlog.TopicConfig) { c.Sync = partlog.SyncNever() }))
		synctest.Wait()
		r.Fill(0, 20)
		x := r.Join()
		r.Poll(x, 100)
		require.NoError(t, x.Commit(t.Context()))
		r.Cluster = r.PowerCut()
		r.Fill(0, 40)

		strict := r.Join()
		_, err := strict.Poll(t.Context(), 100)
		require.ErrorIs(t, err, partlog.ErrDiverged)
		require.NoError(t, strict.Close())

		var gaps []partlog.Gap
		y := r.JoinWith(partlog.ConsumerConfig{OnGap: func(g partlog.Gap) error { gaps = append(gaps, g); return nil }})
		require.Equal(t, []string{"jobs/0:80-84"}, clustertest.OffsetRuns(r.Poll(y, 5)))
		require.Equal(t, []partlog.Gap{{Topic: "jobs", From: 100, To: 80}}, gaps)
		require.NoError(t, y.Commit(t.Context()))
		require.Equal(t, []int{85}, r.Commits())
	})
}

func TestOvertakenConsumerIsToldWhatItMissed(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.Fill(0, 50)
		var gaps []partlog.Gap
		var x *partlog.Consumer
		refusal := errors.New("not yet")
		answer := refusal
		x = r.JoinWith(partlog.ConsumerConfig{OnGap: func(g partlog.Gap) error {
			gaps = append(gaps, g)
			require.Len(t, x.Assignment(), 1, "OnGap may call the consumer")
			return answer
		}})
		strict := r.JoinWith(partlog.ConsumerConfig{Group: "strict"})
		require.NoError(t, r.Partition(0).DeleteBefore(t.Context(), 30))

		_, err := strict.Poll(t.Context(), 100)
		require.ErrorIs(t, err, partlog.ErrOutOfRange)
		_, err = x.Poll(t.Context(), 100)
		require.ErrorIs(t, err, refusal)
		answer = nil
		require.Equal(t, []string{"jobs/0:30-49"}, clustertest.OffsetRuns(r.Poll(x, 100)))
		require.Equal(t, []partlog.Gap{{Topic: "jobs", To: 30}, {Topic: "jobs", To: 30}}, gaps)
	})
}

func TestBusyPartitionDoesNotHideAnothersGap(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		x := r.Join()
		require.Empty(t, r.Poll(x, 100))
		r.Fill(0, 1)
		synctest.Wait()
		r.Fill(1, 10)
		require.NoError(t, r.Partition(1).DeleteBefore(t.Context(), 5))
		require.Len(t, r.Poll(x, 100), 1)
		r.Fill(0, 1)
		_, err := x.Poll(t.Context(), 100)
		require.ErrorIs(t, err, partlog.ErrOutOfRange)
		require.Len(t, r.Poll(x, 100), 1, "nor does the gap hold the busy one up")
	})
}

func TestRecreatedTopicInheritsNoCommit(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		r.Fill(0, 20)
		x := r.Join()
		old := r.Poll(x, 20)
		require.NoError(t, x.CommitThrough(ctx, old[9]))
		require.NoError(t, r.DeleteTopic(ctx, "jobs"))
		r.AddTopic("jobs", partlog.TopicConfig{})
		r.Fill(0, 30)

		require.ErrorIs(t, x.Commit(ctx), partlog.ErrFenced)
		_, err := x.Poll(ctx, 100)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.Equal(t, []string{"jobs/0:0-29"}, clustertest.OffsetRuns(r.Poll(x, 100)))
		require.ErrorIs(t, x.CommitThrough(ctx, old[19]), partlog.ErrFenced)

		r.Cluster = r.PowerCut()
		require.Equal(t, []int{0}, r.Commits())
		latest := r.JoinWith(partlog.ConsumerConfig{Start: partlog.Latest()})
		require.Equal(t, []string{"jobs/0:0-29"}, clustertest.OffsetRuns(r.Poll(latest, 100)), "the group had begun to read it")
	})
}

func TestConsumerOfManyPartitionsGetsEachInOrder(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 70}, func(t *testing.T, r *clustertest.GroupRig) {
		var want []string
		for n := range 70 {
			r.Fill(n, 10)
			want = append(want, fmt.Sprintf("jobs/%d:0-9", n))
		}
		x := r.Join()
		var got []partlog.Record
		for range 100 {
			got = append(got, r.Poll(x, 7)...)
		}
		require.ElementsMatch(t, want, clustertest.OffsetRuns(got))
	})
}

func TestCloseEndsPollsCommitsAndRebalancesUnderWay(t *testing.T) {
	for range 20 {
		clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 3}, func(t *testing.T, r *clustertest.GroupRig) {
			r.Fill(0, 500)
			busy := make(chan struct{}, 1000)
			var all sync.WaitGroup
			for range 5 {
				all.Go(func() {
					c, err := r.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: clustertest.OnJobs.Topics})
					for err == nil {
						if _, err = c.Poll(t.Context(), 1); err == nil {
							err = c.Commit(t.Context())
							busy <- struct{}{}
						}
					}
					assert.ErrorIs(t, err, partlog.ErrClosed)
				})
			}
			<-busy
			for range 2 {
				all.Go(func() { assert.NoError(t, r.Close()) })
			}
			all.Wait()
		})
	}
}

func TestConsumerRefusesBadCallsAndUseAfterClose(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		_, err := r.NewConsumer(ctx, partlog.ConsumerConfig{Group: "g", Topics: []string{"missing"}})
		require.ErrorIs(t, err, partlog.ErrNotFound)
		_, err = r.NewConsumer(ctx, partlog.ConsumerConfig{Group: "g", Topics: clustertest.OnJobs.Topics, Start: partlog.AtOffset(0)})
		require.ErrorIs(t, err, partlog.ErrInvalid)
		require.Empty(t, r.Commits())

		r.Fill(0, 2)
		x := r.Join()
		_, err = x.Poll(ctx, 0)
		require.ErrorIs(t, err, partlog.ErrInvalid)
		unpolled := r.Poll(x, 2)[1]
		unpolled.Offset++
		require.ErrorIs(t, x.CommitThrough(ctx, unpolled), partlog.ErrInvalid)
		require.ErrorIs(t, x.CommitThrough(ctx, partlog.Record{}), partlog.ErrInvalid)

		time.AfterFunc(time.Hour, func() { assert.NoError(t, x.Close()) })
		_, err = x.Poll(ctx, 1)
		require.ErrorIs(t, err, partlog.ErrClosed)
		require.ErrorIs(t, x.Commit(ctx), partlog.ErrClosed)
		require.NoError(t, x.Close())
	})
}
