package runner_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

var retryHourly = partlog.GroupConfig{Workers: 4, Backoff: hourly}

// leaveUnfinished has the group finish everything but some offsets, and stop.
func leaveUnfinished(r *clustertest.GroupRig, offsets ...int64) {
	require.NoError(r.T, r.StartConsume(partlog.GroupConfig{}, notBefore(time.Hour, offsets...))())
}

// handleAll returns what a new member is given.
func handleAll(r *clustertest.GroupRig) []string {
	var handled clustertest.HandledRecords
	require.NoError(r.T, r.StartConsume(partlog.GroupConfig{}, handled.Handle)())
	return handled.Runs()
}

func TestFinishedRecordsAreNotRepeated(t *testing.T) {
	for name, end := range map[string]func(*clustertest.GroupRig, func() error){
		"a clean stop": func(r *clustertest.GroupRig, stop func() error) {
			require.NoError(r.T, stop())
			r.Cluster = r.PowerCut()
		},
		"a crash after a second": func(r *clustertest.GroupRig, stop func() error) {
			time.Sleep(time.Second)
			r.Cluster = r.PowerCut()
			require.ErrorIs(r.T, stop(), partlog.ErrClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
				putDistinct(r, 25_005, 1)
				end(r, r.StartConsume(retryHourly, failBelow(5)))
				require.Equal(t, []int{0}, r.Commits())
				require.EqualValues(t, 25_005, r.Stats().GroupLag["g"])
				require.Equal(t, partlog.GroupStats{Unfinished: 5}, groupStats(r))

				putDistinct(r, 2, 1)
				require.Equal(t, []string{"jobs/0:0-4", "jobs/0:25005-25006"}, handleAll(r))
				require.Equal(t, []int{25_007}, r.Commits())
			})
		})
	}
}

func TestRecordsThatOvertakeASlowHandlerAreStoredWithinASecond(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		stop := r.StartConsume(retryHourly, func(ctx context.Context, job partlog.Record) error {
			if job.Offset == 0 {
				time.Sleep(300 * time.Millisecond)
			} else if string(job.Key) == "slow" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		put(r, 0, "a b")
		time.Sleep(100 * time.Millisecond)
		put(r, 0, "slow slow c d")
		time.Sleep(time.Second)
		r.Cluster = r.PowerCut()
		require.ErrorIs(t, stop(), partlog.ErrClosed)
		require.Equal(t, []string{"jobs/0:2-3"}, handleAll(r))
	})
}

func TestPartitionMovesAtOnceAndRepeatsNothingFinished(t *testing.T) {
	clustertest.WithGroupRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2}, func(t *testing.T, r *clustertest.GroupRig) {
		put(r, 1, "a b a c")
		stop := r.StartConsume(retryHourly, failBelow(1))
		require.Equal(t, []string{"jobs/1:0-0", "jobs/1:2-2"}, handleAll(r))
		require.Equal(t, []int{0, 4}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestPollGivesNoFinishedRecord(t *testing.T) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, 50_000, 20)
		leaveUnfinished(r, 3, 4, 9, 30_000)
		putDistinct(r, 2, 1)
		x, read := r.Join(), r.Stats().RecordsOut
		require.Equal(t, []string{"jobs/0:3-4"}, clustertest.OffsetRuns(r.Poll(x, 2)))
		require.NoError(t, errors.Join(x.Commit(t.Context()), x.Close()))
		require.EqualValues(t, 4, groupStats(r).Unfinished)

		r.Cluster = r.PowerCut()
		x = r.Join()
		require.Equal(t, []string{"jobs/0:9-9", "jobs/0:30000-30000", "jobs/0:50000-50001"}, clustertest.OffsetRuns(r.Poll(x, 100)))
		require.NoError(t, x.Commit(t.Context()))
		require.Equal(t, []int{50_002}, r.Commits())
		require.Less(t, r.Stats().RecordsOut, min(read, 10_000), "long runs are not even read")
	})
}

func TestWhatIsFinishedIsForgottenWithTheCommit(t *testing.T) {
	for name, forget := range map[string]func(*clustertest.GroupRig) error{
		"SeekGroup": func(r *clustertest.GroupRig) error {
			return r.SeekGroup(r.T.Context(), "g", "jobs", partlog.Earliest())
		},
		"DeleteGroup": func(r *clustertest.GroupRig) error { return r.DeleteGroup(r.T.Context(), "g") },
		"a recreated topic": func(r *clustertest.GroupRig) error {
			err := r.DeleteTopic(r.T.Context(), "jobs")
			r.AddTopic("jobs", partlog.TopicConfig{})
			putDistinct(r, 100, 1)
			return err
		},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, restart), func(t *testing.T) {
				withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
					putDistinct(r, 100, 1)
					leaveUnfinished(r, 0, 50)
					require.NoError(t, forget(r))
					if restart {
						r.Cluster = r.PowerCut()
					}
					var handled clustertest.HandledRecords
					wait := notBefore(time.Hour, 70)
					require.NoError(t, r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, job partlog.Record) error {
						return errors.Join(handled.Handle(ctx, job), wait(ctx, job))
					})())
					require.Equal(t, []string{"jobs/0:0-99"}, handled.Runs())
					r.Cluster = r.PowerCut()
					require.Equal(t, []string{"jobs/0:70-70"}, handleAll(r), "no old page is left to spoil the new ones")
				})
			})
		}
	}
}

// withLazyTail has ten synced records, and ten that a crash loses.
func withLazyTail(t *testing.T, test func(*testing.T, *clustertest.GroupRig)) {
	withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, 10, 1)
		require.NoError(t, r.AlterTopic(t.Context(), "jobs", func(c *partlog.TopicConfig) { c.Sync = partlog.SyncNever() }))
		synctest.Wait()
		putDistinct(r, 10, 1)
		test(t, r)
	})
}

func TestLostTailForgetsOnlyWhatLayInIt(t *testing.T) {
	for name, read := range map[string]func(*clustertest.GroupRig) []string{
		"Consume": handleAll,
		"Poll":    func(r *clustertest.GroupRig) []string { return clustertest.OffsetRuns(r.Poll(r.Join(), 100)) },
		"Poll, then Consume": func(r *clustertest.GroupRig) []string {
			x := r.Join()
			polled := r.Poll(x, 100)
			require.NoError(r.T, errors.Join(x.CommitThrough(r.T.Context(), polled[3]), x.Close()))
			require.Equal(r.T, []string{"jobs/0:13-39"}, handleAll(r))
			return clustertest.OffsetRuns(polled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withLazyTail(t, func(t *testing.T, r *clustertest.GroupRig) {
				leaveUnfinished(r, 2, 15)
				r.Cluster = r.PowerCut()
				putDistinct(r, 30, 1)
				require.Equal(t, []string{"jobs/0:2-2", "jobs/0:10-39"}, read(r))
			})
		})
	}
}

func TestRunningMemberKeepsOnlyTheWaitsBeforeALostTail(t *testing.T) {
	withLazyTail(t, func(t *testing.T, r *clustertest.GroupRig) {
		d, wait := newDiary(), notBefore(time.Hour, 2, 11)
		stop := r.StartConsume(partlog.GroupConfig{}, d.of(func(ctx context.Context, job partlog.Record) error {
			if string(job.Key) == "new" {
				return nil
			}
			return wait(ctx, job)
		}))
		require.Len(t, d.take(), 20)
		r.Crash(0)
		r.Restart(0)
		put(r, 0, "new new")
		time.Sleep(2 * time.Hour)
		require.Equal(t, []string{"10#1@0s", "11#1@0s", "2#1@1h0m0s"}, d.take())
		require.Equal(t, []int{12}, r.Commits())
		require.NoError(t, stop())
	})
}

func TestUntilConsumedByKeepsAllFromTheOldestUnfinishedRecord(t *testing.T) {
	cfg := partlog.TopicConfig{SegmentBytes: 4 << 10, UntilConsumedBy: []string{"g"}}
	clustertest.WithGroupRig(t, partlog.Options{}, cfg, func(t *testing.T, r *clustertest.GroupRig) {
		for range 10 {
			putDistinct(r, 10, 1<<10)
		}
		leaveUnfinished(r, 35)
		require.NoError(t, r.Maintain(t.Context()))
		require.EqualValues(t, 35, clustertest.Must(r.GroupOffsets(t.Context(), "g"))[0].First)
		require.Equal(t, []string{"jobs/0:35-35"}, handleAll(r))
	})
}

func TestWhatIsStoredForAChangeDoesNotGrowWithTheNumberThatWait(t *testing.T) {
	for _, durable := range []bool{false, true} {
		cost := func(waiting int) (bytes int64) {
			withJobs(t, func(t *testing.T, r *clustertest.GroupRig) {
				putDistinct(r, waiting, 1)
				stop := r.StartConsume(partlog.GroupConfig{DurableRetries: durable}, func(_ context.Context, job partlog.Record) error {
					if job.Offset < int64(waiting) || job.Offset%2 == 0 {
						return partlog.Later(time.Now().Add(time.Hour))
					}
					return nil
				})
				commitBytes := func() int64 { time.Sleep(time.Second); s := r.Stats(); return s.Bytes - s.Topics["jobs"].Bytes }
				bytes = -commitBytes()
				putDistinct(r, 2, 1)
				bytes += commitBytes()
				require.NoError(t, stop())
			})
			return bytes
		}
		few := cost(64)
		require.Positive(t, few)
		require.InDelta(t, few, cost(6400), float64(few), "durable: %t", durable)
	}
}

func TestFolderStaysFormat1UntilSomethingPastACommitIsStored(t *testing.T) {
	disk := vfs.NewMem()
	clustertest.WithGroupRig(t, partlog.Options{FS: disk}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		format := func() string { return string(clustertest.Must(vfs.ReadFile(disk, clustertest.MemDir+"/format", 100))) }
		putDistinct(r, 1000, 1)
		stop := r.StartConsume(partlog.GroupConfig{Workers: 8}, func(ctx context.Context, job partlog.Record) error {
			if job.Offset%100 == 0 && partlog.Attempt(ctx) == 1 {
				return clustertest.ErrPoison
			}
			time.Sleep(time.Duration(job.Offset%50) * time.Millisecond)
			return nil
		})
		time.Sleep(time.Minute)
		require.NoError(t, stop())

		putDistinct(r, 10, 1)
		stop = r.StartConsume(partlog.GroupConfig{}, failBelow(1001))
		time.Sleep(time.Minute)
		require.NoError(t, stop())
		require.Equal(t, []int{1000}, r.Commits())
		r.Cluster = r.PowerCut()
		require.NoError(t, r.Close())
		require.Equal(t, "partlog 1\n", format())

		r.Cluster = r.PowerCut()
		leaveUnfinished(r, 1000)
		require.NoError(t, r.Close())
		require.Equal(t, "partlog 2\n", format())
	})
}
