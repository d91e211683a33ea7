package budget_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

var (
	budgeted  = partlog.Options{Brokers: 3, MaxDiskBytes: clustertest.SmallBudget}
	workQueue = partlog.TopicConfig{UntilConsumedBy: []string{"g"}}
)

// blocksIn is what a folder takes on a disk with blocks of 4 KiB. Files may come and go meanwhile.
func blocksIn(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err == nil {
			if info, err := e.Info(); err == nil {
				bytes += (info.Size() + 4095) &^ 4095
			}
		}
		return nil
	})
	return bytes
}

func TestTenBudgetsPassThroughAFolderThatNeverOutgrowsOne(t *testing.T) {
	t.Run("real disk", func(t *testing.T) {
		dir := t.TempDir()
		passTenBudgets(t, clustertest.OpenDir(t, dir, partlog.Options{MaxDiskBytes: 2 * clustertest.SmallBudget}), func() int64 { return blocksIn(dir) })
	})
	t.Run("three brokers", func(t *testing.T) {
		clustertest.WithTopicRig(t, partlog.Options{Brokers: 3, MaxDiskBytes: 2 * clustertest.SmallBudget}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
			require.NoError(t, r.DeleteTopic(t.Context(), "t"))
			passTenBudgets(t, r.Cluster.Cluster, func() int64 { return r.Size(clustertest.MemDir) })
		})
	})
}

func passTenBudgets(t *testing.T, c *partlog.Cluster, size func() int64) {
	const budget, batch, valueBytes = 2 * clustertest.SmallBudget, 16, 4 << 10
	const records = 10 * budget / valueBytes
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, UntilConsumedBy: []string{"g"}, Sync: partlog.SyncNever()})
	consumer, err := c.NewConsumer(t.Context(), partlog.ConsumerConfig{Group: "g", Topics: []string{"t"}})
	require.NoError(t, err)

	// The consumer is as slow as can be: it takes a few records only when the producer has been refused.
	var got [2]int
	consume := func() {
		polled, err := consumer.Poll(t.Context(), 8*batch)
		require.NoError(t, err)
		for _, r := range polled {
			require.Equal(t, strconv.Itoa(got[r.Partition]), string(r.Key))
			got[r.Partition]++
		}
		require.NoError(t, consumer.Commit(t.Context()))
	}
	var peak int64
	for sent := 0; sent < records; {
		rs := make([]partlog.Record, batch)
		for i := range rs {
			rs[i] = partlog.Record{Key: []byte(strconv.Itoa(sent/(2*batch)*batch + i)), Value: make([]byte, valueBytes)}
		}
		_, err := clustertest.PartitionOf(t, topic, sent/batch%2).Produce(t.Context(), rs...)
		if err == nil {
			sent += batch
			continue
		}
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		peak = max(peak, size())
		consume()
	}
	for got[0]+got[1] < records {
		consume()
	}
	require.LessOrEqual(t, peak, int64(budget))
	require.Greater(t, peak, int64(budget/2))
}

// watchSize checks the folder before every disk call that could follow a peak.
func watchSize(r *clustertest.TopicRig, limit int64) {
	var mu sync.Mutex
	var walk func(disk *vfs.Mem, dir string) int64
	walk = func(disk *vfs.Mem, dir string) (bytes int64) {
		entries, _ := disk.List(dir)
		for _, e := range entries {
			if e.Dir {
				bytes += walk(disk, dir+"/"+e.Name)
			} else {
				size, _ := disk.Size(dir + "/" + e.Name)
				bytes += size
			}
		}
		return bytes
	}
	r.Disk.Intercept(func(c vfs.Call) error {
		if (c.Op == vfs.OpRemove || c.Op == vfs.OpRename) && strings.Contains(c.Path, ".log") && mu.TryLock() {
			defer mu.Unlock()
			assert.LessOrEqual(r.T, walk(r.Disk.Clone(), clustertest.MemDir), limit)
		}
		return nil
	})
	r.T.Cleanup(func() { r.Disk.Intercept(nil) })
}

func TestFullBudgetStillOpensReadsAndCommitsAndWritesResume(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, workQueue, func(t *testing.T, r *clustertest.TopicRig) {
		watchSize(r, clustertest.SmallBudget)
		n := r.Fill()
		require.Greater(t, 3*n<<10, int64(clustertest.SmallBudget/2))
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
		r.Use(r.PowerCut())
		require.Less(t, r.Fill(), int64(8), "the files that Open finds count")
		n = clustertest.StatusOf(t, r.Partition).HighWatermark
		require.Len(t, clustertest.ValuesOf(t, r.Partition), int(n))
		for i := range int64(1000) {
			r.Seek("other", i%n)
		}
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
		r.Seek("g", n)
		require.InDelta(t, n, r.Fill(), float64(n)/10, "the very next write finds the room")
	})
}

func TestConcurrentWritersNeverPassTheBudget(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{Partitions: 4}, func(t *testing.T, r *clustertest.TopicRig) {
		var writers sync.WaitGroup
		for i := range 32 {
			p := clustertest.PartitionOf(t, r.Topic, i%4)
			writers.Go(func() {
				var err error
				for err == nil {
					_, err = p.Produce(t.Context(), partlog.Record{Value: make([]byte, 100<<(i%10))})
				}
				assert.ErrorIs(t, err, partlog.ErrDiskFull)
			})
		}
		writers.Wait()
		require.InDelta(t, clustertest.SmallBudget*3/4, r.Size(clustertest.MemDir), clustertest.SmallBudget/4)
	})
}

func TestRoomIsKeptForFollowersThatAreAway(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{UntilConsumedBy: []string{"g"}, MinISR: 1}, func(t *testing.T, r *clustertest.TopicRig) {
		for range 100 {
			clustertest.Put(t, r.Partition, clustertest.Kibibyte)
		}
		for _, consumed := range []bool{false, true} {
			leader := r.Leader()
			r.Crash((leader + 1) % 3)
			r.Crash((leader + 2) % 3)
			if consumed {
				r.Seek("g", clustertest.StatusOf(t, r.Partition).HighWatermark)
			}
			require.Greater(t, r.Fill(), int64(150)) // what the leader frees, less one fetch for each follower
			r.Restart((leader + 1) % 3)
			r.Restart((leader + 2) % 3)
			require.Len(t, clustertest.StatusOf(t, r.Partition).ISR, 3)
			require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
		}
	})
}

func TestRoomIsKeptForTheCleanersOutput(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{MaxDiskBytes: clustertest.SmallBudget}, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		watchSize(r, clustertest.SmallBudget)
		_, err := r.Partition.Produce(t.Context(), clustertest.Change("large="+strings.Repeat(clustertest.Kibibyte, 600)), clustertest.Change("small=1"))
		require.NoError(t, err)
		r.Fill()
		r.Set("small")
		r.MustMaintain()
		_, err = r.Partition.Get(t.Context(), 1)
		require.ErrorIs(t, err, partlog.ErrNotFound)
	})
}

func TestTopicThatDropsOldDataIsNeverRefused(t *testing.T) {
	for name, cfg := range map[string]partlog.TopicConfig{
		"by size": {MaxBytes: clustertest.SmallBudget / 8},
		"by key":  {Compact: true, SegmentBytes: 1 << 30},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.WithTopicRig(t, budgeted, cfg, func(t *testing.T, r *clustertest.TopicRig) {
				watchSize(r, clustertest.SmallBudget)
				for i := range 600 { // most of the room is live
					r.Set(fmt.Sprint("k", i%60, "=", strings.Repeat(clustertest.Kibibyte, 4)))
				}
			})
		})
	}
}

func TestCompactedTopicThatFillsTheBudgetStillTakesDeletions(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, clustertest.Compacted, func(t *testing.T, r *clustertest.TopicRig) {
		watchSize(r, clustertest.SmallBudget)
		n := r.Fill()
		for i := range n {
			r.Set(fmt.Sprint("fill-", i))
		}
		r.Idle(3 * time.Hour)
		require.InDelta(t, n, r.Fill(), float64(n)/10)
	})
}

func TestDeletingMakesRoom(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		n := r.Fill()
		require.NoError(t, r.Partition.DeleteBefore(t.Context(), n/2))
		require.Greater(t, r.Fill(), n/4)
		require.NoError(t, r.DeleteTopic(t.Context(), "t"))
		r.Use(r.Cluster)
		require.InDelta(t, n, r.Fill(), float64(n)/10)
	})
}

func TestFolderOverALoweredBudgetOpensAndDrains(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, workQueue, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, strings.Repeat(clustertest.Kibibyte, 2<<10))
		r.Options.MaxDiskBytes = 1 << 20
		r.Reopen()
		require.Zero(t, r.Fill())
		r.Seek("g", 1)
		require.Greater(t, r.Fill(), int64(512))
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(1<<20))
	})
}

func TestSegmentsShrinkAsPartitionsAreAdded(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{MaxDiskBytes: 8 << 20}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.EnsureTopic(t, r, "wide", partlog.TopicConfig{Partitions: 15})
		synctest.Wait()
		for range 300 {
			clustertest.Put(t, r.Partition, clustertest.Kibibyte)
		}
		require.Len(t, clustertest.SegmentsIn(t, r.Disk, clustertest.ReplicaDir(0, "t-0")), 6)
	})
}

func TestReplicasThatDoNotFitAreNotMade(t *testing.T) {
	clustertest.WithTopicRig(t, budgeted, partlog.TopicConfig{Replicas: 1}, func(t *testing.T, r *clustertest.TopicRig) {
		_, err := r.EnsureTopic(t.Context(), "wide", partlog.TopicConfig{Partitions: 100})
		require.ErrorIs(t, err, partlog.ErrDiskFull)
		require.Equal(t, []string{"t"}, r.Topics())
		require.Greater(t, r.Fill(), int64(1000))
		require.ErrorIs(t, r.Reassign(t.Context(), "t", 0, []int{0, 1, 2}), partlog.ErrDiskFull)
		require.ErrorIs(t, r.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Replicas = 2 }), partlog.ErrDiskFull)
		require.ErrorIs(t, r.AlterTopic(t.Context(), "t", func(c *partlog.TopicConfig) { c.Partitions = 10_000 }), partlog.ErrDiskFull)
		r.Alter(func(c *partlog.TopicConfig) { c.MaxAge = clustertest.AWeek })
		require.EqualValues(t, 1, r.Stats().BudgetRefusals)
		require.LessOrEqual(t, r.Size(clustertest.MemDir), int64(clustertest.SmallBudget))
	})
}

func TestSmallestBudgetWorksAndASmallerOneIsRefused(t *testing.T) {
	for brokers, least := range map[int]int64{1: 128 << 10, 3: 256 << 10} {
		for _, budget := range []int64{-1, 1, least - 1} {
			disk := vfs.NewMem()
			require.NoError(t, disk.Mkdir(clustertest.MemDir))
			clustertest.RequireRefused(t, disk, partlog.Options{Brokers: brokers, MaxDiskBytes: budget}, partlog.ErrInvalid, "MaxDiskBytes")
		}
		clustertest.WithTopicRig(t, partlog.Options{Brokers: brokers, MaxDiskBytes: least}, workQueue, func(t *testing.T, r *clustertest.TopicRig) {
			watchSize(r, least)
			for range 15 {
				require.Positive(t, r.Fill())
				require.LessOrEqual(t, r.Size(clustertest.MemDir), least)
				r.Seek("g", clustertest.StatusOf(t, r.Partition).HighWatermark)
			}
			require.NoError(t, r.Close())
			_, err := partlog.Open(clustertest.MemDir, partlog.Options{FS: r.Disk, MaxDiskBytes: least - 1})
			require.ErrorIs(t, err, partlog.ErrInvalid)
			r.Reopen()
		})
	}
}
