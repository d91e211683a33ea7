package inspect_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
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
	"github.com/partlog/partlog/vfs"
)

func TestFilesRemovedUnderARunningBrokerAreFoundAndMadeAgain(t *testing.T) {
	for broker := range 3 {
		for _, name := range []string{"", "t-0", "t-0/00000000000000000002.log", "t-0/00000000000000000006.log"} {
			clustertest.Bubble(t, fmt.Sprint(broker, "/", name), func(t *testing.T) {
				disk := clustertest.EightBatches(t, 3)
				c := clustertest.OpenOn(t, disk, partlog.Options{})
				topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
				require.Empty(t, clustertest.DamageIn(t, c)) // every segment is open now
				if path := clustertest.ReplicaDir(broker, name); strings.HasSuffix(name, ".log") {
					require.NoError(t, disk.Remove(path))
				} else {
					clustertest.RemoveTree(t, disk, path)
				}
				require.NotEmpty(t, clustertest.DamageIn(t, c))
				lost, err := c.Repair(t.Context())
				require.NoError(t, err)
				require.Empty(t, lost)
				require.Empty(t, clustertest.DamageIn(t, c))
				require.Equal(t, clustertest.EightValues, clustertest.ValuesOf(t, topic))
				require.NoError(t, c.Close())
				require.Equal(t, clustertest.LogBytes(t, disk, clustertest.ReplicaDir((broker+1)%3, "t-0")), clustertest.LogBytes(t, disk, clustertest.ReplicaDir(broker, "t-0")))
			})
		}
	}
}

func TestRepairSaysWhatALoneReplicaLostWithARemovedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 1)
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		require.Empty(t, clustertest.DamageIn(t, c))
		require.NoError(t, disk.Remove(clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0"))[1]))
		require.Equal(t, []string{"broker-0/t-0/00000000000000000002.log offset 2"}, clustertest.DamageIn(t, c))
		lost, err := c.Repair(t.Context())
		require.NoError(t, err)
		require.Equal(t, []partlog.Gap{{Topic: "t", From: 2, To: 4}}, lost)
		require.Equal(t, slices.Concat(clustertest.EightValues[:2], clustertest.EightValues[4:]), clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
	})
}

func TestRepairLetsGroupsGoOnOnceEveryCopyOfTheCommitsIsGone(t *testing.T) {
	const commits = "__partlog_offsets"
	for _, brokers := range []int{1, 3} {
		clustertest.Bubble(t, fmt.Sprint(brokers), func(t *testing.T) {
			disk := clustertest.EightBatches(t, brokers)
			for broker := range brokers {
				clustertest.RemoveTree(t, disk, clustertest.ReplicaDir(broker, commits+"-0"))
			}
			c := clustertest.OpenOn(t, disk, partlog.Options{})
			require.ErrorIs(t, c.SeekGroup(t.Context(), "billing", "t", partlog.AtOffset(3)), partlog.ErrCorrupt)
			lost, err := c.Repair(t.Context())
			require.NoError(t, err)
			require.Equal(t, []partlog.Gap{{Topic: commits}}, lost)
			require.NoError(t, c.SeekGroup(t.Context(), "billing", "t", partlog.AtOffset(3)))
			require.NoError(t, c.Close())

			c = clustertest.OpenOn(t, disk, partlog.Options{})
			require.Empty(t, clustertest.DamageIn(t, c))
			offsets, err := c.GroupOffsets(t.Context(), "billing")
			require.NoError(t, err)
			require.Equal(t, []partlog.GroupOffset{{Topic: "t", Committed: 3, End: 8}}, offsets)
		})
	}
}

func TestRepairGivesUpNoCommitsThatAStoppedBrokerHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 3)
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		for broker := range 3 {
			require.NoError(t, c.StopBroker(t.Context(), broker))
		}
		for broker := range 2 {
			clustertest.RemoveTree(t, disk, clustertest.ReplicaDir(broker, "__partlog_offsets-0"))
			require.NoError(t, c.StartBroker(t.Context(), broker))
		}
		lost, _ := c.Repair(t.Context()) // it may or may not find fault with replicas that are out of sync
		require.Empty(t, lost)
		require.NoError(t, c.StartBroker(t.Context(), 2))
		require.NoError(t, c.Close())
		offsets, err := clustertest.OpenOn(t, disk, partlog.Options{}).GroupOffsets(t.Context(), "billing")
		require.NoError(t, err)
		require.Equal(t, []partlog.GroupOffset{{Topic: "t", Committed: 5, End: 8}}, offsets)
	})
}

func TestRepairDoesNotWaitForEverForAFullDisk(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{Brokers: 3}, partlog.TopicConfig{SegmentBytes: 200}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.PutEach(t, r.Partition, clustertest.EightValues...)
		require.NoError(t, r.Close())
		clustertest.FlipIn(t, r.Disk, clustertest.ReplicaDir(0, "t-0"), "value-0")
		r.Reopen()
		free := r.FillDisk(0)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		lost, err := r.Repair(ctx)
		require.ErrorIs(t, err, partlog.ErrNotEnoughReplicas)
		require.ErrorContains(t, err, "brokers [0]")
		require.Empty(t, lost)

		free()
		r.Idle(time.Minute)
		require.Len(t, clustertest.StatusOf(t, r.Partition).ISR, 3)
		require.Len(t, r.Held(0, "t-0"), len(clustertest.EightValues))
	})
}

func TestDamagedLeaderKeepsTheRecordsThatItsFollowerLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: 2})
		p := clustertest.PartitionOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Sync: partlog.SyncEvery(time.Minute)}), 0)
		values := []string{"value-0", "value-1", "value-2", "value-3", "value-4"}
		clustertest.PutEach(t, p, values[:2]...)
		time.Sleep(2 * time.Minute)
		clustertest.PutEach(t, p, values[2:]...)
		leader := clustertest.StatusOf(t, p).Leader
		follower := 1 - leader
		disk.PowerCut(path.Dir(clustertest.ReplicaDir(follower, "t-0")), nil)
		_ = c.StopBroker(t.Context(), follower) // its disk is gone
		disk.Revive(path.Dir(clustertest.ReplicaDir(follower, "t-0")))
		time.Sleep(2 * time.Minute) // the leader syncs the rest

		segment := clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(leader, "t-0"))[0]
		file := clustertest.Must(disk.Open(segment, vfs.ReadWrite))
		clustertest.Must(file.WriteAt([]byte("X"), int64(bytes.Index(clustertest.Must(vfs.ReadFile(disk, segment, 1<<20)), []byte("value-0")))))
		require.NoError(t, file.Close())
		require.NotEmpty(t, clustertest.DamageIn(t, c))

		require.NoError(t, c.StartBroker(t.Context(), follower))
		time.Sleep(time.Hour)
		require.Equal(t, values, clustertest.ValuesOf(t, p))
		require.EqualValues(t, 5, clustertest.Put(t, p, "next")[0].Offset)
		require.Empty(t, clustertest.DamageIn(t, c))
	})
}

func TestRepairTakesEachBatchFromWhoeverHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 2)
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "t-0"), "value-1")
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(1, "t-0"), "value-6")
		for b := range 2 {
			clustertest.FlipIn(t, disk, clustertest.ReplicaDir(b, "t-0"), "value-4")
		}
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		_, err := clustertest.Collect(topic.Read(t.Context(), partlog.Earliest()))
		require.ErrorIs(t, err, partlog.ErrCorrupt)
		time.Sleep(time.Hour) // neither replica may give up its intact batches meanwhile

		lost, err := c.Repair(t.Context())
		require.NoError(t, err)
		require.Equal(t, []partlog.Gap{{Topic: "t", From: 4, To: 5}}, lost)
		require.Empty(t, clustertest.DamageIn(t, c))
		require.Equal(t, int64(8), clustertest.Put(t, topic, "next")[0].Offset)
		require.Equal(t, strings.Fields("value-0 value-1 value-2 value-3 value-5 value-6 value-7 next"), clustertest.ValuesOf(t, topic))
		aside := 0
		for name := range clustertest.Snapshot(t, disk, clustertest.MemDir) {
			if strings.HasSuffix(name, ".damaged") {
				aside++
			}
		}
		require.Positive(t, aside)
	})
}

func TestDamagedCommitsStopGroupsButNotTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 1)
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "__partlog_offsets-0"), "billing")
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		require.Equal(t, clustertest.EightValues, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
		_, err := c.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "billing", Topics: []string{"t"}})
		require.ErrorIs(t, err, partlog.ErrCorrupt)
		require.Empty(t, c.Stats().GroupLag)

		lost, err := c.Repair(t.Context())
		require.NoError(t, err)
		require.Len(t, lost, 1)
		require.NoError(t, c.SeekGroup(t.Context(), "billing", "t", partlog.Latest()))
	})
}

func TestRepairGoesOnIfABrokerStopsUnderIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, c := clustertest.TwoShrinkableReplicas(t)
		var stopped atomic.Bool
		disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpRead && filepath.ToSlash(call.Path) == clustertest.ReplicaDir(0, "t-0")+"/00000000000000000002.log" && !stopped.Swap(true) {
				return c.StopBroker(t.Context(), 1)
			}
			return nil
		})
		lost, err := c.Repair(t.Context())
		require.NoError(t, err)
		require.Empty(t, lost)
		require.True(t, stopped.Load())
	})
}

func TestRepairsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, c := clustertest.TwoShrinkableReplicas(t)
		require.NoError(t, disk.Remove(clustertest.ReplicaDir(0, "t-0")+"/replica.id"))
		var begun atomic.Bool
		second := make(chan error, 1)
		disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && strings.HasSuffix(call.Path, "replica.id.tmp") && !begun.Swap(true) {
				go func() { _, err := c.Repair(t.Context()); second <- err }()
				synctest.Wait()
			}
			return nil
		})
		_, err := c.Repair(t.Context())
		require.NoError(t, errors.Join(err, <-second))
	})
}
