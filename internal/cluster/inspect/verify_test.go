package inspect_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func TestVerifyReportsByFileAndOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 3)
		require.Empty(t, clustertest.DamageIn(t, clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})))
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "t-0"), "value-3")
		require.NoError(t, vfs.WriteFile(disk, clustertest.ReplicaDir(1, "t-0")+"/00000000000000000004.timeindex", []byte("junk")))
		clustertest.RemoveTree(t, disk, clustertest.ReplicaDir(2, "t-0"))
		require.NoError(t, disk.Remove(clustertest.MemDir+"/metadata.1"))

		before := clustertest.Snapshot(t, disk, clustertest.MemDir)
		require.Equal(t, []string{
			"metadata.1 offset -1",
			"broker-2/t-0 offset 0",
			"broker-0/t-0/00000000000000000002.log offset 3",
			"broker-1/t-0/00000000000000000004.timeindex offset -1",
		}, clustertest.DamageIn(t, clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})))
		require.Equal(t, before, clustertest.Snapshot(t, disk, clustertest.MemDir))

		c := clustertest.OpenOn(t, disk, partlog.Options{})
		lost, err := c.Repair(t.Context())
		require.NoError(t, err)
		require.Empty(t, lost)
		require.Empty(t, clustertest.DamageIn(t, c))
		require.Equal(t, clustertest.EightValues, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
	})
}

func TestVerifyFindsReplicasThatDisagree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 2)
		clustertest.EditFile(t, disk, clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(1, "t-0"))[3], func(data []byte) []byte {
			var builder record.Builder
			require.NoError(t, builder.Add(&record.Record{Value: []byte("forgery")}, time.Now(), 1000))
			batch, err := builder.Finish(record.None, nil)
			require.NoError(t, err)
			batch.Stamp(6, record.Batch(data).Epoch())
			copy(data, batch)
			return data
		})
		found := clustertest.DamageIn(t, clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true}))
		require.Equal(t, []string{"broker-1/t-0/00000000000000000006.log offset 6"}, found)
	})
}

// refuseCalls fails every call of a kind to a path with that ending.
func refuseCalls(disk *vfs.Mem, op vfs.Op, ending string) {
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == op && strings.HasSuffix(c.Path, ending) {
			return errors.New("injected disk error")
		}
		return nil
	})
}

func TestSegmentWhoseFileIsYetToBeMadeIsNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 1)
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		refuseCalls(disk, vfs.OpOpen, "08.log")
		_, err := c.Produce(t.Context(), "t", clustertest.WithValues("value-8")...)
		require.Error(t, err)
		disk.Intercept(nil)
		require.Empty(t, clustertest.DamageIn(t, c))
	})
}

func TestHalfRemovedCopyFromAnEarlierStayIsNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, c := clustertest.TwoShrinkableReplicas(t)
		refuseCalls(disk, vfs.OpRemove, clustertest.ReplicaDir(1, "t-0")+"/00000000000000000004.log")
		require.NoError(t, c.Reassign(t.Context(), "t", 0, []int{0}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, c.Reassign(ctx, "t", 0, []int{0, 1}), context.DeadlineExceeded)
		require.Empty(t, clustertest.DamageIn(t, c))
		require.Empty(t, clustertest.DamageIn(t, clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})))
	})
}

func TestReplicaThatIsMovedAwayUnderAReadOnlyVerifyIsNoDamage(t *testing.T) {
	clustertest.MoveAtEachCall(t, nil, 1, 0, func(t *testing.T, readOnly *partlog.Cluster, call int64) {
		require.Empty(t, clustertest.DamageIn(t, readOnly), "at call %d", call)
	})
}

func TestFolderThatGoesFileByFileUnderAReadOnlyVerifyIsNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, c := clustertest.TwoShrinkableReplicas(t)
		clustertest.PutEach(t, clustertest.Must(c.Topic("t")), "value-8")
		reader, dir := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true}), clustertest.ReplicaDir(1, "t-0")
		var begun, moved, gone atomic.Bool
		disk.Intercept(func(call vfs.Call) error {
			switch {
			case call.Op == vfs.OpRead && filepath.ToSlash(call.Path) == clustertest.ReplicaDir(0, "t-0")+"/00000000000000000002.log" && !begun.Swap(true):
				defer moved.Store(true)
				return c.Reassign(t.Context(), "t", 0, []int{0})
			case call.Op == vfs.OpRemove && strings.HasSuffix(call.Path, ".state") && !moved.Load():
				return errors.New("injected disk error")
			case call.Op == vfs.OpList && filepath.ToSlash(call.Path) == dir && moved.Load() && !gone.Swap(true):
				clustertest.RemoveTree(t, disk, dir)
			}
			return nil
		})
		require.Empty(t, clustertest.DamageIn(t, reader))
		require.True(t, gone.Load())
	})
}

func TestReplicasOfATopicThatIsNoLongerCompactedMayDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.OpenOn(t, vfs.NewMem(), partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{MinISR: 1})
		compact := func(on bool) {
			require.NoError(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Compact = on }))
		}
		require.NoError(t, errors.Join(c.Reassign(t.Context(), "t", 0, []int{0, 1, 2}), c.StopBroker(t.Context(), 1)))
		for range 3 {
			clustertest.Must(topic.Produce(t.Context(), partlog.Record{Key: []byte("k"), Value: []byte("v")}))
		}
		require.NoError(t, c.StopBroker(t.Context(), 0))
		compact(true)
		require.NoError(t, c.Maintain(t.Context()))
		compact(false)
		// Broker 0 has every record, and broker 1 copies what the cleaner has left on broker 2.
		require.NoError(t, errors.Join(c.StartBroker(t.Context(), 1), c.StartBroker(t.Context(), 0)))
		require.Empty(t, clustertest.DamageIn(t, c))
	})
}

func TestBatchThatOneReplicaLostInARepairIsDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.EightBatches(t, 2)
		clustertest.FlipIn(t, disk, clustertest.ReplicaDir(1, "t-0"), "value-3")
		alone := clustertest.Must(log.Open(clustertest.ReplicaDir(1, "t-0"), log.Config{FS: disk, Replicated: true}))
		require.NotEmpty(t, clustertest.Must(alone.Repair(t.Context())))
		require.NoError(t, alone.Close())
		c := clustertest.OpenOn(t, disk, partlog.Options{})
		synctest.Wait()
		require.NotEmpty(t, clustertest.DamageIn(t, c))
	})
}
