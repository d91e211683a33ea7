package clustertest

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/vfs"
)

// A TopicRig is a cluster in virtual time, with the topic "t" whose first partition is Partition.
type TopicRig struct {
	*partlogtest.Cluster
	T         *testing.T
	Options   partlog.Options
	Disk      *vfs.Mem
	Topic     *partlog.Topic
	Partition *partlog.Partition
}

func WithTopicRig(t *testing.T, o partlog.Options, cfg partlog.TopicConfig, test func(*testing.T, *TopicRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &TopicRig{T: t, Options: o, Disk: vfs.NewMem()}
		r.Options.FS = r.Disk
		r.Cluster = partlogtest.New(t, r.Options)
		EnsureTopic(t, r, "t", cfg)
		r.Use(r.Cluster)
		test(t, r)
	})
}

// Use points the rig at a cluster that was opened anew.
func (r *TopicRig) Use(c *partlogtest.Cluster) {
	r.Cluster = c
	r.Topic = EnsureTopic(r.T, c, "t", partlog.TopicConfig{})
	r.Partition = PartitionOf(r.T, r.Topic, 0)
}

func (r *TopicRig) Reopen() {
	r.T.Helper()
	require.NoError(r.T, r.Close())
	r.Use(partlogtest.New(r.T, r.Options))
}

// Idle lets virtual time pass, and the background come to rest.
func (r *TopicRig) Idle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *TopicRig) MustMaintain() {
	r.T.Helper()
	require.NoError(r.T, r.Maintain(r.T.Context()))
}

func (r *TopicRig) Alter(edit func(*partlog.TopicConfig)) {
	r.T.Helper()
	require.NoError(r.T, r.AlterTopic(r.T.Context(), "t", edit))
}

func (r *TopicRig) Leader() int { return StatusOf(r.T, r.Partition).Leader }

// Follower is one of three replicas.
func (r *TopicRig) Follower() int { return (r.Leader() + 1) % 3 }

// Lead moves the lead to one of three brokers.
func (r *TopicRig) Lead(broker int) {
	r.T.Helper()
	require.NoError(r.T, r.Reassign(r.T.Context(), "t", 0, []int{broker, (broker + 1) % 3, (broker + 2) % 3}))
	require.Equal(r.T, broker, r.Leader())
}

func (r *TopicRig) RequireOffsets(first, next int64) {
	r.T.Helper()
	gotFirst, gotNext, err := r.Partition.Offsets(r.T.Context())
	require.NoError(r.T, err)
	require.Equal(r.T, []int64{first, next}, []int64{gotFirst, gotNext})
}

func (r *TopicRig) Seek(group string, offset int64) {
	r.T.Helper()
	require.NoError(r.T, r.SeekGroup(r.T.Context(), group, "t", partlog.AtOffset(offset)))
}

// Set produces each change as a batch of its own.
func (r *TopicRig) Set(changes ...string) {
	r.T.Helper()
	for _, text := range changes {
		_, err := r.Topic.Produce(r.T.Context(), Change(text))
		require.NoError(r.T, err)
	}
}

// Held reads a replica's own files.
func (r *TopicRig) Held(broker int, partition string) (changes []string) {
	r.T.Helper()
	synctest.Wait()
	l, err := log.Open(ReplicaDir(broker, partition), log.Config{FS: r.Disk, ReadOnly: true})
	require.NoError(r.T, err)
	defer l.Close()
	first, _ := l.Offsets()
	for record, err := range l.Read(r.T.Context(), first) {
		require.NoError(r.T, err)
		changes = append(changes, ChangeText(record))
	}
	return changes
}

func (r *TopicRig) RequireEverywhere(changes ...string) {
	r.T.Helper()
	for _, broker := range StatusOf(r.T, r.Partition).Replicas {
		require.Equal(r.T, changes, r.Held(broker, "t-0"), "broker %d", broker)
	}
}

// Lookup gives "-" for a key that is not found.
func (r *TopicRig) Lookup(key string) string {
	r.T.Helper()
	found, err := r.Topic.Lookup(r.T.Context(), []byte(key))
	if err != nil {
		require.ErrorIs(r.T, err, partlog.ErrNotFound)
		require.EqualValues(r.T, -1, found.Offset)
		return "-"
	}
	require.Equal(r.T, key, string(found.Key))
	return string(found.Value)
}

// CountCalls counts the disk calls from now on.
func (r *TopicRig) CountCalls() *atomic.Int64 {
	synctest.Wait()
	calls := new(atomic.Int64)
	r.Disk.Intercept(func(vfs.Call) error {
		calls.Add(1)
		return nil
	})
	return calls
}

// Size is that of all files under dir, once the background has come to rest.
func (r *TopicRig) Size(dir string) (bytes int64) {
	synctest.Wait()
	entries, err := r.Disk.List(dir)
	require.NoError(r.T, err)
	for _, e := range entries {
		if path := dir + "/" + e.Name; e.Dir {
			bytes += r.Size(path)
		} else {
			size, err := r.Disk.Size(path)
			require.NoError(r.T, err)
			bytes += size
		}
	}
	return bytes
}

// Fill writes until the disk is full, and returns how many kibibytes went in.
func (r *TopicRig) Fill() (n int64) {
	r.T.Helper()
	for ; n < 100_000; n++ {
		at, err := r.Partition.Produce(r.T.Context(), Change(fmt.Sprint("fill-", n, "=", Kibibyte)))
		if err != nil {
			require.ErrorIs(r.T, err, partlog.ErrDiskFull)
			require.NotErrorIs(r.T, err, partlog.ErrUnknownOutcome)
			require.EqualValues(r.T, -1, at[0].Offset)
			return n
		}
	}
	require.FailNow(r.T, "the disk never filled")
	return n
}

// HoldCleaner stops each write of the cleaner's until release, and returns the folders that it has written in.
func HoldCleaner(r *TopicRig) (folders func() int, release func()) {
	var mu sync.Mutex
	seen, released := map[string]bool{}, make(chan struct{})
	r.Disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpWrite && strings.Contains(c.Path, ".log.") {
			mu.Lock()
			seen[filepath.Dir(c.Path)] = true
			mu.Unlock()
			<-released
		}
		return nil
	})
	return func() int {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return len(seen)
	}, func() { close(released) }
}
