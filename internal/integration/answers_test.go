package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partition"
)

// Virtual time starts on a whole second, where no rounding shows.
func TestRecordIsFoundAtTheTimeJustBeforeItsWrite(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		for _, value := range clustertest.Numbered(0, 20) {
			time.Sleep(1234567 * time.Nanosecond)
			before := time.Now()
			clustertest.Put(t, r.Topic, value)
			require.Equal(t, []string{value}, clustertest.ValuesFrom(t, r.Topic, partlog.AtTime(before)))
		}
	})
}

func TestGroupLagCountsPartitionsAddedSinceTheLastCommit(t *testing.T) {
	clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
		clustertest.Put(t, r.Partition, "a", "b", "c")
		r.Seek("g", 1)
		r.Alter(func(c *partlog.TopicConfig) { c.Partitions = 2 })
		added := clustertest.PartitionOf(t, r.Topic, 1)
		clustertest.Put(t, added, clustertest.Numbered(0, 500)...)
		require.EqualValues(t, 502, r.Stats().GroupLag["g"])
		require.NoError(t, added.DeleteBefore(t.Context(), 100))
		require.EqualValues(t, 402, r.Stats().GroupLag["g"])
	})
}

func TestWriteWhoseCallerGaveUpIsCountedOnceCommitted(t *testing.T) {
	for _, leaderCrashes := range []bool{false, true} {
		clustertest.WithTopicRig(t, clustertest.ThreeBrokers, partlog.TopicConfig{}, func(t *testing.T, r *clustertest.TopicRig) {
			resume := r.Stall(r.Follower())
			for range 3 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				_, err := r.Partition.Produce(ctx, clustertest.WithValues("a", "b")...)
				cancel()
				require.ErrorIs(t, err, partlog.ErrUnknownOutcome)
			}
			require.Zero(t, r.Stats().RecordsIn)
			if leaderCrashes {
				r.Crash(r.Leader())
			}
			resume()
			r.Idle(time.Minute)
			clustertest.Put(t, r.Partition, "c")
			stats := r.Stats().Topics["t"]
			require.EqualValues(t, len(clustertest.ValuesOf(t, r.Partition)), stats.RecordsIn)
			require.Greater(t, stats.RecordsIn, int64(1))
			require.Equal(t, r.Stats().Topics["t"].BytesOut, stats.BytesIn)
		})
	}
}

// bySeq is a custom partitioner that deals records out in turn.
type bySeq string

func (name bySeq) Name() string           { return string(name) }
func (bySeq) Route(r partition.Route) int { return int(r.Seq % uint64(r.Partitions)) }

func TestLookupIsNotMisledByACustomPartitionersName(t *testing.T) {
	for _, p := range []partition.Partitioner{bySeq("weighted"), bySeq("ring(mine)"), bySeq("murmur2()"), partition.Canary(2, 0, bySeq("mine"))} {
		clustertest.WithTopicRig(t, partlog.Options{}, partlog.TopicConfig{Partitions: 3, Partitioner: p}, func(t *testing.T, r *clustertest.TopicRig) {
			for _, value := range clustertest.Numbered(0, 4) {
				r.Set("k=" + value)
				require.Equal(t, value, r.Lookup("k"), p.Name())
				time.Sleep(time.Second)
			}
		})
	}
}

func TestShortRunsSpreadTheirKeylessRecords(t *testing.T) {
	for _, c := range []struct {
		partitioner partition.Partitioner
		each, used  int
	}{
		{partition.Murmur2(), 1, 4}, {partition.Murmur2(), 4, 4}, {partition.Ring(8), 1, 4}, {partition.RoundRobin(), 1, 4},
		{partition.Weighted(1, 2, 1, 1), 1, 4}, {partition.Canary(0, 0.25, nil), 1, 4},
		{bySeq("mine"), 1, 1}, // its Seq restarts with the process
	} {
		config := partlog.TopicConfig{Partitions: 4, Partitioner: c.partitioner}
		clustertest.WithTopicRig(t, partlog.Options{}, config, func(t *testing.T, r *clustertest.TopicRig) {
			runs := map[int]int{}
			for range 24 {
				runs[clustertest.Put(t, clustertest.EnsureTopic(t, r, "t", config), clustertest.Numbered(0, c.each)...)[0].Partition]++
				r.Reopen()
			}
			require.Len(t, runs, c.used, "%s: %v", c.partitioner.Name(), runs)
		})
	}
}
