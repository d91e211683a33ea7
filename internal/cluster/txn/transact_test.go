package txn_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/vfs"
)

func TestTransactReturnsALocationForEachRecordInOrder(t *testing.T) {
	withRig(t, three, partlog.TopicConfig{Partitions: 12, Compression: partlog.Zstd}, func(t *testing.T, r rig) {
		tx := writing(to("t"), to("u"), to("t"))
		for i := range 90 {
			w := &tx.Then[i%3]
			w.Records = append(w.Records, clustertest.Change(fmt.Sprint("k", i%40, "=", i)))
		}
		at := r.commit(tx)
		require.Len(t, at, 90)
		for _, w := range tx.Then {
			for _, want := range w.Records {
				value := string(want.Value)
				clear(want.Value) // the caller's again
				require.Equal(t, w.Topic, at[0].Topic)
				got, err := clustertest.PartitionOf(t, r.topic(w.Topic), at[0].Partition).Get(t.Context(), at[0].Offset)
				require.NoError(t, err)
				require.Equal(t, at[0], got.Location)
				require.Equal(t, value, string(got.Value))
				at = at[1:]
			}
		}
	})
}

func TestMarkersTakeOffsetsButOnePartitionNeedsNone(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(expecting(writing(to("t", "a=1"), to("t", "b=1")), r.current("t", "a")))
		r.RequireOffsets(0, 2)
		for path, data := range clustertest.Snapshot(t, r.Disk, clustertest.MemDir) {
			require.NotRegexp(t, "producers|transactions", path)
			require.NotContains(t, data, "__partlog_transactions")
		}

		r.commit(both("c=1"))
		r.commit(expecting(writing(to("t", "d=1")), r.current("u", "c")))
		r.Set("e=1")
		require.Equal(t, "0:a=1 1:b=1 2:c=1 4:d=1 6:e=1", r.read("t"))
		require.Equal(t, "0:c=1", r.read("u"))
		_, err := r.Partition.Get(t.Context(), 3)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.Equal(t, []string{"t", "u"}, r.Topics())
	})
}

func TestABadTransactionWritesNothing(t *testing.T) {
	withRig(t, one, partlog.TopicConfig{MaxBatchBytes: 1 << 10, Compact: true}, func(t *testing.T, r rig) {
		clustertest.EnsureTopic(t, r, "spread", partlog.TopicConfig{Partitioner: partition.RoundRobin()})
		good, key := to("t", "a=1"), []byte("a")
		r.refuse(writing(good, to("missing", "a=1")), partlog.ErrNotFound)
		r.refuse(writing(good, to("__partlog_transactions", "a=1")), partlog.ErrNotFound)
		r.refuse(writing(good, to("u", "a="+clustertest.Kibibyte)), partlog.ErrTooLarge)
		r.refuse(writing(good, partlog.Write{Topic: "u", Records: clustertest.WithValues("no key")}), partlog.ErrInvalid)
		r.refuse(writing(good, partlog.Write{Topic: "u", Records: []partlog.Record{{Key: key, Time: time.Unix(-5, 0)}}}), partlog.ErrInvalid)
		r.refuse(expecting(writing(good), partlog.Expect{Topic: "t"}), partlog.ErrInvalid)
		r.refuse(expecting(writing(good), partlog.Expect{Topic: "spread", Key: key}), partlog.ErrInvalid)
		r.refuse(expecting(writing(good), partlog.Expect{Topic: "missing", Key: key}), partlog.ErrNotFound)
		most := slices.Repeat([]partlog.Expect{{Topic: "t", Key: key}}, 10_000)
		r.refuse(expecting(writing(good), append(most, most[0])...), partlog.ErrInvalid)
		r.commit(partlog.Tx{If: most})
		_, err := r.readOnly().Transact(t.Context(), writing(good))
		require.ErrorIs(t, err, partlog.ErrInvalid)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = r.Transact(cancelled, both("a=1"))
		require.ErrorIs(t, err, context.Canceled)
		r.RequireOffsets(0, 0)
		require.NoError(t, r.Close())
		r.refuse(writing(good), partlog.ErrClosed)
	})
}

func TestAllBatchesTogetherHaveALimit(t *testing.T) {
	withRig(t, one, partlog.TopicConfig{MaxBatchBytes: 128 << 20}, func(t *testing.T, r rig) {
		half := []partlog.Record{{Value: make([]byte, 64<<20)}}
		r.refuse(writing(partlog.Write{Topic: "t", Records: half}, partlog.Write{Topic: "u", Records: half}), partlog.ErrTooLarge)
		r.RequireOffsets(0, 0)
	})
}

func TestExpectFailsOnlyForItsOwnKey(t *testing.T) {
	withRig(t, one, clustertest.Compacted, func(t *testing.T, r rig) {
		none := r.current("t", "a")
		r.Set("a=0", "a=1")
		first := r.current("t", "a")
		require.Contains(t, r.refuse(expecting(both("x=1"), none), partlog.ErrConflict), `topic "t": key "a"`)
		r.refuse(expecting(both("x=1"), partlog.Expect{Topic: "t", Key: none.Key}), partlog.ErrConflict)

		r.Set("b=1", "b=2")
		r.MustMaintain()
		r.commit(partlog.Tx{If: []partlog.Expect{first, r.current("u", "a")}})
		r.RequireOffsets(0, 4)

		r.Set("a=1")
		r.refuse(partlog.Tx{If: []partlog.Expect{first}}, partlog.ErrConflict)
		second := r.current("t", "a")
		r.Set("a")
		r.refuse(expecting(writing(to("t", "a=2")), second), partlog.ErrConflict)
		r.commit(expecting(writing(to("t", "a=2")), none))
		require.Empty(t, r.read("u"))
	})
}

func TestExpectFailsWhenItsRecordIsLost(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		inT, inU := r.current("t", "a"), r.current("u", "a")
		require.NoError(t, r.Partition.DeleteBefore(t.Context(), 1))
		r.refuse(expecting(writing(to("t", "b=1")), inT), partlog.ErrConflict)
		require.NoError(t, r.DeleteTopic(t.Context(), "u"))
		r.refuse(expecting(writing(to("t", "b=1")), inU), partlog.ErrConflict)
		clustertest.EnsureTopic(t, r, "u", plain)
		r.commit(writing(to("u", "a=1")))
		r.refuse(expecting(writing(to("t", "b=1")), inU), partlog.ErrConflict)
	})
}

func TestExpectFollowsAKeyThroughGrowth(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		keys := strings.Fields("a b c d e f")
		var before []partlog.Expect
		for _, key := range keys {
			r.Set(key + "=1")
			before = append(before, r.current("t", key))
		}
		r.Alter(func(c *partlog.TopicConfig) { c.Partitions = 4 })
		for i, key := range keys {
			tx := expecting(writing(to("t", key+"=2")), before[i])
			r.commit(tx)
			r.refuse(tx, partlog.ErrConflict)
			require.Equal(t, "2", r.Lookup(key))
		}
	})
}

func TestARepeatAfterAnUnknownOutcomeWritesNothing(t *testing.T) {
	for name, tx := range map[string]partlog.Tx{"one partition": writing(to("t", "id=1")), "two": both("id=1")} {
		t.Run(name, func(t *testing.T) {
			withRig(t, three, plain, func(t *testing.T, r rig) {
				tx = expecting(tx, r.current("t", "id"))
				r.LoseNextAck("t")
				at, err := r.Transact(t.Context(), tx)
				require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
				require.EqualValues(t, -1, at[0].Offset)
				r.refuse(tx, partlog.ErrConflict)
				r.Use(r.PowerCut())
				r.refuse(tx, partlog.ErrConflict)
				require.Equal(t, "0:id=1", r.read("t"))
			})
		})
	}
}

func TestTransactSyncsWhatItWritesAndExpectsUnderAnyPolicy(t *testing.T) {
	for _, o := range []partlog.Options{one, three} {
		withRig(t, o, lazy, func(t *testing.T, r rig) {
			r.commit(both("a=1"))
			r.Use(r.PowerCut())
			r.RequireOffsets(0, 2)
			r.commit(writing(to("t", "b=1")))
			r.Use(r.PowerCut())
			r.Set("c=1")
			r.commit(expecting(writing(to("u", "c=1")), r.current("t", "c")))
			r.Use(r.PowerCut())
			r.Set("a")
			r.commit(partlog.Tx{If: []partlog.Expect{r.current("t", "a")}})
			r.Use(r.PowerCut())
			require.Equal(t, "0:a=1 2:b=1 3:c=1 4:a", r.read("t"))
			require.Equal(t, "0:a=1 2:c=1", r.read("u"))
		})
	}
}

// holdWrites holds the writes to a partition's segments, from the given one on, until release.
func (r rig) holdWrites(folder string, from int64) (release func()) {
	released := make(chan struct{})
	var writes atomic.Int64
	r.Disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpWrite && filepath.Dir(call.Path) == clustertest.ReplicaDir(0, folder) && strings.HasSuffix(call.Path, ".log") && writes.Add(1) >= from {
			<-released
		}
		return nil
	})
	return func() {
		close(released)
		synctest.Wait()
	}
}

func TestOtherWritersWaitForAnExpectedKeyAndNoOther(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		release := r.holdWrites("u-0", 1)
		done := r.start(expecting(writing(to("u", "b=1")), r.current("t", "a")))
		produced := inBackground(func() error {
			_, err := r.Topic.Produce(t.Context(), clustertest.Change("a=2"))
			return err
		})
		r.Set("other=1")
		require.Empty(t, produced)
		release()
		require.NoError(t, <-done)
		require.NoError(t, <-produced)
		require.Equal(t, "0:a=1 2:other=1 3:a=2", r.read("t"))
	})
}

func TestExpectSeesAWriteThatIsStillOnItsWay(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(expecting(both("a=1"), r.current("t", "a")))
		a := r.current("t", "a")
		release := r.holdWrites("t-0", 1)
		inBackground(func() error {
			_, err := r.Topic.Produce(t.Context(), clustertest.Change("a=2"))
			return err
		})
		done := r.start(expecting(writing(to("t", "a=3")), a))
		release()
		require.ErrorIs(t, <-done, partlog.ErrConflict)
		require.Equal(t, "2", r.Lookup("a"))
	})
}

func TestExpectSeesAWriteWhoseCallerLeftWhileTheLeaderWasStalled(t *testing.T) {
	withRig(t, three, plain, func(t *testing.T, r rig) {
		r.commit(expecting(writing(to("t", "a=1")), r.current("t", "a")))
		a, resumeFollower := r.current("t", "a"), r.Stall(r.Follower())
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		left := inBackground(func() error { return r.transact(brief, expecting(writing(to("t", "a=2")), a)) })
		resumeLeader := r.Stall(r.Leader())
		require.ErrorIs(t, <-left, partlog.ErrUnknownOutcome)
		resumeLeader()

		done := r.start(expecting(writing(to("t", "a=3")), a))
		resumeFollower()
		require.ErrorIs(t, <-done, partlog.ErrConflict)
		require.Equal(t, "2", r.Lookup("a"))
	})
}

func TestExpectIsCheckedAgainIfItsKeysLeaderChangesBeforeTheDecision(t *testing.T) {
	withRig(t, three, plain, func(t *testing.T, r rig) {
		r.commit(writing(to("u", "a=1")))
		release := r.holdWrites("t-0", 1)
		done := r.start(expecting(writing(to("t", "b=1")), r.current("u", "a")))

		r.Crash(clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic("u"), 0)).Leader)
		_, err := r.topic("u").Produce(t.Context(), clustertest.Change("a=2")) // the new leader knows of no lock
		require.NoError(t, err)
		require.Empty(t, done)
		release()
		require.ErrorIs(t, <-done, partlog.ErrConflict)
		require.Empty(t, r.read("t"))
	})
}

func TestExpectWaitsForAnUndecidedWriteToItsKeyOnly(t *testing.T) {
	for outcome, want := range map[bool]error{commit: partlog.ErrConflict, abort: nil} {
		withRig(t, one, plain, func(t *testing.T, r rig) {
			a, b := r.current("t", "a"), r.current("t", "b")
			open := r.client("c").write("t", "a=1")
			r.commit(expecting(both("b=1"), b))
			done := r.start(expecting(both("a=2", "z=2"), a))
			require.Empty(t, done)
			open.write("t", "z=1").end(outcome) // the waiting one must not hold z meanwhile
			require.ErrorIs(t, <-done, want)
		})
	}
}

func TestAPartitionThatCannotWriteAbortsTheRest(t *testing.T) {
	withRig(t, three, partlog.TopicConfig{Replicas: 1}, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		away := clustertest.StatusOf(t, clustertest.PartitionOf(t, r.topic("u"), 0)).Leader
		require.NotEqual(t, away, r.Leader())
		r.Crash(away)
		r.refuse(both("a=2"), partlog.ErrNotEnoughReplicas) // before its first batch: the key cannot be guarded
		r.refuse(writing(to("t", "a=2"), partlog.Write{Topic: "u", Records: clustertest.WithValues("2")}), partlog.ErrNotEnoughReplicas)
		require.Equal(t, "1", r.Lookup("a"))
		r.Restart(away)
		r.commit(both("a=3"))
		require.Equal(t, "0:a=1 4:a=3", r.read("t"))
		require.Equal(t, "0:a=1 2:a=3", r.read("u"))
	})
}

func TestATransactionThatItsCallerLeavesIsEnded(t *testing.T) {
	withRig(t, three, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		resume := r.Stall(r.Follower())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := r.Transact(ctx, both("a=2"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, partlog.ErrUnknownOutcome)
		resume()
		r.Set("b=1")
		require.Regexp(t, `^0:a=1 \d:b=1$`, r.read("t"))
		require.Equal(t, "0:a=1", r.read("u"))
	})
}

func TestTransactRidesThroughAFailover(t *testing.T) {
	for name, tx := range map[string]partlog.Tx{"one partition": writing(to("t", "a=2")), "two": both("a=2")} {
		t.Run(name, func(t *testing.T) {
			withRig(t, three, plain, func(t *testing.T, r rig) {
				r.commit(both("a=1"))
				resume := r.Stall(r.Follower())
				done := r.start(expecting(tx, r.current("t", "a")))
				require.Empty(t, done)
				leader := r.Leader()
				crashed := inBackground(func() bool { r.Crash(leader); return true })
				resume()
				<-crashed
				require.NoError(t, <-done)
				require.Regexp(t, `^0:a=1 \d:a=2$`, r.read("t"))
			})
		})
	}
}

func TestAFullBudgetRefusesATransactionBeforeItsFirstBatch(t *testing.T) {
	withRig(t, partlog.Options{MaxDiskBytes: clustertest.SmallBudget}, plain, func(t *testing.T, r rig) {
		var err error
		var committed int64
		for ; err == nil; committed++ {
			_, err = r.Transact(t.Context(), both("a="+clustertest.Kibibyte))
		}
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		require.Greater(t, committed, int64(300))
		r.RequireOffsets(0, 2*(committed-1))
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
	})
}

func TestAnAbortFindsRoomOnAFullDisk(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.client("c").write("t", "a=1")
		r.Set("b=1")
		r.FillDisk(0)
		for _, size := range []int{1 << 10, 1} {
			for err := error(nil); err == nil; {
				_, err = r.Topic.Produce(t.Context(), partlog.Record{Value: make([]byte, size)})
			}
		}
		require.True(t, strings.HasPrefix(r.read("t"), "1:b=1"))
	})
}

func TestAnIdleClusterDoesNothingAfterTransactions(t *testing.T) {
	withRig(t, three, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		r.client("c").write("t", "a=2").end(commit)
		r.Idle(clustertest.AWeek)
		calls := r.CountCalls()
		r.Idle(clustertest.AWeek)
		require.Zero(t, calls.Load())
	})
}

func TestAGroupsCommitPassesTheMarkersThatFollowIt(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		lag := func(group string) int64 {
			offsets, err := r.GroupOffsets(t.Context(), group)
			require.NoError(t, err)
			return offsets[0].End - offsets[0].Committed
		}
		r.commit(both("a=1"))
		r.client("c").write("t", "b=1").end(abort)

		consumer, err := r.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "poll", Topics: []string{"t"}})
		require.NoError(t, err)
		records, err := consumer.Poll(t.Context(), 1)
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.NoError(t, consumer.Commit(t.Context()))
		require.Zero(t, lag("poll"))

		consumer, err = r.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "through", Topics: []string{"t"}})
		require.NoError(t, err)
		require.NoError(t, consumer.CommitThrough(t.Context(), clustertest.Must(consumer.Poll(t.Context(), 1))...))
		require.Zero(t, lag("through"))

		ctx, stop := context.WithCancel(t.Context())
		var handled atomic.Int64
		done := inBackground(func() error {
			return r.Consume(ctx, partlog.GroupConfig{Name: "handle", Topics: []string{"t"}}, func(context.Context, partlog.Record) error {
				handled.Add(1)
				return nil
			})
		})
		r.Idle(time.Minute)
		r.client("c").write("t", "c=1").end(abort)
		r.Idle(time.Minute)
		require.Zero(t, lag("handle"))
		require.EqualValues(t, 1, handled.Load())
		stop()
		require.NoError(t, <-done)
	})
}
