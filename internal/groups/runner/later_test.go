package runner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

// withEitherStore runs a test with the cluster's own offset store, and with an application's.
func withEitherStore(t *testing.T, jobs partlog.TopicConfig, test func(*testing.T, *clustertest.GroupRig)) {
	for name, o := range map[string]partlog.Options{"own store": {}, "application's store": new(clustertest.MapOffsets).Options(t)} {
		t.Run(name, func(t *testing.T) { clustertest.WithGroupRig(t, o, jobs, test) })
	}
}

func TestLaterHoldsUpOnlyItsKey(t *testing.T) {
	for _, workers := range []int{1, 4} {
		withEitherStore(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
			put(r, 0, "a - a b -")
			d := newDiary()
			stop := r.StartConsume(partlog.GroupConfig{Workers: workers, MaxAttempts: 1}, d.of(notBefore(time.Hour, 0, 1)))
			put(r, 0, "a b")
			require.ElementsMatch(t, []string{"0#1@0s", "1#1@0s", "3#1@0s", "4#1@0s", "6#1@0s"}, d.take())
			require.Equal(t, partlog.GroupStats{Members: 1, Unfinished: 4, Waiting: 2, Oldest: d.began}, groupStats(r))

			time.Sleep(2 * time.Hour)
			tries := d.take()
			require.ElementsMatch(t, []string{"0#1@1h0m0s", "1#1@1h0m0s", "2#1@1h0m0s", "5#1@1h0m0s"}, tries)
			require.Equal(t, []int{7}, r.Commits())
			require.Equal(t, partlog.GroupStats{Members: 1}, groupStats(r))
			require.NoError(t, stop())
		})
	}
}

func TestLaterIsNoFailureUnlessPermanentOrThrown(t *testing.T) {
	var logged bytes.Buffer
	o := partlog.Options{Logger: slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	clustertest.WithGroupRig(t, o, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a")
		d, calls := newDiary(), 0
		stop := r.StartConsume(partlog.GroupConfig{Backoff: hourly, DeadLetter: "dead"}, d.of(func(context.Context, partlog.Record) error {
			soon := partlog.Later(time.Now().Add(time.Minute))
			switch calls++; calls {
			case 1:
				return fmt.Errorf("busy: %w", soon)
			case 2:
				return partlog.Later(time.Time{})
			case 3:
				assert.Empty(t, logged.String())
				panic(soon)
			case 4:
				return soon
			}
			return errors.Join(soon, partlog.Permanent(clustertest.ErrPoison))
		}))
		time.Sleep(5 * time.Hour)
		require.Equal(t, []string{"0#1@0s", "0#1@1m0s", "0#1@1m0s", "0#2@1h1m0s", "0#2@1h2m0s"}, d.take())
		require.Equal(t, partlog.GroupStats{Members: 1, Retries: 1, DeadLetters: 1}, groupStats(r))
		require.NoError(t, stop())
		require.Equal(t, partlog.GroupStats{Retries: 1, DeadLetters: 1}, groupStats(r))
	})
}

func TestRecordsThatKeepAskingForNowStarveNoOther(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, 200, 1)
		var finished atomic.Int64
		seen := map[int64]bool{}
		stop := r.StartConsume(partlog.GroupConfig{}, func(_ context.Context, job partlog.Record) error {
			first := !seen[job.Offset]
			if seen[job.Offset] = true; first || job.Offset < 5 && finished.Load() < 195 {
				return partlog.Later(time.Now())
			}
			finished.Add(1)
			return nil
		})
		require.Equal(t, []int{200}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestWithOneWorkerARetryHoldsUpEvenWhatIsDue(t *testing.T) {
	withEitherStore(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a b c")
		d, wait := newDiary(), notBefore(time.Minute, 0)
		stop := r.StartConsume(partlog.GroupConfig{Backoff: hourly}, d.of(func(ctx context.Context, job partlog.Record) error {
			if job.Offset == 1 && partlog.Attempt(ctx) == 1 {
				return clustertest.ErrPoison
			}
			return wait(ctx, job)
		}))
		time.Sleep(2 * time.Hour)
		tries := d.take()
		require.Equal(t, []string{"0#1@0s", "1#1@0s", "1#2@1h0m0s"}, tries[:3])
		require.ElementsMatch(t, []string{"0#1@1h0m0s", "2#1@1h0m0s"}, tries[3:])
		require.NoError(t, stop())
	})
}

func TestOutagePausesAPartitionUntilItEnds(t *testing.T) {
	for name, fill := range map[string]func(*clustertest.GroupRig){
		"waiting":    func(r *clustertest.GroupRig) { putDistinct(r, 25_000, 1) },
		"behind one": func(r *clustertest.GroupRig) { r.Fill(0, 24_999); put(r, 0, "last") },
	} {
		t.Run(name, func(t *testing.T) {
			withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
				fill(r)
				var highest atomic.Int64
				mended := time.Now().Add(90 * time.Minute)
				stop := r.StartConsume(retryHourly, func(_ context.Context, job partlog.Record) error {
					if time.Now().Before(mended) {
						highest.Store(max(highest.Load(), job.Offset))
						return clustertest.ErrPoison
					}
					return nil
				})
				time.Sleep(80 * time.Minute)
				require.Less(t, highest.Load(), int64(10_004))
				if name == "waiting" {
					require.InDelta(t, 10_002, groupStats(r).Waiting, 2)
				}
				time.Sleep(time.Hour)
				require.Equal(t, []int{25_000}, r.Commits())
				require.NoError(t, stop())
			})
		})
	}
}

func TestPartitionPausesOnceAMillionWaitForLaterOrBehindOne(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		batch := make([]partlog.Record, 333_333)
		for i := range batch {
			batch[i].Key = []byte{}
		}
		for range 3 {
			_, err := r.Produce(t.Context(), "jobs", batch...)
			require.NoError(t, err)
		}
		put(r, 0, "a b c")
		d := newDiary()
		stop := r.StartConsume(partlog.GroupConfig{}, d.of(notBefore(time.Hour, 0, 1_000_000)))
		require.Equal(t, []string{"0#1@0s", "999999#1@0s", "1000000#1@0s"}, d.take())
		require.NoError(t, stop())
	})
}

func TestWaitingRecordsTakeAHundredBytesAndNoWork(t *testing.T) {
	const count = 60_000
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Compression: partlog.LZ4}, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, count, 1<<10)
		due := time.Now().Add(7 * 24 * time.Hour)
		var finished atomic.Int64
		wait := func(_ context.Context, job partlog.Record) error {
			if time.Now().Before(due) {
				return partlog.Later(due)
			}
			finished.Add(int64(len(job.Value) >> 10))
			return nil
		}
		g := partlog.GroupConfig{Workers: 2, DurableRetries: true}
		require.NoError(t, r.StartConsume(g, wait)())
		require.Less(t, heapOfConsume(r, g, wait), int64(80*count), "the stored list adds 15 bytes")

		stop := r.StartConsume(g, wait)
		time.Sleep(24 * time.Hour)
		before := r.Stats()
		time.Sleep(5 * 24 * time.Hour)
		require.Equal(t, before, r.Stats())
		time.Sleep(2 * 24 * time.Hour)
		require.EqualValues(t, count, finished.Load())
		require.Less(t, r.Stats().RecordsOut-before.RecordsOut, int64(3*count), "neighbours share their reads")
		require.NoError(t, stop())
	})
}

func TestWaitingRecordsWithNoNeighbourStaySmall(t *testing.T) {
	const count = 5000
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, 32*count, 0)
		wait := func(_ context.Context, job partlog.Record) error {
			if job.Offset%32 == 0 {
				return partlog.Later(time.Now().Add(time.Hour))
			}
			return nil
		}
		g := partlog.GroupConfig{DurableRetries: true}
		require.NoError(t, r.StartConsume(g, wait)())
		held := heapOfConsume(r, g, wait)
		require.Less(t, held, int64(120*count), "the stored list adds 70 bytes")
	})
}

func TestWaitingRecordThatCompactionTakesLetsItsKeyGoOn(t *testing.T) {
	withEitherStore(t, partlog.TopicConfig{Compact: true}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a a b a")
		d := newDiary()
		stop := r.StartConsume(partlog.GroupConfig{}, d.of(notBefore(time.Hour, 0)))
		require.NoError(t, r.Maintain(t.Context()))
		time.Sleep(2 * time.Hour)
		require.Equal(t, []string{"0#1@0s", "2#1@0s", "3#1@1h0m0s"}, d.take())
		require.Equal(t, []int{4}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestWaitingRecordThatRetentionTakesIsAGap(t *testing.T) {
	withEitherStore(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "x a b x b")
		d := newDiary()
		first, second := notBefore(time.Hour, 1), notBefore(9*time.Hour, 2)
		wait := d.of(func(ctx context.Context, job partlog.Record) error {
			return errors.Join(first(ctx, job), second(ctx, job))
		})
		var gaps []partlog.Gap
		stop := r.StartConsume(partlog.GroupConfig{OnGap: func(g partlog.Gap) error { gaps = append(gaps, g); return nil }}, wait)
		require.Len(t, d.take(), 4)
		require.NoError(t, r.Partition(0).DeleteBefore(t.Context(), 4))
		time.Sleep(2 * time.Hour)
		require.Equal(t, []string{"4#1@1h0m0s"}, d.take())
		require.Equal(t, []partlog.Gap{{Topic: "jobs", From: 1, To: 4}}, gaps)
		require.Equal(t, []int{5}, r.Commits())
		require.NoError(t, stop())

		put(r, 0, "a b")
		stop = r.StartConsume(partlog.GroupConfig{}, notBefore(time.Hour, 5))
		require.NoError(t, r.Partition(0).DeleteBefore(t.Context(), 6))
		time.Sleep(2 * time.Hour)
		require.ErrorIs(t, stop(), partlog.ErrOutOfRange)
		require.Equal(t, []int{5}, r.Commits())
	})
}

func TestRecordThatIsDueWithoutALeaderComesOnceThereIsOne(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a")
		d := newDiary()
		stop := r.StartConsume(partlog.GroupConfig{}, d.of(notBefore(time.Minute, 0)))
		r.Crash(0)
		time.Sleep(time.Hour)
		r.Restart(0)
		require.Equal(t, []string{"0#1@0s", "0#1@1h0m0s"}, d.take())
		require.NoError(t, stop())
	})
}

func TestWaitOutlastsAMoveThatIsCalledOff(t *testing.T) {
	withEitherStore(t, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 1, "a slow")
		d, wait := newDiary(), notBefore(time.Hour, 0)
		stop := r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, job partlog.Record) error {
			if job.Offset == 0 {
				return d.of(wait)(ctx, job)
			}
			time.Sleep(time.Second)
			return nil
		})
		guest := r.Join()
		synctest.Wait()
		require.NoError(t, guest.Close())
		time.Sleep(2 * time.Hour)
		require.Equal(t, []string{"0#1@0s", "0#1@1h0m0s"}, d.take())
		require.NoError(t, stop())
	})
}

func TestWaitOutlastsARepeatOfAnEarlierRecordOfItsKey(t *testing.T) {
	clustertest.WithGroupRig(t, new(clustertest.MapOffsets).Options(t), partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 1, "a b b slow")
		d, wait, calls := newDiary(), notBefore(time.Hour, 0, 2), 0
		stop := r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, job partlog.Record) error {
			switch job.Offset {
			case 1: // it is finished, but repeated by the lane that follows the move
				if calls++; calls == 2 {
					return partlog.Later(time.Now().Add(time.Minute))
				}
			case 2:
				return d.of(wait)(ctx, job)
			case 3:
				time.Sleep(time.Second)
			}
			return wait(ctx, job)
		})
		guest := r.Join()
		synctest.Wait()
		require.NoError(t, guest.Close())
		time.Sleep(2 * time.Hour)
		require.Equal(t, []string{"2#1@0s", "2#1@1h0m0s"}, d.take())
		require.Equal(t, 3, calls)
		require.NoError(t, stop())
	})
}

func TestAttemptsAndTimesSurviveOnlyWithDurableRetries(t *testing.T) {
	for durable, want := range map[bool][]string{
		false: {"0#1@30m0s", "1#1@30m0s", "1#2@1h30m0s", "0#1@2h0m0s", "2#1@2h0m0s", "1#3@2h30m0s"},
		true:  {"1#2@1h0m0s", "0#1@2h0m0s", "2#1@2h0m0s", "1#3@2h0m0s"},
	} {
		for _, how := range []string{"crash", "move"} {
			clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
				put(r, 1, "a b a c")
				d, wait := newDiary(), notBefore(2*time.Hour, 0)
				g := partlog.GroupConfig{Workers: 2, Backoff: hourly, MaxAttempts: 3, DeadLetter: "dead", DurableRetries: durable}
				h := d.of(func(ctx context.Context, job partlog.Record) error {
					if job.Offset == 1 {
						return clustertest.ErrPoison
					}
					return wait(ctx, job)
				})
				stopFirst := r.StartConsume(g, h)
				time.Sleep(30 * time.Minute)
				require.Len(t, d.take(), 3)
				if how == "crash" {
					r.Cluster = r.PowerCut()
				}
				stop := r.StartConsume(g, h)
				require.Equal(t, d.began, groupStats(r).Oldest)
				time.Sleep(5 * time.Hour)
				require.ElementsMatch(t, want, d.take(), how)
				require.EqualValues(t, 1, groupStats(r).DeadLetters)
				require.NoError(t, errors.Join(ignoreClosed(stopFirst()), stop()))
			})
		}
	}
}

func TestStoredWaitsAreIgnoredOnceDurableRetriesIsOff(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a")
		require.NoError(t, r.StartConsume(partlog.GroupConfig{DurableRetries: true, Backoff: hourly}, failBelow(1))())
		d := newDiary()
		require.NoError(t, r.StartConsume(partlog.GroupConfig{}, d.of(failBelow(0)))())
		require.Equal(t, []string{"0#1@0s"}, d.take())
	})
}

func TestDurableTimeIsNeverEarlyHoweverFineOrFar(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a b")
		d, g := newDiary(), partlog.GroupConfig{DurableRetries: true}
		times := []time.Time{d.began.Add(time.Microsecond), time.Unix(1<<60, 0)}
		require.NoError(t, r.StartConsume(g, func(_ context.Context, job partlog.Record) error { return partlog.Later(times[job.Offset]) })())
		stop := r.StartConsume(g, d.of(failBelow(0)))
		time.Sleep(20 * 365 * 24 * time.Hour)
		require.Equal(t, []string{"0#1@1ms"}, d.take())
		require.NoError(t, stop())
	})
}

func TestApplicationsStoreKeepsOnlyTheCommitAndTheOldBound(t *testing.T) {
	for _, workers := range []int{1, 4} {
		clustertest.WithGroupRig(t, new(clustertest.MapOffsets).Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
			require.ErrorIs(t, r.StartConsume(partlog.GroupConfig{DurableRetries: true}, failBelow(0))(), errors.ErrUnsupported)
			putDistinct(r, 12_000, 1)
			d := newDiary()
			stop := r.StartConsume(partlog.GroupConfig{Workers: workers}, d.of(notBefore(time.Hour, 0)))
			require.Len(t, d.take(), 10_000)
			require.NoError(t, stop())
			require.Equal(t, []string{"jobs/0:0-11999"}, handleAll(r))
		})
	}
}

func TestStopWithAnApplicationsStoreWorksOffWhatWasOvertaken(t *testing.T) {
	clustertest.WithGroupRig(t, new(clustertest.MapOffsets).Options(t), partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 0, "a a a a a a a a a a a a a a a b")
		wait := notBefore(time.Minute, 0)
		stop := r.StartConsume(partlog.GroupConfig{Workers: 2}, func(ctx context.Context, job partlog.Record) error {
			time.Sleep(time.Second)
			return wait(ctx, job)
		})
		time.Sleep(61 * time.Second)
		require.NoError(t, stop())
		require.Equal(t, []int{16}, r.Commits())
	})
}
