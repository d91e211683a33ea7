// Package broker hosts replicas. Each broker has a folder and obeys the registry's metadata; the Fleet is all of a
// cluster's brokers, and what would be the network between them and their clients.
package broker

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/headroom"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// Config is what all brokers share.
type Config struct {
	Dir          string
	FS           *vfs.Limited
	BackupFS     vfs.FS       // outside the cluster's budget
	Headroom     *headroom.FS // under FS
	MaxDiskBytes int64
	Registry     *registry.Registry
	Replicator   replica.Replicator
	Logger       *slog.Logger
}

// A Fleet is safe for concurrent use.
type Fleet struct {
	Config
	Codecs   record.Codecs
	Counters Counters

	topics         atomic.Pointer[map[string]*Topic]
	watchers       wake.Watchers
	incarnations   atomic.Int64
	opened, closed atomic.Bool
	upkeep         upkeep
	budget         *budget // nil: none
	keys           *lookup.Pool

	mu        sync.Mutex
	brokers   []*broker // by id; nil while it is down
	changing  []bool    // by id: it is being started or stopped
	repairing bool
	changes   int // counts broadcasts of changed
	changed   wake.Signal
}

// A Handle lets the project's other packages reach the fleet of a cluster that embeds it, and adds nothing to its API.
type Handle struct{ of *Fleet }

func (h Handle) handle() Handle { return h }

// Handled is whatever embeds a Handle.
type Handled interface{ handle() Handle }

// Handle returns the fleet's Handle.
func (f *Fleet) Handle() Handle { return Handle{f} }

// FleetOf returns a cluster's fleet.
func FleetOf(cluster Handled) *Fleet { return cluster.handle().of }

// Open starts every broker, and returns once each partition has a leader or is known to be offline.
func Open(ctx context.Context, c Config) (*Fleet, error) {
	brokers := c.Registry.View().Brokers
	f := &Fleet{Config: c, brokers: make([]*broker, brokers), changing: make([]bool, brokers)}
	f.upkeep.running, f.upkeep.parked = map[*hosted]context.CancelFunc{}, map[*hosted]struct{}{}
	f.keys = lookup.NewPool(lookup.DefaultKeys)
	if !c.Registry.ReadOnly() {
		var err error
		if f.budget, err = newBudget(f, brokers); err != nil {
			c.Registry.Close()
			return nil, err
		}
	}
	f.topics.Store(&map[string]*Topic{})
	f.apply()
	c.Registry.Watch(f.apply)
	if c.Registry.ReadOnly() {
		return f, nil
	}
	ids := make([]int, brokers)
	for id := range ids {
		ids[id] = id
	}
	if err := f.start(ctx, ids); err != nil {
		_ = f.Close() // it would only repeat the cause
		return nil, err
	}
	f.opened.Store(true)
	return f, nil
}

// Err is ErrClosed once Close has begun.
func (f *Fleet) Err() error {
	if f.closed.Load() {
		return fmt.Errorf("cluster: %w", record.ErrClosed)
	}
	return nil
}

// Watch calls w after each change of the metadata, and at Close. w must not block.
func (f *Fleet) Watch(w func()) (stop func()) { return f.watchers.Add(w) }

// AnyTopic returns a topic, even an internal or staged one, or nil.
func (f *Fleet) AnyTopic(name string) *Topic { return (*f.topics.Load())[name] }

// Topic returns a topic that users can see.
func (f *Fleet) Topic(name string) (*Topic, error) {
	if err := f.Err(); err != nil {
		return nil, err
	}
	if err := f.Refresh(); err != nil {
		return nil, err
	}
	if t := f.AnyTopic(name); t != nil && t.state.Load().Visible() {
		return t, nil
	}
	if err := registry.CheckName(name); err != nil {
		return nil, fmt.Errorf("%w: %w", log.ErrNotFound, err)
	}
	return nil, fmt.Errorf("topic %q: %w", name, log.ErrNotFound)
}

// TopicNames returns the names of the topics that users can see, sorted.
func (f *Fleet) TopicNames() []string {
	_ = f.Refresh() // without it, the names are the last known
	topics := *f.topics.Load()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(topics)), func(name string) bool { return !topics[name].state.Load().Visible() })
}

// apply takes a new View. It only fences and hands out work, so that no disk can hold up the controller.
func (f *Fleet) apply() {
	f.mu.Lock()
	view, old := f.Registry.View(), *f.topics.Load()
	topics := make(map[string]*Topic, len(view.Topics))
	var touched []*Slot
	for name, t := range old {
		if meta := view.Topics[name]; meta != nil && meta.ID == t.ID {
			topics[name] = t
		} else {
			touched = append(touched, t.delete()...)
		}
	}
	for name, meta := range view.Topics {
		if topics[name] == nil {
			topics[name] = &Topic{fleet: f, Name: name, ID: meta.ID}
		}
		touched = append(touched, topics[name].update(meta)...)
	}
	f.topics.Store(&topics)
	f.upkeep.indexQueues(topics)
	if f.budget.adapt(topics) {
		for _, s := range f.slots("") {
			s.assign(s.state.Load().Replicas)
		}
	}
	f.broadcast()
	f.mu.Unlock()
	for _, s := range touched {
		if s.topic.deleted.Load() {
			s.forget(everyReplica)
			s.keys.Release()
		}
		s.Wake()
	}
	f.watchers.Call()
}

// slots returns the partitions of one topic, or with "" of all.
func (f *Fleet) slots(topic string) []*Slot {
	var slots []*Slot
	for name, t := range *f.topics.Load() {
		if topic == "" || topic == name {
			slots = append(slots, t.state.Load().Slots...)
		}
	}
	return slots
}

func wakeAll(slots []*Slot) {
	for _, s := range slots {
		s.Wake()
	}
}

func (f *Fleet) broadcast() {
	f.changes++
	f.changed.Broadcast()
}

// await waits, with f.mu held, until done or the fleet closes.
func (f *Fleet) await(ctx context.Context, done func() bool) error {
	for f.Err() == nil && !done() {
		if err := f.changed.Wait(ctx, &f.mu); err != nil {
			return err
		}
	}
	return f.Err()
}
