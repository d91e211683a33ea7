package cleanup_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

const offsetsPartition = "__partlog_offsets-0"

func TestMaintainCompactsEveryReplicaActiveSegmentIncluded(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "b=1", "a=2", "c=", "b")
		start := time.Now()
		r.MustMaintain()
		require.Zero(t, time.Since(start))
		require.EqualValues(t, 3, r.Stats().Compactions)
		require.Len(t, clustertest.ValuesOf(t, r.Partition), 3)
		r.RequireEverywhere("2:a=2", "3:c=", "4:b")
		_, err := r.Partition.Get(t.Context(), 1)
		require.ErrorIs(t, err, partlog.ErrNotFound)
		_, err = r.Partition.Produce(t.Context(), clustertest.WithValues("no key")...)
		require.ErrorIs(t, err, partlog.ErrInvalid)
		r.RequireOffsets(0, 5)
	})
}

func TestBusyTopicIsCompactedAsItRollsWithNoTimePassing(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Compact: true, SegmentBytes: 1 << 10}, func(t *testing.T, r *clustertest.TopicRig) {
		for i := range 500 {
			r.Set(fmt.Sprint("k", i%3, "=", i))
		}
		for broker := range 3 {
			require.Less(t, len(r.Held(broker, "t-0")), 40)
			require.Less(t, len(clustertest.SegmentsIn(t, r.Disk, clustertest.ReplicaDir(broker, "t-0"))), 5)
		}
	})
}

func TestIdleTombstoneStaysItsAgeAndThenGoesByItself(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1", "b=1", "a")
		r.Idle(time.Hour)
		r.RequireEverywhere("1:b=1", "2:a")
		r.Idle(time.Hour - time.Second)
		r.Reopen()
		r.RequireEverywhere("1:b=1", "2:a")
		r.Idle(2 * time.Second)
		r.RequireEverywhere("1:b=1")
	})
}

func TestDeletedKeyStaysDeletedOnAReplicaThatWasAway(t *testing.T) {
	for name, leave := range map[string]func(r *clustertest.TopicRig, broker int) (back func()){
		"crashed": func(r *clustertest.TopicRig, broker int) func() { r.Crash(broker); return func() { r.Restart(broker) } },
		"frozen":  func(r *clustertest.TopicRig, broker int) func() { return r.Stall(broker) },
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
				r.Set("k=v", "early=1", "early")
				r.MustMaintain()
				away := r.Follower()
				back := leave(r, away)
				r.Set("k")
				r.Idle(clustertest.AWeek)
				r.MustMaintain()
				require.Equal(t, []string{"3:k"}, r.Held(r.Leader(), "t-0"), "only what the absent replica has cleaned may go")
				back()
				r.Idle(time.Minute)
				r.Lead(away)
				require.Equal(t, "-", r.Lookup("k"))
				r.Idle(2 * time.Hour)
				r.RequireEverywhere()
			})
		})
	}
}

func TestTombstoneGoesAsSoonAsTheLastReplicaHasCleaned(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("k=v")
		away := r.Follower()
		r.Crash(away)
		r.Set("k")
		r.Idle(clustertest.AWeek)
		_, release := clustertest.HoldCleaner(r)
		r.Restart(away)
		r.Idle(time.Minute)
		require.Equal(t, []string{"1:k"}, r.Held(r.Leader(), "t-0"))
		release()
		require.Empty(t, r.Held(r.Leader(), "t-0"))
	})
}

func TestTombstoneGoesOnceTheAbsentReplicaIsNoLongerAssigned(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("k=v")
		leader, away := r.Leader(), r.Follower()
		r.Crash(away)
		r.Set("k")
		r.Idle(clustertest.AWeek)
		r.Alter(func(c *partlog.TopicConfig) { c.Replicas = 2 })
		r.Idle(time.Minute)
		require.NotContains(t, clustertest.StatusOf(t, r.Partition).Replicas, away)
		require.Empty(t, r.Held(leader, "t-0"))
	})
}

func TestUncommittedValueReplacesNothingInACluster(t *testing.T) {
	links := &clustertest.Switchboard{}
	cfg := partlog.TopicConfig{Compact: true, SegmentBytes: 1, MaxLagTime: clustertest.AWeek}
	clustertest.WithTopicRig(t, partlog.Options{Brokers: 3, Replicator: links}, cfg, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("k=1")
		synctest.Wait()
		old := r.Leader()
		links.Set((old+1)%3, true)
		links.Set((old+2)%3, true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := r.Partition.Produce(ctx, clustertest.Change("k=2"))
		require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
		r.MustMaintain()
		require.Equal(t, []string{"0:k=1", "1:k=2"}, r.Held(old, "t-0"))
		require.Equal(t, "1", r.Lookup("k"))
		r.Crash(old)
		links.Set((old+1)%3, false)
		links.Set((old+2)%3, false)
		r.Set("other=1")
		r.Restart(old)
		r.MustMaintain()
		require.Equal(t, r.Held(r.Leader(), "t-0"), r.Held(old, "t-0"))
		require.NotEqual(t, "-", r.Lookup("k"))
	})
}

func TestDamagedPartitionIsSetAsideWhileOthersAreCleaned(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Compact: true, Partitions: 2}, func(t *testing.T, r *clustertest.TopicRig) {
		for n, value := range []string{"victim", "bystander"} {
			for _, text := range []string{"k=" + value, "k=2", "k=3"} {
				_, err := clustertest.PartitionOf(t, r.Topic, n).Produce(t.Context(), clustertest.Change(text))
				require.NoError(t, err)
			}
		}
		require.NoError(t, r.Close())
		clustertest.FlipIn(t, r.Disk, clustertest.ReplicaDir(0, "t-0"), "victim")
		r.Reopen()
		r.Idle(clustertest.AWeek)
		require.Equal(t, []string{"2:k=3"}, r.Held(0, "t-1"))
		calls := r.CountCalls()
		r.Idle(clustertest.AWeek)
		require.Zero(t, calls.Load())
		err := r.Maintain(t.Context())
		require.ErrorIs(t, err, partlog.ErrCorrupt)
		require.ErrorContains(t, err, "t-0")

		_, err = r.Repair(t.Context())
		require.NoError(t, err)
		r.Idle(clustertest.AWeek)
		require.Equal(t, []string{"2:k=3"}, r.Held(0, "t-0"))
	})
}

func TestOneCleanerRunsAtATimeAndHoldsUpNeitherWritesNorRetention(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		aging := clustertest.EnsureTopic(t, r, "aging", partlog.TopicConfig{Compact: true, TombstoneAge: 2 * time.Hour, MaxAge: 6 * time.Hour})
		_, err := aging.Produce(t.Context(), clustertest.Change("k=1"))
		require.NoError(t, err)
		r.Set("k=1", "k=2")
		folders, release := clustertest.HoldCleaner(r)
		r.Idle(6 * time.Hour)
		require.Equal(t, 1, folders())
		require.Empty(t, clustertest.ValuesOf(t, aging))
		r.Set("k=3")
		release()
		r.Idle(time.Hour)
		require.Equal(t, 3, folders())
		r.RequireEverywhere("2:k=3")
	})
}

func TestChangesInTheMiddleOfACleaningLoseNothing(t *testing.T) {
	for name, meddle := range map[string]func(*clustertest.TopicRig){
		"policy":   func(r *clustertest.TopicRig) { r.Alter(func(c *partlog.TopicConfig) { c.Compact = false }) },
		"failover": func(r *clustertest.TopicRig) { r.Lead(r.Follower()) },
		"start":    func(r *clustertest.TopicRig) { require.NoError(r.T, r.Partition.DeleteBefore(r.T.Context(), 1)) },
		"power":    func(r *clustertest.TopicRig) { r.Use(r.PowerCut()) },
		"reopen":   func(r *clustertest.TopicRig) { r.Reopen() },
		"deletion": func(r *clustertest.TopicRig) {
			require.NoError(r.T, r.DeleteTopic(r.T.Context(), "t"))
			require.Zero(r.T, r.Stats().Bytes)
			r.Use(r.Cluster)
			r.Set("b=2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
				r.Set("a=1", "b=1", "b=2", "a")
				folders, release := clustertest.HoldCleaner(r)
				r.Idle(time.Hour)
				require.Equal(t, 1, folders())
				time.AfterFunc(time.Second, release)
				meddle(r)
				r.Idle(clustertest.AWeek)
				require.Equal(t, []string{"-", "2"}, []string{r.Lookup("a"), r.Lookup("b")})
				damage, err := r.Verify(t.Context())
				require.NoError(t, err)
				require.Empty(t, damage)
			})
		})
	}
}

func TestStartThatKeepsMovingDoesNotFailACleaning(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Compact: true, TombstoneAge: clustertest.AWeek}, func(t *testing.T, r *clustertest.TopicRig) {
		for i := range 10 {
			r.Set(fmt.Sprint("k=", i))
		}
		var start int64
		r.Disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpRead && strings.HasSuffix(c.Path, ".log") && start < 8 {
				start++
				return r.Partition.DeleteBefore(t.Context(), start)
			}
			return nil
		})
		r.MustMaintain()
		r.RequireEverywhere("9:k=9")
	})
}

func TestBackupHoldsCleanUpAndLetsItGoOn(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{MaxAge: time.Hour}, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("a=1")
		time.AfterFunc(clustertest.AWeek, clustertest.StallSyncs(r.Disk, "/backup/broker-0/t-0"))
		time.AfterFunc(clustertest.AWeek-time.Second, func() { require.Zero(t, clustertest.StatusOf(t, r.Partition).First) })
		require.NoError(t, r.Backup(t.Context(), "/backup"))
		r.RequireEverywhere()
	})
}

func TestCommitsAreCompactedAndSurvive(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{Partitions: 100}, func(t *testing.T, r *clustertest.TopicRig) {
		require.NoError(t, r.SeekGroup(t.Context(), "once", "t", partlog.Latest()))
		for range 600 { // 4 MiB
			clustertest.Put(t, r.Partition, "")
			require.NoError(t, r.SeekGroup(t.Context(), "busy", "t", partlog.Latest()))
		}
		synctest.Wait()
		for broker := range 3 {
			require.Less(t, len(strings.TrimRight(string(clustertest.LogBytes(t, r.Disk, clustertest.ReplicaDir(broker, offsetsPartition))), "\x00")), 5<<16)
		}
		r.Use(r.PowerCut())
		for group, committed := range map[string]int64{"once": 0, "busy": 600} {
			offsets, err := r.GroupOffsets(t.Context(), group)
			require.NoError(t, err)
			require.Len(t, offsets, 100)
			require.Equal(t, committed, offsets[0].Committed)
		}
	})
}

func TestUncleanElectionLeavesNoReplicaWithoutAValueThatItHadCleanedAway(t *testing.T) {
	clustertest.WithTopicRig(t, clustertest.ThreeBrokers, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		r.Set("k=1", "other=1")
		behind := r.Follower()
		r.Crash(behind)
		r.Set("k=2")
		r.MustMaintain()
		r.Crash((behind + 1) % 3)
		r.Crash((behind + 2) % 3)
		r.Restart(behind)
		require.NoError(t, r.ElectUnclean(t.Context(), "t", 0, behind))
		r.Restart((behind + 1) % 3)
		r.Restart((behind + 2) % 3)
		r.RequireEverywhere("0:k=1", "1:other=1")
	})
}
