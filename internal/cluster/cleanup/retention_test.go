package cleanup_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

func TestQuietTopicExpiresOnEveryReplicaAndItsOffsetsGoOn(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MaxAge: clustertest.AWeek}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "b=2")
		r.Idle(clustertest.AWeek - time.Second)
		r.RequireEverywhere("0:a=1", "1:b=2")
		r.Idle(time.Second)
		r.RequireEverywhere()
		require.EqualValues(t, 2, r.Stats().OffsetsExpired)
		r.Use(r.PowerCut())
		r.Reopen()
		r.RequireOffsets(2, 2)
		r.Set("c=3")
		r.RequireEverywhere("2:c=3")
		r.Idle(clustertest.AWeek)
		r.RequireOffsets(3, 3)
	})
}

func TestTrickleIsGoneByTwiceItsAgeThroughRestartsAndFailovers(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MaxAge: 10 * time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		for hour := range int64(60) {
			// Record times play no part.
			_, err := r.Partition.Produce(t.Context(), partlog.Record{Time: time.Now().AddDate(int(hour%3-1)*20, 0, 0)})
			require.NoError(t, err)
			switch hour % 7 {
			case 3:
				r.Reopen()
			case 5:
				r.Lead(r.Follower())
			}
			r.Idle(time.Hour)
			first := clustertest.StatusOf(t, r.Partition).First
			require.LessOrEqual(t, first, max(0, hour+2-10), "hour %d", hour)
			require.GreaterOrEqual(t, first, hour+2-20, "hour %d", hour)
		}
	})
}

func TestMaxBytesBoundsEveryReplicaWithNoCall(t *testing.T) {
	const limit = 64 << 10
	for _, segmentBytes := range []int64{0, 1 << 30} {
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MaxBytes: limit, SegmentBytes: segmentBytes}, func(t *testing.T, r *clustertest.TopicRig) {
			for i := range 300 {
				clustertest.Put(t, r.Partition, clustertest.Kibibyte)
				synctest.Wait()
				bytes := r.Stats().Bytes
				require.LessOrEqual(t, bytes, int64(3*limit))
				require.GreaterOrEqual(t, bytes, int64(3*min(i<<10, limit/3)))
			}
		})
	}
}

func TestNothingUncommittedExpires(t *testing.T) {
	cfg := partlog.TopicConfig{MaxAge: time.Minute, MaxBytes: 4 << 10, SegmentBytes: 1 << 10, MaxLagTime: clustertest.AWeek}
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, clustertest.Kibibyte)
		resume := r.Stall(r.Follower())
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := r.Partition.Produce(ctx, clustertest.WithValues(clustertest.Kibibyte)...)
			cancel()
			require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		}
		r.Idle(time.Hour)
		r.MustMaintain()
		r.RequireOffsets(1, 1)
		require.Len(t, r.Held(r.Leader(), "t-0"), 20)
		resume()
		synctest.Wait() // the commit alone must set it going
		r.RequireOffsets(21, 21)
	})
}

func TestFollowerThatRetentionPassedNeverServesWhatWent(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{UntilConsumedBy: []string{"g"}}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, "0")
		away := r.Follower()
		r.Crash(away)
		clustertest.Put(t, r.Partition, clustertest.Numbered(1, 10)...)
		r.Seek("g", 5)
		synctest.Wait()
		r.Restart(away)
		r.Lead(away)
		require.Equal(t, clustertest.Numbered(5, 10), clustertest.ValuesOf(t, r.Partition))
	})
}

func TestRecordsGoOnceEveryListedGroupHasCommittedThem(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{UntilConsumedBy: []string{"a", "b"}}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, clustertest.Numbered(0, 10)...)
		r.Seek("a", 8)
		r.Seek("unlisted", 9)
		r.Idle(clustertest.AWeek)
		r.RequireOffsets(0, 10)
		r.Seek("b", 3)
		synctest.Wait()
		r.RequireOffsets(3, 10)
		r.Seek("b", 10)
		r.Idle(time.Second)
		r.RequireEverywhere("8:=8", "9:=9")

		require.NoError(t, r.DeleteGroup(t.Context(), "a"))
		r.MustMaintain()
		r.RequireOffsets(8, 10)
		r.Alter(func(c *partlog.TopicConfig) { c.UntilConsumedBy = []string{"b"} })
		r.Idle(time.Second)
		r.RequireEverywhere()
		require.Empty(t, clustertest.LogBytes(t, r.Disk, clustertest.ReplicaDir(r.Follower(), "t-0")))
	})
}

func TestCommitThatAPowerCutOvertookIsActedOnAtOpen(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{UntilConsumedBy: []string{"g"}}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, clustertest.Numbered(0, 10)...)
		r.Seek("g", 1)
		synctest.Wait()
		r.Seek("g", 7)
		synctest.Wait()
		r.RequireOffsets(1, 10) // moves of the start are spaced out
		r.Use(r.PowerCut())
		synctest.Wait()
		r.RequireOffsets(7, 10)
	})
}

func TestCommitFromALostTailDeletesNothingNew(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Sync: partlog.SyncNever()}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, "kept")
		r.Reopen()
		clustertest.Put(t, r.Partition, "lost", "lost")
		r.Seek("g", 3)
		r.Use(r.PowerCut())
		clustertest.Put(t, r.Partition, "1", "2", "3")
		r.Alter(func(c *partlog.TopicConfig) { c.UntilConsumedBy = []string{"g"} })
		r.MustMaintain()
		require.Subset(t, clustertest.ValuesOf(t, r.Partition), clustertest.Numbered(1, 4))
	})
}

func TestOvertakenReaderAndGroupAreToldWhatTheyMissed(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, clustertest.Numbered(0, 10)...)
		r.Seek("g", 4)
		r.Idle(2 * time.Hour)
		clustertest.Put(t, r.Partition, "10")
		missed := partlog.Gap{Topic: "t", From: 4, To: 10}

		_, err := clustertest.Collect(r.Partition.Read(t.Context(), partlog.AtOffset(4)))
		require.ErrorIs(t, err, partlog.ErrOutOfRange)
		require.ErrorContains(t, err, "offsets 4 to 9")
		var gaps []partlog.Gap
		consumer, err := r.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: []string{"t"}, OnGap: func(g partlog.Gap) error {
			gaps = append(gaps, g)
			return nil
		}})
		require.NoError(t, err)
		defer consumer.Close()
		records, err := consumer.Poll(t.Context(), 10)
		require.NoError(t, err)
		require.EqualValues(t, 10, records[0].Offset)
		require.Equal(t, []partlog.Gap{missed}, gaps)
	})
}

func TestAlteredPoliciesApplyToARunningTopic(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "a=2")
		r.Alter(func(c *partlog.TopicConfig) { c.MaxAge = partlog.Forever })
		r.Idle(clustertest.AWeek)
		r.RequireEverywhere("0:a=1", "1:a=2")
		r.Alter(func(c *partlog.TopicConfig) { c.Compact = true })
		r.RequireEverywhere("1:a=2")
		r.Alter(func(c *partlog.TopicConfig) { c.MaxAge = time.Hour })
		r.RequireEverywhere()
	})
}

func TestIdleClusterCostsNoGoroutineAndNoDiskCall(t *testing.T) {
	cfg := partlog.TopicConfig{Partitions: 20, MaxAge: clustertest.AWeek, MaxBytes: 1 << 20, Compact: true, UntilConsumedBy: []string{"g"}}
	clustertest.WithTopicRig(t, partlog.Options{}, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "b=1", "a")
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		require.NotContains(t, string(stacks[:runtime.Stack(stacks, true)]), "cleanup.(*task).work(")
		r.Idle(2 * clustertest.AWeek)
		require.Empty(t, clustertest.ValuesOf(t, r.Topic))
		calls := r.CountCalls()
		r.Idle(52 * clustertest.AWeek)
		require.Zero(t, calls.Load())
	})
}

func TestFrozenBrokerCleansNothingUntilItThaws(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1")
		resume := r.Stall(0)
		calls := r.CountCalls()
		r.Idle(clustertest.AWeek)
		r.MustMaintain()
		require.Zero(t, calls.Load())
		resume()
		r.RequireEverywhere()
	})
}

func TestFailingRetentionIsReportedAndTriedAgainWhileOthersGoOn(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 2, MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		other := clustertest.PartitionOf(t, r.Topic, 1)
		clustertest.Put(t, r.Partition, "0")
		clustertest.Put(t, other, "0")
		broken := errors.New("broken")
		var tries atomic.Int64
		r.Disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpOpen && strings.Contains(c.Path, "t-0") && strings.HasSuffix(c.Path, ".index") {
				tries.Add(1)
				return broken
			}
			return nil
		})
		r.Idle(45 * time.Minute)
		require.InDelta(t, 10, tries.Load(), 3)
		require.Equal(t, tries.Load(), r.Stats().CleanupFailures)
		require.Len(t, clustertest.SegmentsIn(t, r.Disk, clustertest.ReplicaDir(0, "t-1")), 2)
		err := r.Maintain(t.Context())
		require.ErrorIs(t, err, broken)
		require.ErrorContains(t, err, "t-0")
		r.Disk.Intercept(nil)
		r.Idle(2 * time.Hour)
		require.Empty(t, clustertest.ValuesOf(t, r.Topic))
	})
}

func TestSlowDeletionHarmsNoLaterFileOfTheSameName(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("old=1")
		release := make(chan struct{})
		r.Disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpRemove && strings.Contains(c.Path, "t-0") {
				<-release
			}
			return nil
		})
		r.Idle(time.Hour)
		time.AfterFunc(time.Second, func() { close(release) })
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		r.Use(r.Cluster)
		r.Set("new=1")
		r.Idle(time.Minute)
		r.Reopen()
		r.RequireEverywhere("0:new=1")
	})
}

func TestMaintainEndsWithItsContextOrTheCluster(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Compact: true, MaxAge: clustertest.AWeek}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "a=2")
		release := clustertest.StallSyncs(r.Disk, clustertest.ReplicaDir(r.Leader(), "t-0"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.Maintain(ctx), context.DeadlineExceeded)

		ended := make(chan error)
		go func() { ended <- r.Maintain(t.Context()) }()
		time.AfterFunc(time.Second, release)
		synctest.Wait()
		require.NoError(t, r.Close())
		require.ErrorIs(t, <-ended, partlog.ErrClosed)
		files, mappings := r.Disk.Handles()
		require.Zero(t, files+mappings)

		o := r.Options
		o.ReadOnly = true
		reader := clustertest.OpenDir(t, clustertest.MemDir, o)
		require.ErrorIs(t, reader.Maintain(t.Context()), partlog.ErrInvalid)
		require.Contains(t, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, reader, "t", partlog.TopicConfig{})), "2")
	})
}

func TestSegmentsLargerThanMaxBytesDoNotEmptyThePartition(t *testing.T) {
	cfg := partlog.TopicConfig{MaxBytes: 64 << 10, SegmentBytes: 1 << 20, Sync: partlog.SyncNever()}
	clustertest.WithTopicRig(t, partlog.Options{}, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		for n := range 600 {
			clustertest.Put(t, r.Partition, clustertest.Kibibyte)
			if n%100 == 99 {
				r.MustMaintain()
				clustertest.Put(t, r.Partition, clustertest.Kibibyte)
				r.MustMaintain()
				require.Greater(t, len(clustertest.ValuesOf(t, r.Partition)), 25)
			}
		}
	})
}
