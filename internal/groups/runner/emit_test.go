package runner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func valuesIn(r *clustertest.GroupRig, topic string) (values []string) {
	synctest.Wait()
	for record, err := range clustertest.Must(r.Topic(topic)).Read(r.T.Context(), partlog.Earliest()) {
		require.NoError(r.T, err)
		values = append(values, string(record.Value))
	}
	return values
}

func emitAttempt(ctx context.Context, job partlog.Record) error {
	value := fmt.Append(nil, job.Offset, "#", partlog.Attempt(ctx))
	defer clear(value)
	return partlog.Emit(ctx, "out", partlog.Record{Key: job.Key, Value: value})
}

func TestOnlyTheAttemptThatFinishesARecordEmits(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		put(r, 0, "fails panics later dead fails stuck")
		wait := notBefore(time.Minute, 2)
		stop := r.StartConsume(partlog.GroupConfig{Workers: 4, DeadLetter: "dead"}, func(ctx context.Context, job partlog.Record) error {
			assert.NoError(t, emitAttempt(ctx, job))
			switch first := partlog.Attempt(ctx) == 1; {
			case job.Offset == 0 && first:
				return clustertest.ErrPoison
			case job.Offset == 1 && first:
				panic("once")
			case job.Offset == 3:
				return partlog.Permanent(clustertest.ErrPoison)
			case job.Offset == 5:
				<-ctx.Done()
			}
			return wait(ctx, job)
		})
		time.Sleep(time.Hour)
		require.NoError(t, stop())
		out := valuesIn(r, "out")
		require.ElementsMatch(t, []string{"0#2", "1#2", "2#1", "4#1"}, out)
		require.Less(t, slices.Index(out, "0#2"), slices.Index(out, "4#1"))
		require.Len(t, valuesIn(r, "dead"), 1)
		require.EqualValues(t, 1, groupStats(r).DeadLetters)
	})
}

func TestOutputsAndDurableLettersComeOnceWhereverThePowerFails(t *testing.T) {
	for _, emits := range []bool{true, false} {
		for cut, more := int64(1), true; more; cut += 1 + cut%3 {
			disk := vfs.NewMem()
			clustertest.WithGroupRig(t, partlog.Options{FS: disk}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
				r.AddTopic("out", partlog.TopicConfig{})
				r.AddTopic("dead", partlog.TopicConfig{})
				require.NoError(t, r.SeekGroup(t.Context(), "g", "jobs", partlog.Earliest()))
				put(r, 0, "a b c")
				g, wait := partlog.GroupConfig{Workers: 2, DeadLetter: "dead", DurableRetries: !emits}, notBefore(time.Hour, 0)
				h := func(ctx context.Context, job partlog.Record) error {
					if emits {
						assert.NoError(t, emitAttempt(ctx, job))
					}
					if job.Offset == 2 {
						return partlog.Permanent(clustertest.ErrPoison)
					}
					return wait(ctx, job)
				}
				var calls atomic.Int64
				disk.Intercept(func(vfs.Call) error {
					if calls.Add(1) == cut {
						disk.PowerCut(clustertest.MemDir, nil)
					}
					return nil
				})
				stop := r.StartConsume(g, h)
				disk.Intercept(nil)
				more = calls.Load() >= cut
				r.Cluster = r.PowerCut()
				require.Error(t, stop())

				stop = r.StartConsume(g, h)
				time.Sleep(2 * time.Hour)
				require.NoError(t, stop())
				require.Len(t, valuesIn(r, "dead"), 1, "call %d", cut)
				if emits {
					require.Equal(t, []string{"1#1", "0#1"}, valuesIn(r, "out"), "call %d", cut)
				}
			})
		}
	}
}

func TestOutputsOfOneKeyKeepTheirOrderThroughFailedStores(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{Brokers: 2}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{MinISR: 2})
		put(r, 0, "a a a a a a a a")
		r.Crash(1)
		stop := r.StartConsume(partlog.GroupConfig{Workers: 4}, func(ctx context.Context, job partlog.Record) error {
			time.Sleep(time.Second)
			return emitAttempt(ctx, job)
		})
		time.Sleep(5 * time.Minute)
		require.Equal(t, []int{0}, r.Commits())
		r.Restart(1)
		time.Sleep(5 * time.Minute)
		require.Equal(t, strings.Fields("0#1 1#1 2#1 3#1 4#1 5#1 6#1 7#1"), valuesIn(r, "out"))
		require.NoError(t, stop())
	})
}

func TestRecordsAreSyncedBeforeTheirOutputs(t *testing.T) {
	for name, pass := range map[string]func(*clustertest.GroupRig) error{
		"Emit": func(r *clustertest.GroupRig) error { return r.StartConsume(partlog.GroupConfig{}, emitAttempt)() },
		"CommitWith": func(r *clustertest.GroupRig) error {
			x := r.Join()
			r.Poll(x, 20)
			return errorOf(x.CommitWith(r.T.Context(), writeOut("x")))
		},
	} {
		withLazyTail(t, func(t *testing.T, r *clustertest.GroupRig) {
			r.AddTopic("out", partlog.TopicConfig{})
			require.NoError(t, pass(r))
			r.Cluster = r.PowerCut()
			require.Len(t, valuesIn(r, "jobs"), 20, name)
		})
	}
}

func TestEmitRefusesWhatItCouldNotStore(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{MaxBatchBytes: 4 << 10})
		r.Fill(0, 20)
		half := partlog.Record{Value: bytes.Repeat([]byte("x"), 2<<10)}
		require.ErrorIs(t, partlog.Emit(t.Context(), "out", half), partlog.ErrInvalid)
		var last context.Context
		stop := r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, _ partlog.Record) error {
			if last != nil {
				assert.ErrorIs(t, partlog.Emit(last, "out", half), partlog.ErrInvalid)
			}
			last = ctx //nolint:fatcontext // it is kept to be misused
			assert.ErrorIs(t, partlog.Emit(ctx, "missing", half), partlog.ErrNotFound)
			assert.ErrorIs(t, partlog.Emit(ctx, "out", half, partlog.Record{Time: time.Unix(-5, 0)}), partlog.ErrInvalid)
			assert.NoError(t, partlog.Emit(ctx, "out", half))
			assert.ErrorIs(t, partlog.Emit(ctx, "out", half), partlog.ErrTooLarge)
			return nil
		})
		require.Len(t, valuesIn(r, "out"), 20, "attempts that finish together never fail for their sum")
		require.NoError(t, stop())
	})
}

func TestDeletedOutputTopicLeavesItsRecordsUnfinished(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 1)
		err := r.Consume(t.Context(), clustertest.OnJobs, func(ctx context.Context, job partlog.Record) error {
			return errors.Join(emitAttempt(ctx, job), r.DeleteTopic(ctx, "out"))
		})
		require.ErrorIs(t, err, partlog.ErrNotFound)
		require.Equal(t, []int{0}, r.Commits())
	})
}

func TestOutputTopicDeletedDuringTheStoreEndsConsume(t *testing.T) {
	disk := vfs.NewMem()
	clustertest.WithGroupRig(t, partlog.Options{FS: disk}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		stop := r.StartConsume(partlog.GroupConfig{}, emitAttempt)
		r.Fill(0, 1)
		synctest.Wait()
		mend := clustertest.Spoil(disk, clustertest.ReplicaDir(0, "out-0"), clustertest.Only(func(_ vfs.Call, over <-chan struct{}) error {
			<-over
			return nil
		}, vfs.OpWrite))
		r.Fill(0, 1)
		synctest.Wait()
		deleted := make(chan error, 1)
		go func() { deleted <- r.DeleteTopic(t.Context(), "out") }()
		synctest.Wait()
		mend()
		require.NoError(t, <-deleted)
		time.Sleep(time.Hour)
		require.ErrorIs(t, stop(), partlog.ErrNotFound)
		require.Equal(t, []int{1}, r.Commits())
	})
}

func TestEmitIsRefusedAsSoonAsTheHandlerHasFailed(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 1)
		var failed context.Context
		g := partlog.GroupConfig{Backoff: func(int, error) time.Duration {
			assert.ErrorIs(t, partlog.Emit(failed, "out", partlog.Record{}), partlog.ErrInvalid)
			return time.Hour
		}}
		require.NoError(t, r.StartConsume(g, func(ctx context.Context, _ partlog.Record) error {
			failed = ctx //nolint:fatcontext // it is kept to be misused
			return clustertest.ErrPoison
		})())
	})
}

func TestOutputsKeepEveryField(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 2)
		now, long := time.UnixMilli(time.Now().UnixMilli()), time.UnixMilli(0)
		outputs := func() []partlog.Record {
			return []partlog.Record{
				{Time: now}, {Key: []byte{}, Value: []byte{}, Time: long}, {Key: []byte("k"), Value: []byte("v"), Time: now},
				{Value: bytes.Repeat([]byte("large"), 5000), Time: long}, {Key: []byte("last"), Time: now},
				{Headers: []partlog.Header{{Key: "h", Value: []byte("x")}}, Time: now},
			}
		}
		require.NoError(t, r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, _ partlog.Record) error {
			records := outputs()
			records[0].Time, records[5].Time = time.Time{}, time.Time{}
			err := errors.Join(partlog.Emit(ctx, "out", records[:3]...), partlog.Emit(ctx, "out", records[3:]...))
			for _, scratch := range [][]byte{records[2].Key, records[2].Value, records[3].Value, records[5].Headers[0].Value} {
				clear(scratch)
			}
			return err
		})())
		var read []partlog.Record
		for record, err := range clustertest.Must(r.Topic("out")).Read(t.Context(), partlog.Earliest()) {
			require.NoError(t, err)
			record.Location, record.Time = partlog.Location{}, time.UnixMilli(record.Time.UnixMilli())
			read = append(read, record)
		}
		require.Equal(t, append(outputs(), outputs()...), read)
	})
}

func TestOutputsOfALostTailAreDroppedAndHoldNothingUp(t *testing.T) {
	for name, c := range map[string]struct{ records, outputBytes int }{"a few": {10, 1}, "enough to pause the partition": {10_000, 1 << 20}} {
		t.Run(name, func(t *testing.T) {
			withLazyTail(t, func(t *testing.T, r *clustertest.GroupRig) {
				r.AddTopic("out", partlog.TopicConfig{MaxBatchBytes: 2 << 20})
				putDistinct(r, c.records, 1)
				crashed := make(chan struct{})
				stop := r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, job partlog.Record) error {
					if job.Offset < 10 {
						return nil
					} else if string(job.Key) == "new" {
						return emitAttempt(ctx, job)
					}
					if <-crashed; job.Offset == 10 { // the record that takes its place must not inherit this wait
						return partlog.Later(time.Now().Add(time.Hour))
					}
					return partlog.Emit(ctx, "out", partlog.Record{Value: make([]byte, c.outputBytes)})
				})
				r.Crash(0)
				r.Restart(0)
				close(crashed)
				synctest.Wait()
				put(r, 0, "new new")
				time.Sleep(time.Second)
				require.Equal(t, []string{"10#1", "11#1"}, valuesIn(r, "out"))
				require.NoError(t, stop())
			})
		})
	}
}

func TestLostAcknowledgementRepeatsNoOutput(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 1)
		r.LoseNextAck("out")
		stop := r.StartConsume(partlog.GroupConfig{}, emitAttempt)
		time.Sleep(time.Hour)
		require.NoError(t, stop())
		require.Equal(t, []string{"0#1"}, valuesIn(r, "out"))
	})
}

func writeOut(value string) partlog.Tx {
	return partlog.Tx{Then: []partlog.Write{{Topic: "out", Records: []partlog.Record{{Key: []byte("k"), Value: []byte(value)}}}}}
}

func TestCommitWithStoresBothOrNeither(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		ctx := t.Context()
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 9)
		x := r.JoinWith(partlog.ConsumerConfig{MaxPollTime: time.Minute})
		require.NoError(t, errorOf(x.CommitWith(ctx, writeOut("alone"))))
		r.Poll(x, 3)
		conflicting := writeOut("conflict")
		conflicting.If = []partlog.Expect{{Topic: "out", Key: []byte("k")}}
		at, err := x.CommitWith(ctx, conflicting)
		require.ErrorIs(t, err, partlog.ErrConflict)
		require.EqualValues(t, -1, at[0].Offset)
		require.Equal(t, []int{0}, r.Commits())
		at, err = x.CommitWith(ctx, writeOut("first"))
		require.NoError(t, err)
		require.EqualValues(t, 1, at[0].Offset)
		require.Equal(t, []int{3}, r.Commits())

		r.Poll(x, 3)
		time.Sleep(time.Hour)
		require.ErrorIs(t, errorOf(x.CommitWith(ctx, writeOut("dead"))), partlog.ErrFenced)
		require.Equal(t, []string{"jobs/0:3-5"}, clustertest.OffsetRuns(r.Poll(x, 3)))
		r.LoseNextAck("out")
		require.ErrorIs(t, errorOf(x.CommitWith(ctx, writeOut("second"))), partlog.ErrUnknownOutcome)

		r.Poll(x, 3)
		time.Sleep(time.Hour)
		r.Poll(x, 3)
		require.ErrorIs(t, errorOf(x.CommitWith(ctx, writeOut("polled twice"))), partlog.ErrFenced)
		r.Cluster = r.PowerCut()
		require.Equal(t, []string{"alone", "first", "second"}, valuesIn(r, "out"))
		require.Equal(t, []int{6}, r.Commits())
	})
}

func TestFailingTransactionTakesNoOtherMembersCommitWithIt(t *testing.T) {
	disk := vfs.NewMem()
	clustertest.WithGroupRig(t, partlog.Options{FS: disk}, partlog.TopicConfig{Partitions: 3}, func(t *testing.T, r *clustertest.GroupRig) {
		members := []*partlog.Consumer{r.Join(), r.Join(), r.Join()}
		for _, x := range members {
			r.Poll(x, 1) // it gives up what the others are to have
		}
		for n := range members {
			r.Fill(n, 1)
		}
		for _, x := range members {
			require.Len(t, r.Poll(x, 1), 1)
		}
		slowSyncs(disk)
		var calls sync.WaitGroup
		calls.Go(func() { assert.NoError(t, members[0].Commit(t.Context())) })
		synctest.Wait()
		calls.Go(func() {
			assert.ErrorIs(t, errorOf(members[1].CommitWith(t.Context(), writeOut("its topic is missing"))), partlog.ErrNotFound)
		})
		synctest.Wait()
		assert.NoError(t, members[2].Commit(t.Context()))
		calls.Wait()
		require.ElementsMatch(t, []int{1, 0, 1}, r.Commits())
	})
}

func slowSyncs(disk *vfs.Mem) {
	disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync {
			time.Sleep(500 * time.Millisecond)
		}
		return nil
	})
}

func errorOf(_ []partlog.Location, err error) error { return err }

func TestApplicationsStoreTakesPartInNoTransaction(t *testing.T) {
	clustertest.WithGroupRig(t, new(clustertest.MapOffsets).Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 1)
		require.ErrorIs(t, r.StartConsume(partlog.GroupConfig{MaxAttempts: 1}, emitAttempt)(), errors.ErrUnsupported)
		require.ErrorIs(t, errorOf(r.Join().CommitWith(t.Context(), writeOut("x"))), errors.ErrUnsupported)
	})
}
