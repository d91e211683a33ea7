package integration_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

func leadersOf(t *testing.T, topic *partlog.Topic, brokers int) []int {
	leads := make([]int, brokers)
	for n := range topic.Partitions() {
		leads[clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, n)).Leader]++
	}
	return leads
}

func TestLeadersStayEvenThroughFailureAndRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 12})
		require.Equal(t, []int{4, 4, 4}, leadersOf(t, topic, 3))
		require.NoError(t, c.StopBroker(t.Context(), 0))
		require.Equal(t, []int{0, 6, 6}, leadersOf(t, topic, 3))
		c.Restart(0)
		require.NoError(t, c.BalanceLeaders(t.Context()))
		require.Equal(t, []int{4, 4, 4}, leadersOf(t, topic, 3))
		for n := range 12 {
			require.NoError(t, c.Reassign(t.Context(), "t", n, []int{1, 2, 0}))
		}
		require.NoError(t, c.BalanceLeaders(t.Context()))
		require.Equal(t, []int{4, 4, 4}, leadersOf(t, clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{}), 3))
	})
}

func TestAddedBrokersTakePartitionsThatAreBeingWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := clustertest.ClosedCluster(t)
		c := clustertest.OpenOn(t, disk, partlog.Options{Brokers: 6})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		moved := make(chan error, 1)
		go func() { moved <- c.Reassign(t.Context(), "t", 0, []int{5, 4, 3}) }()
		clustertest.PutEach(t, topic, clustertest.Numbered(0, 200)...)
		require.NoError(t, <-moved)
		require.Equal(t, append([]string{"a", "b"}, clustertest.Numbered(0, 200)...), clustertest.ValuesOf(t, topic))
		status := clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0))
		require.Equal(t, 5, status.Leader)
		require.Equal(t, map[int]int64{3: 202, 4: 202, 5: 202}, status.Ends)
		require.NotContains(t, clustertest.Snapshot(t, disk, clustertest.MemDir), clustertest.ReplicaDir(0, "t-0")+"/")
	})
}

func TestMoveOutlastsItsCallerAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Replicas: 1}), "a")
		c.Crash(1)
		c.Crash(2)
		replaced := make(chan error)
		go func() { replaced <- c.Reassign(t.Context(), "t", 0, []int{1}) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, c.Reassign(ctx, "t", 0, []int{2}), context.DeadlineExceeded)
		require.ErrorIs(t, <-replaced, partlog.ErrConflict)

		topic := clustertest.EnsureTopic(t, c.PowerCut(), "t", partlog.TopicConfig{})
		synctest.Wait()
		require.Equal(t, []int{2}, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).Replicas)
		require.Equal(t, []string{"a"}, clustertest.ValuesOf(t, topic))
	})
}

func TestClusterWithNoBrokerRunningRefusesAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		require.NoError(t, c.StopBroker(t.Context(), 0))
		require.NoError(t, c.StopBroker(t.Context(), 0))
		require.Equal(t, -1, c.ControllerID())
		require.Equal(t, -1, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).Leader)
		_, err := c.EnsureTopic(t.Context(), "u", partlog.TopicConfig{})
		require.ErrorIs(t, err, partlog.ErrNotEnoughReplicas)
		_, err = topic.Produce(t.Context(), clustertest.WithValues("refused")...)
		require.ErrorIs(t, err, partlog.ErrNotEnoughReplicas)

		started := make(chan error)
		time.AfterFunc(time.Second, func() { started <- c.StartBroker(t.Context(), 0) })
		clustertest.Put(t, topic, "waited")
		require.NoError(t, <-started)
		require.Equal(t, []string{"waited"}, clustertest.ValuesOf(t, topic))
	})
}

func TestIdleWeekWithACrashIsQuick(t *testing.T) {
	start := time.Now()
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{Brokers: 3})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		clustertest.Put(t, topic, "before")
		c.Crash(clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).Leader)
		time.Sleep(7 * 24 * time.Hour)
		clustertest.Put(t, topic, "after")
		require.Equal(t, []string{"before", "after"}, clustertest.ValuesOf(t, topic))
	})
	t.Log("wall time:", time.Since(start))
}

func TestHungDiskHoldsUpNoAdministration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, release := vfs.NewMem(), make(chan struct{})
		c := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk})
		defer close(release)
		disk.Intercept(func(call vfs.Call) error {
			if strings.Contains(call.Path, "broker-2") {
				<-release
			}
			return nil
		})
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a")
		require.NoError(t, c.BalanceLeaders(t.Context()))
		require.NoError(t, c.DeleteTopic(t.Context(), "t"))
		require.NoError(t, c.StopBroker(t.Context(), 1))
		c.Crash(0)
	})
}
