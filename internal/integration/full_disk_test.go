package integration_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
)

func hasHeadroom(r *clustertest.TopicRig, broker int) bool {
	size, err := r.Disk.Size(fmt.Sprint(clustertest.MemDir, "/broker-", broker, "/headroom"))
	return err == nil && size > 0
}

func TestFullLeaderRefusesTheVeryNextWriteAndResumesByItself(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		clustertest.WithTopicRig(t, partlog.Options{Brokers: brokers}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
			r.Set("a=1")
			leader := r.Leader()
			free := r.FillDisk(leader)
			require.Zero(t, r.Fill())
			require.True(t, hasHeadroom(r, leader), "an application's write must not spend it")
			r.Seek("g", 1)
			require.False(t, hasHeadroom(r, leader))
			_, err := r.Partition.Produce(t.Context(), clustertest.Change("a=2"))
			require.ErrorIs(t, err, partlog.ErrDiskFull)
			free()
			r.Set("a=3")
			require.True(t, hasHeadroom(r, leader))
			r.RequireEverywhere("0:a=1", "1:a=3")
		})
	}
}

func TestFullFollowerLeavesTheISRAndComesBackByItself(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1")
		full := r.Follower()
		free := r.FillDisk(full)
		start := time.Now()
		r.Seek("g", 1)
		require.Zero(t, time.Since(start), "a commit waits for nobody to leave")
		r.Set("a=2")
		r.Idle(time.Hour)
		require.NotContains(t, clustertest.StatusOf(t, r.Partition).ISR, full)
		free()
		r.Idle(time.Minute)
		require.Len(t, clustertest.StatusOf(t, r.Partition).ISR, 3)
		r.RequireEverywhere("0:a=1", "1:a=2")
	})
}

func TestFullDiskOpensElectsCommitsAndIsCuredByRetention(t *testing.T) {
	cfg := partlog.TopicConfig{MaxAge: time.Hour, SegmentBytes: 8 << 10}
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		for range 100 {
			clustertest.Put(t, r.Partition, clustertest.Kibibyte)
		}
		synctest.Wait()
		r.Disk.Fill(clustertest.MemDir)
		r.Disk.Kill(clustertest.MemDir)
		_ = r.Close() // its disk is gone
		r.Disk.Revive(clustertest.MemDir)
		r.Reopen()
		require.Len(t, clustertest.ValuesOf(t, r.Partition), 100)
		r.Seek("g", 50)
		old := r.Leader()
		require.NoError(t, r.StopBroker(t.Context(), old))
		r.Restart(old)
		r.Seek("g", 60)
		r.Use(r.PowerCut())
		offsets, err := r.GroupOffsets(t.Context(), "g")
		require.NoError(t, err)
		require.EqualValues(t, 60, offsets[0].Committed)

		r.Idle(2 * time.Hour)
		r.Set("a=1")
		r.Idle(time.Minute)
		r.RequireEverywhere("100:a=1")
	})
}

func TestCommitsGoOnForEverOnAFullDisk(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 20}, func(t *testing.T, r *clustertest.TopicRig) {
		r.FillDisk(0)
		for range 1000 { // five times the headroom
			require.NoError(t, r.SeekGroup(t.Context(), "g", "t", partlog.Latest()))
		}
		require.Zero(t, r.Fill())
	})
}

func TestDiskThatFillsUnderTheCleanerKeepsItsInput(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "b="+strings.Repeat(clustertest.Kibibyte, 300), "a=2") // more than the headroom
		folders, release := clustertest.HoldCleaner(r)
		r.Idle(time.Hour)
		require.Equal(t, 1, folders())
		free := r.FillDisk(0)
		release()
		require.ErrorIs(t, r.Maintain(t.Context()), partlog.ErrDiskFull)
		require.Len(t, r.Held(0, "t-0"), 3)
		for path := range clustertest.Snapshot(t, r.Disk, clustertest.MemDir) {
			require.NotContains(t, path, ".log.")
		}
		free()
		r.Idle(time.Minute)
		require.Len(t, r.Held(0, "t-0"), 2)
	})
}

func TestFullDiskMakesNoTopicButDeletesOne(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		for range 50 {
			clustertest.Put(t, r.Partition, clustertest.Kibibyte)
		}
		r.Reopen()
		r.Disk.Fill(clustertest.MemDir)
		_, err := r.EnsureTopic(t.Context(), "new", partlog.TopicConfig{})
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		r.Use(r.Cluster)
		r.Set("a=1")
		require.True(t, hasHeadroom(r, 0))
	})
}
