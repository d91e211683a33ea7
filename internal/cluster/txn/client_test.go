package txn_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/producers"
)

func TestSequencesSurviveFailoversRestartsAndCompaction(t *testing.T) {
	withRig(t, three, partlog.TopicConfig{Compact: true, SegmentBytes: 4 << 10}, func(t *testing.T, r rig) {
		c := r.client("")
		for i := range 7 {
			c.write("t", fmt.Sprint("a=", i), "b="+clustertest.Kibibyte)
		}
		check := func() {
			t.Helper()
			offset, err := c.send("t", 12, "a=6", "b=")
			require.NoError(t, err)
			require.EqualValues(t, 12, offset)
			for _, sequence := range []int32{2, 13, 15} {
				_, err = c.send("t", sequence, "a=x", "b=x")
				require.ErrorIs(t, err, producers.ErrOutOfOrder)
			}
		}
		offset, err := c.send("t", 4, "a=2", "b=")
		require.NoError(t, err)
		require.EqualValues(t, 4, offset)
		check()
		old := r.Leader()
		r.Crash(old)
		check()
		r.Restart(old)
		r.Use(r.PowerCut())
		check()
		r.Set("a=7", "b=7")
		r.MustMaintain()
		require.NoError(t, r.Close())
		clustertest.RemoveTree(t, r.Disk, clustertest.ReplicaDir(old, "t-0"))
		r.Reopen()
		r.Idle(time.Minute)
		r.Lead(old)
		check()
		r.RequireOffsets(0, 16)
	})
}

func TestANewProducerFencesTheOldAndAbortsItsTransaction(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		var ended []txn.Ended
		r.coordinator().Watch(func(e txn.Ended) { ended = append(ended, e) })
		old := r.client("c").write("t", "a=1")
		next := r.client("c")
		require.Equal(t, []txn.Ended{{Producer: old.producer.ID, Partition: r.partition("t").Key}}, ended)
		_, err := old.send("t", 1, "a=2")
		require.ErrorIs(t, err, producers.ErrStaleEpoch)
		require.ErrorIs(t, old.tryEnd(commit), txnstate.ErrFenced)
		_, err = next.send("t", 0, "a=3")
		require.ErrorIs(t, err, txnstate.ErrInvalidState, "the partition was not added")
		next.write("t", "a=3").end(commit)
		next.end(commit)
		require.ErrorIs(t, next.tryEnd(abort), txnstate.ErrInvalidState)
		require.Equal(t, "2:a=3", r.read("t"))
	})
}

func TestAClientsTransactionGoesOnAfterAPowerCut(t *testing.T) {
	withRig(t, three, lazy, func(t *testing.T, r rig) {
		c := r.client("c").write("t", "a=1")
		r.Use(r.PowerCut())
		c.write("u", "a=1").write("t", "b=1").end(commit)
		r.Use(r.PowerCut())
		c.end(commit)
		require.Equal(t, "0:a=1 1:b=1", r.read("t"))
		require.Equal(t, "0:a=1", r.read("u"))
		r.RequireOffsets(0, 3)
	})
}

func TestADecisionReachesAPartitionThatWasAway(t *testing.T) {
	withRig(t, three, partlog.TopicConfig{Replicas: 1}, func(t *testing.T, r rig) {
		c, away := r.client("c").write("t", "a=1").write("u", "a=1"), r.Leader()
		r.Crash(away)
		require.ErrorIs(t, c.tryEnd(commit), txnstate.ErrConcurrent)
		require.Equal(t, "0:a=1", r.read("u"))
		r.Idle(time.Hour)
		r.Restart(away)
		require.Equal(t, "0:a=1", r.read("t"))
		c.end(commit)
	})
}

func TestIdleEntriesAreForgotten(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		old := r.client("old")
		r.Idle(2 * clustertest.AWeek)
		r.Reopen()
		r.client("new")
		r.Idle(time.Second)
		entries, err := txn.ReadEntries(t.Context(), r.partition("__partlog_transactions").Reader)
		require.NoError(t, err)
		require.Len(t, entries, 1)
		require.ErrorIs(t, old.tryEnd(abort), txnstate.ErrUnknownProducer)
	})
}

func TestTheBudgetAdmitsAClientsMarkers(t *testing.T) {
	const limit = 256 << 10
	withRig(t, partlog.Options{MaxDiskBytes: limit}, plain, func(t *testing.T, r rig) {
		open, empty := r.client("open").write("t", "a=1"), r.client("empty")
		r.Fill()
		var err error
		for range limit / producers.MarkerBytes {
			if err = r.coordinator().AddPartitions(t.Context(), empty.name, empty.producer, r.partition("t")); err != nil {
				break
			}
			empty.end(commit)
		}
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		open.end(commit)
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(limit))
	})
}
