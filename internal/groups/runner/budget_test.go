package runner_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

const diskBudget = 1 << 20

func withBudget(t *testing.T, jobs partlog.TopicConfig, test func(*testing.T, *clustertest.GroupRig)) {
	clustertest.WithGroupRig(t, partlog.Options{MaxDiskBytes: diskBudget}, jobs, test)
}

func fillBudget(r *clustertest.GroupRig) (count int) {
	for ; ; count++ {
		if _, err := r.Produce(r.T.Context(), "jobs", partlog.Record{Value: make([]byte, 1<<10)}); err != nil {
			require.ErrorIs(r.T, err, partlog.ErrDiskFull)
			return count
		}
	}
}

func TestOutputsNeverFailForTheirSumUnderABudget(t *testing.T) {
	for _, workers := range []int{1, 100} {
		withBudget(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
			r.AddTopic("out", partlog.TopicConfig{MaxBytes: 64 << 10})
			putDistinct(r, 200, 1)
			stop := r.StartConsume(partlog.GroupConfig{Workers: workers}, func(ctx context.Context, _ partlog.Record) error {
				time.Sleep(time.Duration(workers - 1)) // so that all workers finish together
				return partlog.Emit(ctx, "out", partlog.Record{Value: make([]byte, 32<<10)})
			})
			time.Sleep(time.Hour)
			require.NoError(t, stop())
			require.Equal(t, []int{200}, r.Commits())
		})
	}
}

func TestFullQueueDrainsThroughItsOutputs(t *testing.T) {
	withBudget(t, partlog.TopicConfig{UntilConsumedBy: []string{"g"}}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		require.NoError(t, r.StartConsume(partlog.GroupConfig{DeadLetter: "out"}, failBelow(0))()) // so that room is kept
		count := fillBudget(r)
		stop := r.StartConsume(partlog.GroupConfig{}, func(ctx context.Context, job partlog.Record) error {
			return partlog.Emit(ctx, "out", partlog.Record{Value: job.Value[:512]})
		})
		time.Sleep(time.Hour)
		require.NoError(t, stop())
		require.Equal(t, []int{count}, r.Commits())
	})
}

func TestPartitionPausesWhileItsWaitingRecordsDoNotFitTheBudget(t *testing.T) {
	for _, key := range [][]byte{nil, {}} {
		withBudget(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
			r.AddTopic("bulk", partlog.TopicConfig{})
			_, err := r.Produce(t.Context(), "bulk", partlog.Record{Value: make([]byte, diskBudget/8)})
			require.NoError(t, err)
			putDistinct(r, 1000, 1)
			batch, count := make([]partlog.Record, 500), 1000
			for i := range batch {
				batch[i].Key = key
			}
			for errorOf(r.Produce(t.Context(), "jobs", batch...)) == nil {
				count += len(batch)
			}
			due := time.Now().Add(24 * time.Hour)
			var finished atomic.Int64
			stop := r.StartConsume(partlog.GroupConfig{Workers: 16, DurableRetries: true}, func(context.Context, partlog.Record) error {
				if time.Now().Before(due) {
					return partlog.Later(due)
				}
				finished.Add(1)
				return nil
			})
			time.Sleep(time.Hour)
			require.Less(t, r.Stats().Bytes, int64(diskBudget))
			few := groupStats(r).Waiting
			require.Greater(t, few, int64(20), "a full budget still has room for some")

			require.NoError(t, r.DeleteTopic(t.Context(), "bulk"))
			time.Sleep(time.Hour)
			require.Greater(t, groupStats(r).Waiting, few, "it goes on once there is room")
			require.Less(t, r.Stats().Bytes, int64(diskBudget))

			time.Sleep(24 * time.Hour)
			require.EqualValues(t, count, finished.Load())
			require.NoError(t, stop())
			require.NoError(t, errorOf(r.Produce(t.Context(), "jobs", partlog.Record{Value: make([]byte, diskBudget/16)})), "the room is given back")
		})
	}
}

func TestListThatIsStoredNeedsNoNewRoomAfterARestart(t *testing.T) {
	withBudget(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		putDistinct(r, 5000, 1)
		g := partlog.GroupConfig{DurableRetries: true}
		wait := func(_ context.Context, job partlog.Record) error {
			if job.Key != nil {
				return partlog.Later(time.Now().Add(time.Hour))
			}
			return nil
		}
		require.NoError(t, r.StartConsume(g, wait)())
		fillBudget(r)
		r.Cluster = r.PowerCut()
		stop := r.StartConsume(g, wait)
		time.Sleep(time.Minute)
		require.EqualValues(t, 5000, groupStats(r).Unfinished)
		require.NoError(t, stop())
	})
}

func TestStopIsCleanWhileAPartitionPausesForItsOutputs(t *testing.T) {
	disk := vfs.NewMem()
	clustertest.WithGroupRig(t, partlog.Options{FS: disk, MaxDiskBytes: diskBudget}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("out", partlog.TopicConfig{})
		put(r, 0, strings.Repeat("a ", 60)+"overtakes")
		stop := r.StartConsume(partlog.GroupConfig{Workers: 2, Drain: 10 * time.Second}, func(ctx context.Context, _ partlog.Record) error {
			time.Sleep(100 * time.Millisecond)
			return partlog.Emit(ctx, "out", partlog.Record{Value: make([]byte, 5<<10)})
		})
		time.Sleep(150 * time.Millisecond)
		slowSyncs(disk)
		require.NoError(t, stop())
		disk.Intercept(nil)
		require.Len(t, valuesIn(r, "out"), 61-int(groupStats(r).Unfinished))
	})
}

func TestDeletedTopicGivesBackTheRoomOfItsWaitingRecords(t *testing.T) {
	withBudget(t, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.GroupRig) {
		r.AddTopic("bulk", partlog.TopicConfig{})
		putDistinct(r, 15_000, 1)
		require.NoError(t, r.StartConsume(partlog.GroupConfig{DurableRetries: true}, func(context.Context, partlog.Record) error {
			return partlog.Later(time.Now().Add(time.Hour))
		})())
		require.NoError(t, r.DeleteTopic(t.Context(), "jobs"))
		require.NoError(t, r.SeekGroup(t.Context(), "other", "bulk", partlog.Earliest())) // any commit brings the tombstones
		time.Sleep(time.Hour)
		require.NoError(t, errorOf(r.Produce(t.Context(), "bulk", partlog.Record{Value: make([]byte, diskBudget/2)})))
	})
}

func TestRecordsThatHaveWaitedDoNotGoOnTakingRoom(t *testing.T) {
	queue := partlog.TopicConfig{UntilConsumedBy: []string{"g"}}
	clustertest.WithGroupRig(t, partlog.Options{MaxDiskBytes: 128 << 10}, queue, func(t *testing.T, r *clustertest.GroupRig) {
		stop := r.StartConsume(partlog.GroupConfig{DurableRetries: true}, func(_ context.Context, job partlog.Record) error {
			if due := job.Time.Add(time.Second); job.Offset%32 == 0 && time.Now().Before(due) {
				return partlog.Later(due)
			}
			return nil
		})
		for range 500 {
			putDistinct(r, 32, 1)
			time.Sleep(5 * time.Second)
		}
		require.NoError(t, stop())
	})
}
