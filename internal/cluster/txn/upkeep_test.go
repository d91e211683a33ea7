package txn_test

import (
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/compaction"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// markers gives the offsets of the markers in the leader's log of "t".
func (r rig) markers() (offsets []int64) {
	for at := (record.Position{}); ; {
		got, err := r.partition("t").FetchStored(at, 1<<62, 1<<20, false)
		require.NoError(r.T, err)
		for b := range producers.Each(got.Batches) {
			if _, ok := producers.MarkerOf(b); ok {
				offsets = append(offsets, b.Base())
			}
		}
		if at.Offset = got.Next; got.Next == got.HighWatermark {
			return offsets
		}
	}
}

func TestCompactionKeepsTheCommittedValue(t *testing.T) {
	withRig(t, three, clustertest.Compacted, func(t *testing.T, r rig) {
		r.commit(both("a=1", "b=1"))
		c := r.client("c").write("t", "a=aborted", "b")
		r.MustMaintain()
		c.end(abort)
		r.Set("c=1")
		r.MustMaintain()
		require.Equal(t, "0:a=1 1:b=1 6:c=1", r.read("t"))
		require.Equal(t, "1", r.Lookup("a"))
		r.RequireEverywhere("0:a=1", "1:b=1", "6:c=1")
	})
}

func TestAMarkerOutlivesItsRecordsAndThenGoes(t *testing.T) {
	withRig(t, one, clustertest.Compacted, func(t *testing.T, r rig) {
		clean := func() {
			r.Set("z=1")
			r.MustMaintain()
		}
		r.commit(both("a=1"))
		r.commit(both("b=1"))
		r.client("c").write("t", "a=aborted").end(abort)
		r.Set("b=2")
		clean()
		clean()
		require.Equal(t, []int64{1, 5}, r.markers())
		r.Idle(2 * time.Hour)
		require.Equal(t, []int64{1}, r.markers())

		require.NoError(t, r.Close())
		for _, name := range logdir.SnapshotNames {
			require.NoError(t, r.Disk.Remove(filepath.Join(clustertest.ReplicaDir(0, "t-0"), name)))
		}
		r.Reopen()
		r.RequireOffsets(0, 9)
		require.Equal(t, "0:a=1 6:b=2 8:z=1", r.read("t"))
	})
}

func TestRetentionWaitsForAnOpenTransaction(t *testing.T) {
	withRig(t, one, partlog.TopicConfig{MaxAge: time.Minute}, func(t *testing.T, r rig) {
		c := r.client("c").write("t", "a=1")
		r.Idle(3 * time.Minute)
		r.RequireOffsets(0, 1)
		c.end(commit)
		r.Idle(3 * time.Minute)
		r.RequireOffsets(2, 2)
	})
}

func TestAbortsStayHiddenWhicheverSideFileIsLost(t *testing.T) {
	folder := clustertest.ReplicaDir(0, "t-0")
	for _, lost := range [][]string{logdir.SnapshotNames, {logdir.StateName}, append([]string{logdir.StateName}, logdir.SnapshotNames...)} {
		withRig(t, one, partlog.TopicConfig{SegmentBytes: 100}, func(t *testing.T, r rig) {
			r.client("c").write("t", "a=1").end(abort)
			r.Set("b=1", "c=1")
			require.NoError(t, r.Close())
			for _, name := range lost {
				require.NoError(t, r.Disk.Remove(filepath.Join(folder, name)))
			}
			require.Equal(t, "2:b=1 3:c=1", readOf(t, r.readOnly()))
			r.Reopen()
			require.Equal(t, "2:b=1 3:c=1", r.read("t"))
		})
	}
}

func TestVerifyFindsABadSnapshotAndRepairReplacesIt(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.client("c").write("t", "a=1").end(abort)
		path := filepath.Join(clustertest.ReplicaDir(0, "t-0"), logdir.RollSnapshotName)
		clustertest.EditFile(t, r.Disk, path, func(data []byte) []byte { return data[1:] })
		damage, err := r.Verify(t.Context())
		require.NoError(t, err)
		require.Len(t, damage, 1)
		require.Equal(t, path, damage[0].File)
		lost, err := r.Repair(t.Context())
		require.NoError(t, err)
		require.Empty(t, lost)
		require.Empty(t, clustertest.DamageIn(t, r.Cluster.Cluster))
	})
}

func TestAnAbortedValueThatOneReplicaHasDroppedIsNoDamage(t *testing.T) {
	withRig(t, three, clustertest.Compacted, func(t *testing.T, r rig) {
		r.client("c").write("t", "a=aborted").end(abort)
		r.Set("b=1")
		r.Idle(time.Second)
		cleaned := r.partition("t").Replicas.Replica(r.Follower()).Log()
		require.NoError(t, compaction.Policy{}.Compact(t.Context(), cleaned))
		require.Empty(t, clustertest.DamageIn(t, r.Cluster.Cluster))
	})
}

func TestRepairRestoresALostAbortMarker(t *testing.T) {
	withRig(t, one, partlog.TopicConfig{SegmentBytes: 100}, func(t *testing.T, r rig) {
		c := r.client("c").write("t", "a=aborted")
		c.end(abort)
		c.write("t", "b=1").end(commit)
		require.NoError(t, r.Close())
		clustertest.EditFile(t, r.Disk, clustertest.SegmentsIn(t, r.Disk, clustertest.ReplicaDir(0, "t-0"))[1], func(data []byte) []byte {
			data[record.HeaderSize+5] ^= 1
			return data
		})
		r.Reopen()
		lost, err := r.Repair(t.Context())
		require.NoError(t, err)
		require.Len(t, lost, 1)
		require.NoError(t, r.Backup(t.Context(), "/copy")) // which knows only the batches
		require.Equal(t, "2:b=1", readOf(t, clustertest.OpenDir(t, "/copy", partlog.Options{FS: r.Disk})))
	})
}

func TestABackupAtEachStepOfATransactionHoldsAllOrNothing(t *testing.T) {
	for _, step := range []struct {
		folder string
		write  int64
		want   string
	}{{"u-0", 1, "0:a=1"}, {"__partlog_transactions-0", 1, "0:a=1"}, {"u-0", 2, "0:a=1 2:a=2"}} {
		withRig(t, one, plain, func(t *testing.T, r rig) {
			r.commit(both("a=1"))
			defer r.holdWrites(step.folder, step.write)()
			r.start(both("a=2"))
			clustertest.Put(t, clustertest.EnsureTopic(t, r, "other", plain), "so that the journal is synced")
			for i, source := range []*partlog.Cluster{r.Cluster.Cluster, r.readOnly()} {
				dir := fmt.Sprint("/copy-", i)
				require.NoError(t, source.Backup(t.Context(), dir))
				for _, readOnly := range []bool{true, false} {
					restored := clustertest.OpenDir(t, dir, partlog.Options{FS: r.Disk, ReadOnly: readOnly})
					require.Equal(t, step.want, read(t, restored, "t"))
					require.Equal(t, step.want, read(t, restored, "u"))
				}
			}
		})
	}
}

func TestAReadOnlyBackupLeavesOutTransactionsThatOvertakeIt(t *testing.T) {
	withRig(t, one, plain, func(t *testing.T, r rig) {
		r.commit(both("a=1"))
		var overtook atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpMkdir && call.Path == "/copy/broker-0/u-0" && !overtook.Swap(true) { // "t" has been copied
				r.commit(both("a=2"))
				r.commit(expecting(writing(to("u", "a=3")), r.current("u", "a")))
			}
			return nil
		})
		require.NoError(t, r.readOnly().Backup(t.Context(), "/copy"))
		require.True(t, overtook.Load())
		restored := clustertest.OpenDir(t, "/copy", partlog.Options{FS: r.Disk})
		require.Equal(t, "0:a=1", read(t, restored, "t"))
		require.Equal(t, "0:a=1", read(t, restored, "u"))
	})
}
