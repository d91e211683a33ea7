package runner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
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

func errorOf(_ []partlog.Location, err error) error { return err }

func TestApplicationsStoreTakesPartInNoTransaction(t *testing.T) {
	clustertest.WithGroupRig(t, new(clustertest.MapOffsets).Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		r.Fill(0, 1)
		require.ErrorIs(t, r.StartConsume(partlog.GroupConfig{MaxAttempts: 1}, emitAttempt)(), errors.ErrUnsupported)
		require.ErrorIs(t, errorOf(r.Join().CommitWith(t.Context(), writeOut("x"))), errors.ErrUnsupported)
	})
}
