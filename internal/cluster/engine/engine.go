// Package engine is the one way into a cluster's logs. It has the topics and their routing. Every write, an
// application's or the cluster's own, is an Append on one of its Partitions.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/cleanup"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/internal/storage/headroom"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// Config is what an Engine is made from.
type Config struct {
	Dir          string
	Format       *datadir.Format
	FS           *vfs.Limited
	BackupFS     vfs.FS        // outside the cluster's budget
	Headroom     *headroom.FS  // under FS
	DiskWatch    *diskwatch.FS // between FS and Headroom
	MaxDiskBytes int64
	Registry     *registry.Registry
	Replicator   replica.Replicator
	Logger       *slog.Logger
}

// An Engine is safe for concurrent use.
type Engine struct {
	Config
	Brokers *broker.Set
	Budget  *budget.Budget // nil: none
	Cleanup *cleanup.Scheduler
	Codecs  record.Codecs
	Above   hidden.Shelf // the cluster's parts that the Kafka listener shares
	// Deletions holds back DeleteBefore.
	Deletions wake.Gate
	// Coordinator is the transactions', which lies above this package. txn.Of gives it its type.
	Coordinator interface {
		Settle(context.Context, *Partition) error
	}

	keys     *lookup.Pool
	watchers wake.Watchers
	roles    wake.Callbacks[func(*broker.Replica)]
	appends  wake.Gate     // closed while an Instant is taken
	poller   leader.Poller // for a read-only cluster

	mu     sync.Mutex // held to change topics, or to end them all
	topics atomic.Pointer[map[string]*Topic]
	view   atomic.Pointer[registry.View] // that topics was made from
}

// Open starts every broker, and returns once each partition has a leader or is known to be offline. If it fails, it
// closes the registry.
func Open(ctx context.Context, c Config) (*Engine, error) {
	e := &Engine{Config: c, keys: lookup.NewPool(lookup.DefaultKeys)}
	e.poller.Shared = c.Registry.Refresh
	brokers, readOnly := c.Registry.View().Brokers, c.Registry.ReadOnly()
	if !readOnly && c.MaxDiskBytes != 0 {
		if err := budget.Check(c.MaxDiskBytes, brokers); err != nil {
			c.Registry.Close()
			return nil, err
		}
		e.Budget = budget.New(c.MaxDiskBytes, func() budget.Snapshot { return e.Brokers.Usage() }, c.FS.Bytes)
		e.Budget.RetireJournals = func() { e.Brokers.RetireJournals() }
		c.Registry.UseBudget(e.Budget.Afford)
	}
	e.Cleanup = cleanup.New(brokers, e.Budget, &e.Codecs, c.Logger)
	e.Brokers = broker.NewSet(broker.Config{
		Dir: c.Dir, Format: c.Format, FS: c.FS, Headroom: c.Headroom, Budget: e.Budget, Registry: c.Registry, Replicator: c.Replicator,
		Codecs: &e.Codecs, Logger: c.Logger, OnServe: e.served, OnClose: e.Cleanup.Closing, OnApply: e.Cleanup.Apply,
		DiskWatch: c.DiskWatch, OnFrozen: e.Cleanup.Frozen, OnFull: e.Cleanup.Full,
	})
	e.topics.Store(&map[string]*Topic{})
	e.apply()
	c.Registry.Watch(e.apply)
	if readOnly {
		return e, nil
	}
	var err error
	if c.Registry.View().Format2 { // a format file that was lost has been written again as 1
		err = c.Format.Set(2)
	}
	if err == nil {
		err = e.Brokers.StartAll(ctx)
	}
	for name, t := range e.Topics() {
		if t.resumeRouting(); t.State().Internal && err == nil {
			err = c.Registry.EnsureInternal(ctx, name) // it spreads over brokers that have been added
		}
	}
	if err != nil {
		_ = e.Close() // it would only repeat the cause
		return nil, err
	}
	return e, nil
}

// Err is ErrClosed once closing has begun.
func (e *Engine) Err() error { return e.Brokers.Err() }

// Watch calls w after each change of the metadata, and at Close. w must not block.
func (e *Engine) Watch(w func()) (stop func()) { return e.watchers.Add(w) }

// Topics returns every topic, internal and staged ones included. The caller must not change the map.
func (e *Engine) Topics() map[string]*Topic { return *e.topics.Load() }

// Topic returns a topic that users can see.
func (e *Engine) Topic(name string) (*Topic, error) {
	if err := e.Err(); err != nil {
		return nil, err
	}
	if err := e.Registry.Refresh(); err != nil {
		return nil, err
	}
	if t := e.Topics()[name]; t != nil && t.handOut() {
		return t, nil
	}
	if err := registry.CheckName(name); err != nil {
		return nil, fmt.Errorf("%w: %w", log.ErrNotFound, err)
	}
	return nil, fmt.Errorf("topic %q: %w", name, log.ErrNotFound)
}

// TopicNames returns the names of the topics that users can see, sorted.
func (e *Engine) TopicNames() []string {
	_ = e.Registry.Refresh() // without it, the names are the last known
	topics := e.Topics()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(topics)), func(name string) bool { return !topics[name].visible() })
}

// Partition returns nil if the partition's topic has been deleted.
func (e *Engine) Partition(key topicpart.Key) *Partition {
	if t := e.Topics()[key.Topic]; t != nil && t.ID == key.TopicID {
		return t.State().Partitions[key.Partition]
	}
	return nil
}

// Internal returns the one partition of an internal topic. If there is none, it is nil unless create is set.
func (e *Engine) Internal(ctx context.Context, name string, create bool) (*Partition, error) {
	err := e.Registry.Refresh()
	if err == nil && create && e.Topics()[name] == nil {
		err = e.Registry.EnsureInternal(ctx, name)
	}
	if t := e.Topics()[name]; t != nil && err == nil {
		return t.State().Partitions[0], nil
	}
	return nil, err
}

// Maintain runs retention and compaction on every replica whose broker runs.
func (e *Engine) Maintain(ctx context.Context) error {
	if err := e.Brokers.CheckWritable(ctx); err != nil {
		return err
	}
	return errors.Join(e.Cleanup.Maintain(ctx, e.Brokers.Partitions("")), e.Err())
}

// Settle is [broker.Set.Settle], also for a change that the caller has only seen in the registry. Another call made
// that one, and the engine may not have been told of it yet.
func (e *Engine) Settle(ctx context.Context, topic string) error {
	if e.view.Load() != e.Registry.View() {
		e.apply()
	}
	return e.Brokers.Settle(ctx, topic)
}

// apply takes the registry's new metadata.
func (e *Engine) apply() {
	e.mu.Lock()
	view := e.Registry.View()
	topics := make(map[string]*Topic, len(view.Topics))
	var deleted []*Topic
	for name, t := range e.Topics() {
		if meta := view.Topics[name]; meta != nil && meta.ID == t.ID {
			topics[name] = t
		} else {
			t.ended.Store(true) // before the brokers wake its callers
			deleted = append(deleted, t)
		}
	}
	e.Brokers.Apply(view)
	for name, meta := range view.Topics {
		if topics[name] == nil {
			topics[name] = &Topic{engine: e, Name: name, ID: meta.ID}
			topics[name].ended.Store(e.Err() != nil)
		}
		topics[name].update(meta)
	}
	e.topics.Store(&topics)
	e.view.Store(view)
	e.mu.Unlock()
	for _, t := range deleted {
		t.release()
	}
	e.watchers.Call()
}

// BeginClose makes every call fail with ErrClosed from now on.
func (e *Engine) BeginClose() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.Brokers.BeginClose()
	for _, t := range e.Topics() {
		t.ended.Store(true)
	}
}

// Close ends every call, and closes every replica.
func (e *Engine) Close() error {
	e.BeginClose()
	return e.Brokers.Close(func() {
		for _, t := range e.Topics() {
			t.release()
		}
		e.watchers.Call()
	})
}
