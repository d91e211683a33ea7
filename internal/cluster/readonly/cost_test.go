package readonly_test

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/vfs"
)

func readOnlyTopic(t *testing.T, disk vfs.FS) *partlog.Topic {
	return clustertest.Must(clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true}).Topic("t"))
}

func TestIdleTailMakesFewDiskCallsForAPartition(t *testing.T) {
	const partitions, polls = 50, 10
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: partitions}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Topic, clustertest.Numbered(0, partitions)...)
		tail, seen := readOnlyTopic(t, r.Disk).Tail(t.Context(), partlog.Latest()), make(chan string, 2)
		go tail(func(r partlog.Record, err error) bool { seen <- string(r.Value); return err == nil })
		r.Idle(time.Second)
		calls := r.CountCalls()
		r.Idle(time.Second)
		require.LessOrEqual(t, calls.Load(), int64(polls*(4*partitions+10)))
		for _, before := range []func(){
			func() {},
			func() { r.Alter(func(cfg *partlog.TopicConfig) { cfg.SegmentBytes = 100 }) },
			func() {}, // each write now rolls
			func() {
				require.NoError(t, r.Partition.DeleteBefore(t.Context(), clustertest.StatusOf(t, r.Partition).HighWatermark))
			},
			func() {},
			r.Reopen,
		} {
			before()
			clustertest.Put(t, r.Partition, "news")
			r.Idle(100 * time.Millisecond)
			require.Len(t, seen, 1)
			require.Equal(t, "news", <-seen)
		}
	})
}

func TestReadOnlyGetCostsTheSameOnManySegments(t *testing.T) {
	allocated := func(segments int) (bytes uint64) {
		clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{SegmentBytes: 2 << 10}, func(t *testing.T, r *clustertest.TopicRig) {
			for range segments {
				clustertest.Put(t, r.Topic, clustertest.Kibibyte)
			}
			p := clustertest.PartitionOf(t, readOnlyTopic(t, r.Disk), 0)
			var before, after runtime.MemStats
			for range 2 {
				runtime.ReadMemStats(&before)
				for range 5 {
					clustertest.Must(p.Get(t.Context(), clustertest.Put(t, r.Topic, "news")[0].Offset))
				}
				runtime.ReadMemStats(&after)
			}
			bytes = after.TotalAlloc - before.TotalAlloc
		})
		return bytes
	}
	require.Less(t, allocated(500), 2*allocated(5))
}

func TestReadOnlyCallsBesideConstantRewritesHonourTheirContexts(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Topic, "a")
		require.NoError(t, r.Close())
		opened, unopened := clustertest.PartitionOf(t, readOnlyTopic(t, r.Disk), 0), clustertest.PartitionOf(t, readOnlyTopic(t, r.Disk), 0)
		clustertest.Must(opened.Get(t.Context(), 0))
		dir := clustertest.ReplicaDir(0, "t-0")
		rewrite := func() {
			stored := clustertest.Must(logdir.ReadState(r.Disk, dir))
			stored.Rewrites++
			file := logdir.NewStateFile(r.Disk, dir, stored)
			require.NoError(t, file.Write(&stored.State))
			require.NoError(t, file.Close())
		}
		var calm atomic.Bool
		r.Disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpList && !calm.Load() {
				rewrite()
			}
			return nil
		})
		for _, p := range []*partlog.Partition{opened, unopened} {
			rewrite()
			patient := make(chan error)
			go func() {
				_, err := p.Get(t.Context(), 0)
				patient <- err
			}()
			synctest.Wait()
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			_, err := p.Get(ctx, 0)
			cancel()
			require.Equal(t, 100*time.Millisecond, time.Since(began))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, <-patient, partlog.ErrConflict)
			require.InDelta(t, 2, time.Since(began).Seconds(), 0.5)

			time.Sleep(time.Hour)
			time.AfterFunc(time.Second, func() { calm.Store(true) })
			clustertest.Must(p.Get(t.Context(), 0))
			calm.Store(false)
			rewrite()
			time.AfterFunc(time.Second, func() { calm.Store(true) })
			require.EqualValues(t, 1, clustertest.StatusOf(t, p).HighWatermark)
			calm.Store(false)
		}
	})
}

func TestTopicThatWasKilledBeforeItsFirstElectionReadsAsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		writer := clustertest.OpenOn(t, disk, partlog.Options{})
		killed := make(chan *vfs.Mem, 1000)
		disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync || call.Op == vfs.OpMkdir || strings.Contains(call.Path, "metadata") {
				killed <- disk.Clone()
			}
			return nil
		})
		clustertest.EnsureTopic(t, writer, "t", partlog.TopicConfig{})
		synctest.Wait()
		disk.Intercept(nil)
		for began := time.Now(); len(killed) > 0; {
			disk := <-killed
			c := clustertest.OpenOn(t, disk, partlog.Options{ReadOnly: true})
			if len(c.Topics()) == 0 {
				continue
			}
			topic := clustertest.Must(c.Topic("t"))
			require.Empty(t, clustertest.ValuesOf(t, topic))
			require.Empty(t, clustertest.DamageIn(t, c))
			require.NoError(t, c.Backup(t.Context(), "/backup"))
			require.Zero(t, time.Since(began))
			clustertest.Put(t, clustertest.Must(clustertest.OpenDir(t, "/backup", partlog.Options{FS: disk}).Topic("t")), "a")
			clustertest.Put(t, clustertest.Must(clustertest.OpenOn(t, disk, partlog.Options{}).Topic("t")), "b")
			require.Equal(t, []string{"b"}, clustertest.ValuesOf(t, topic))
		}
	})
}
