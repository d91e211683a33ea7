package integration_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

type memoryStore struct {
	mu     sync.Mutex
	state  []byte
	saves  int
	before func() error // of each save
}

func (s *memoryStore) Load(context.Context) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, nil
}

func (s *memoryStore) Save(_ context.Context, state []byte) error {
	s.mu.Lock()
	before := s.before
	s.mu.Unlock()
	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
	s.saves++
	return nil
}

func (s *memoryStore) intercept(before func() error) (saves int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = before
	return s.saves
}

func wiredTo(t *testing.T, cfg controller.Config) partlog.Options {
	ctl, err := controller.New(cfg)
	require.NoError(t, err)
	return partlog.Options{Brokers: 3, Controller: ctl, FS: vfs.NewMem()}
}

func TestControllerServesOneClusterAtATime(t *testing.T) {
	o := wiredTo(t, controller.Config{Store: &memoryStore{}})
	require.ErrorIs(t, o.Controller.BalanceLeaders(t.Context()), partlog.ErrClosed)
	c := partlogtest.New(t, o)
	clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a")
	_, err := partlog.Open("/other", o)
	require.ErrorIs(t, err, partlog.ErrInvalid)

	again := c.PowerCut()
	require.ErrorIs(t, c.DeleteTopic(t.Context(), "t"), partlog.ErrClosed, "the closed cluster has lost the controller")
	require.Equal(t, []string{"a"}, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, again, "t", partlog.TopicConfig{})))
	require.NoError(t, again.Close())
	clustertest.RequireRefused(t, o.FS, partlog.Options{}, partlog.ErrCorrupt, "metadata is missing")
}

func TestNothingTakesEffectUntilItIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, down := &memoryStore{}, errors.New("the store is down")
		c := partlogtest.New(t, wiredTo(t, controller.Config{Store: store}))
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
		store.intercept(func() error { return down })
		_, err := c.EnsureTopic(t.Context(), "u", partlog.TopicConfig{})
		require.ErrorIs(t, err, down)
		require.ErrorIs(t, c.StopBroker(t.Context(), 0), down)
		require.Equal(t, []string{"t"}, c.Topics())
		clustertest.Put(t, topic, "a")

		c.Stall(2)
		written := make(chan error, 1)
		go func() { _, err := topic.Produce(t.Context(), clustertest.WithValues("b")...); written <- err }()
		time.Sleep(time.Minute)
		require.Empty(t, written, "the follower counts until its removal is saved")
		store.intercept(nil)
		require.NoError(t, <-written)
	})
}

func TestWaitingChangesShareOneSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, release := &memoryStore{}, make(chan struct{})
		c := partlogtest.New(t, wiredTo(t, controller.Config{Store: store}))
		names := clustertest.Numbered(0, 20)
		for _, name := range names {
			clustertest.EnsureTopic(t, c, name, partlog.TopicConfig{})
		}
		before := store.intercept(func() error { <-release; return nil })
		for _, name := range names {
			go func() { _ = c.DeleteTopic(t.Context(), name) }() // Topics shows the result
			synctest.Wait()
		}
		close(release)
		synctest.Wait()
		require.Empty(t, c.Topics())
		require.Equal(t, before+2, store.intercept(nil))
	})
}

type replicatorFunc func(context.Context, replica.Source, replica.FetchRequest) (replica.FetchReply, error)

func (f replicatorFunc) Fetch(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
	return f(ctx, leader, r)
}

func TestPartsMayCallClose(t *testing.T) {
	for _, part := range []string{"store", "placement", "replicator"} {
		clustertest.Bubble(t, part, func(t *testing.T) {
			var c *partlogtest.Cluster
			closed := make(chan error, 100)
			closeFrom := func(name string) {
				if name == part {
					closed <- c.Close()
				}
			}
			store := &memoryStore{}
			o := wiredTo(t, controller.Config{Store: store, Place: func(r controller.PlaceRequest) [][]int {
				closeFrom("placement")
				return controller.Spread(r)
			}})
			o.Replicator = replicatorFunc(func(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
				closeFrom("replicator")
				return leader.Fetch(ctx, r)
			})
			c = partlogtest.New(t, o)
			store.intercept(func() error { closeFrom("store"); return nil })
			_, _ = c.EnsureTopic(t.Context(), "t", partlog.TopicConfig{}) // it may finish first
			require.NoError(t, <-closed)
			_, err := c.Topic("t")
			require.ErrorIs(t, err, partlog.ErrClosed)
		})
	}
}

func TestPlacementIsFollowedOrRefused(t *testing.T) {
	var plan [][]int
	c := partlogtest.New(t, wiredTo(t, controller.Config{Place: func(controller.PlaceRequest) [][]int { return plan }}))
	cfg := partlog.TopicConfig{Partitions: 2, Replicas: 2}
	for _, plan = range [][][]int{nil, {{0, 1}}, {{0, 1}, {0}}, {{0, 1}, {2, 2}}, {{0, 1}, {2, 3}}, {{0, -1}, {0, 1}}} {
		_, err := c.EnsureTopic(t.Context(), "t", cfg)
		require.ErrorIs(t, err, partlog.ErrInvalid)
		require.ErrorContains(t, err, "placement func")
		require.Empty(t, c.Topics())
	}
	plan = [][]int{{2, 0}, {2, 1}}
	topic := clustertest.EnsureTopic(t, c, "t", cfg)
	for n, want := range plan {
		status := clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, n))
		require.Equal(t, want, status.Replicas)
		require.Equal(t, 2, status.Leader)
	}
}

func TestFollowerWhoseFetchVanishedComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		vanish := make(chan struct{}, 2)
		c := partlogtest.New(t, partlog.Options{Brokers: 2, Replicator: replicatorFunc(
			func(ctx context.Context, leader replica.Source, r replica.FetchRequest) (replica.FetchReply, error) {
				select {
				case <-vanish:
					<-ctx.Done()
					return replica.FetchReply{}, ctx.Err()
				default:
					return leader.Fetch(ctx, r)
				}
			})})
		topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{MinISR: 1})
		synctest.Wait()
		vanish <- struct{}{}
		vanish <- struct{}{}
		clustertest.Put(t, topic, "a")
		require.Equal(t, []int{0}, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).ISR)
		time.Sleep(time.Minute)
		require.Equal(t, []int{0, 1}, clustertest.StatusOf(t, clustertest.PartitionOf(t, topic, 0)).ISR)
	})
}

func TestLoggerHearsOfElectionsAndCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard bytes.Buffer
		disk := vfs.NewMem()
		c := partlogtest.New(t, partlog.Options{Brokers: 3, FS: disk, Logger: slog.New(slog.NewTextHandler(&heard, nil))})
		clustertest.Put(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a")
		c.Crash(0)
		clustertest.EditFile(t, disk, clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0"))[0], func(data []byte) []byte { return append(data, "torn"...) })
		c.Restart(0)
		synctest.Wait()
		for _, words := range []string{
			`"controller elected" broker=1`, `"leader elected" topic=t partition=0 leader=1 epoch=2`,
			`"ISR changed" topic=t partition=0 from="[0 1 2]" to="[1 2]"`, `"cut a torn tail"`,
		} {
			require.Contains(t, heard.String(), words)
		}
	})
}
