package engine_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func TestTopicNamesAreRefusedOrKeptApart(t *testing.T) {
	disk := vfs.NewMem()
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	good := []string{"Orders", "a.b", "CON", "dot.", "-", "t", "t-0", strings.Repeat("x", 249)}
	for _, name := range good {
		clustertest.Put(t, clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{}), name)
	}
	before := clustertest.Snapshot(t, disk, "/")
	for _, name := range []string{"", ".", "..", "a/b", `a\b`, "../x", "é", "a b", "a\n", "\x1b[2J", "orders", "a_b", "nul.txt", "COM1.x", "__partlog_offsets", strings.Repeat("x", 250)} {
		_, err := c.EnsureTopic(t.Context(), name, partlog.TopicConfig{})
		require.ErrorIs(t, err, partlog.ErrInvalid, "%q", name)
		require.NotContains(t, err.Error(), "\x1b")
	}
	require.Equal(t, before, clustertest.Snapshot(t, disk, "/"))

	require.NoError(t, c.DeleteTopic(t.Context(), "Orders"))
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "orders", partlog.TopicConfig{}), "orders")
	good[0] = "orders"
	require.NoError(t, c.Close())
	c = clustertest.OpenOn(t, disk, partlog.Options{})
	require.Equal(t, slices.Sorted(slices.Values(good)), c.Topics())
	for _, name := range good {
		require.Equal(t, []string{name}, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{})))
	}
}

func TestBadConfigNamesItsField(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{Brokers: 2})
	clustertest.EnsureTopic(t, c, "existing", partlog.TopicConfig{})
	for field, configs := range map[string][]partlog.TopicConfig{
		"Partitions":      {{Partitions: -1}, {Partitions: 10_001}, {Partitions: 1<<31 - 1}},
		"Replicas":        {{Replicas: -1}, {Replicas: 3}},
		"MinISR":          {{MinISR: -1}, {MinISR: 3}},
		"MaxLagTime":      {{MaxLagTime: -time.Second}},
		"MaxLagRecords":   {{MaxLagRecords: -1}},
		"Sync":            {{Sync: partlog.SyncEvery(0)}, {Sync: partlog.SyncEvery(-1)}},
		"Compression":     {{Compression: 9}},
		"MaxBatchBytes":   {{MaxBatchBytes: -1}, {MaxBatchBytes: 128<<20 + 1}},
		"SegmentBytes":    {{SegmentBytes: -1}, {SegmentBytes: 2 << 30}},
		"MaxAge":          {{MaxAge: -time.Second}},
		"MaxBytes":        {{MaxBytes: -1}},
		"TombstoneAge":    {{TombstoneAge: -time.Second}},
		"UntilConsumedBy": {{UntilConsumedBy: []string{""}}},
		"Partitioner":     {{Partitioner: partition.Weighted(1, 2)}},
	} {
		for _, cfg := range configs {
			_, err := c.EnsureTopic(t.Context(), "t", cfg)
			require.ErrorIs(t, err, partlog.ErrInvalid, "%+v", cfg)
			require.ErrorContains(t, err, field)
			require.ErrorIs(t, c.AlterTopic(t.Context(), "existing", func(old *partlog.TopicConfig) { *old = cfg }), partlog.ErrInvalid)
			_, err = c.EnsureTopic(t.Context(), "existing", cfg)
			require.Error(t, err)
		}
	}
	_, err := c.EnsureTopic(t.Context(), "t", partlog.TopicConfig{Partitions: 10_000})
	require.ErrorIs(t, err, partlog.ErrInvalid, "the limit is the cluster's")
	require.Equal(t, []string{"existing"}, c.Topics())
}

func TestEnsureTopicNamesEachDifference(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{Brokers: 3})
	cfg := partlog.TopicConfig{
		Partitions: 2, Partitioner: partition.Ring(8), Sync: partlog.SyncEvery(time.Second), Compression: partlog.Zstd,
		MaxAge: time.Hour, UntilConsumedBy: []string{"b", "a"},
	}
	clustertest.EnsureTopic(t, c, "t", cfg)
	c = c.PowerCut()
	clustertest.EnsureTopic(t, c, "t", cfg)
	clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Replicas: 3, MinISR: 2, MaxLagTime: 10 * time.Second, UntilConsumedBy: []string{"a", "b"}})

	_, err := c.EnsureTopic(t.Context(), "t", partlog.TopicConfig{
		Partitions: 3, Partitioner: partition.Murmur2(), Sync: partlog.SyncAlways(), MaxAge: partlog.Forever, Compact: true, Compression: partlog.Zstd,
	})
	require.ErrorIs(t, err, partlog.ErrConfigMismatch)
	for _, field := range []string{"Partitions", "Partitioner", "Sync", `MaxAge is "1h0m0s", not "Forever"`, "Compact "} {
		require.ErrorContains(t, err, field)
	}
	require.NotContains(t, err.Error(), "Compression")
}

func TestRacingCallersMakeOneTopic(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	var callers sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		callers.Go(func() {
			if _, errs[i] = c.EnsureTopic(t.Context(), "t", partlog.TopicConfig{}); errs[i] == nil {
				errs[i] = c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Partitions++ })
			}
		})
	}
	callers.Wait()
	require.Equal(t, make([]error, 8), errs)
	require.Equal(t, 9, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}).Partitions())
}

type fixedPartitioner int

func (fixedPartitioner) Name() string { return "fixed" }

func (p fixedPartitioner) Route(partition.Route) int { return int(p) }

func TestTopicKeepsItsPartitioner(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	clustertest.EnsureTopic(t, c, "built-in", partlog.TopicConfig{Partitions: 3, Partitioner: partition.Weighted(0, 0, 1)})
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "custom", partlog.TopicConfig{Partitions: 3, Partitioner: fixedPartitioner(1)}), "a")
	c = c.PowerCut()

	require.Equal(t, 2, clustertest.Put(t, clustertest.EnsureTopic(t, c, "built-in", partlog.TopicConfig{}), "a")[0].Partition)
	custom := clustertest.EnsureTopic(t, c, "custom", partlog.TopicConfig{})
	require.NoError(t, c.AlterTopic(t.Context(), "custom", func(cfg *partlog.TopicConfig) { cfg.Partitions = 4 }))
	_, err := custom.Produce(t.Context(), clustertest.WithValues("b")...)
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorContains(t, err, `"fixed"`)

	clustertest.EnsureTopic(t, c, "custom", partlog.TopicConfig{Partitioner: fixedPartitioner(1)})
	require.Equal(t, 1, clustertest.Put(t, custom, "c")[0].Partition)
	require.Equal(t, []string{"a", "c"}, clustertest.ValuesOf(t, custom))

	wild := clustertest.EnsureTopic(t, c, "wild", partlog.TopicConfig{Partitioner: fixedPartitioner(1)})
	_, err = wild.Produce(t.Context(), clustertest.WithValues("a")...)
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorContains(t, err, `partitioner "fixed" chose partition 1 of 1`)
	require.Empty(t, clustertest.ValuesOf(t, wild))
}

func TestAlterTopicAppliesToARunningTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Replicas: 1, Sync: partlog.SyncNever()})
		clustertest.Put(t, topic, "a")
		require.NoError(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) {
			require.Equal(t, 16<<20, cfg.MaxBatchBytes)
			require.Equal(t, []string{"t"}, c.Topics(), "edit runs under no lock")
			cfg.Sync, cfg.MaxBatchBytes, cfg.Replicas, cfg.Partitions = partlog.SyncAlways(), 100, 3, 2
		}))
		_, err := topic.Produce(t.Context(), clustertest.WithValues(strings.Repeat("x", 100))...)
		require.ErrorIs(t, err, partlog.ErrTooLarge)
		clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "b")
		synctest.Wait()
		require.Equal(t, []int{0, 1, 2}, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).ISR)

		require.ErrorIs(t, c.AlterTopic(t.Context(), "t", func(cfg *partlog.TopicConfig) { cfg.Partitions = 1 }), partlog.ErrInvalid)
		require.ErrorIs(t, c.AlterTopic(t.Context(), "t", nil), partlog.ErrInvalid)
		require.ErrorIs(t, c.AlterTopic(t.Context(), "none", func(*partlog.TopicConfig) {}), partlog.ErrNotFound)
		require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{Partitions: 2})))
	})
}

func TestRecreatedTopicInheritsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
		old := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2})
		position := clustertest.Put(t, clustertest.PartitionOf(t, old, 0), "old", "older")[0].Next()
		tailed := make(chan error)
		go func() { _, err := clustertest.Collect(old.Tail(t.Context(), partlog.Earliest())); tailed <- err }()
		c.Crash(2)

		require.NoError(t, c.DeleteTopic(t.Context(), "t"))
		require.ErrorIs(t, <-tailed, partlog.ErrNotFound)
		require.ErrorIs(t, c.DeleteTopic(t.Context(), "t"), partlog.ErrNotFound)
		require.NotContains(t, clustertest.Snapshot(t, disk, clustertest.MemDir), clustertest.ReplicaDir(0, "t-0")+"/")
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		clustertest.Put(t, topic, "new")
		_, err := old.Produce(t.Context(), clustertest.WithValues("late")...)
		require.ErrorIs(t, err, partlog.ErrNotFound)

		c.Restart(2)
		require.NoError(t, c.Reassign(t.Context(), "t", 0, []int{2, 1, 0}))
		require.Equal(t, []string{"new"}, clustertest.ValuesOf(t, topic))
		require.NotContains(t, clustertest.Snapshot(t, disk, clustertest.MemDir), clustertest.ReplicaDir(2, "t-1")+"/")
		_, err = clustertest.Collect(topic.Read(t.Context(), partlog.From(position)))
		require.ErrorIs(t, err, partlog.ErrDiverged)
	})
}
