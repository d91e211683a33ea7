// Package broker hosts replicas. A Broker has a folder, and makes the replicas in it what the registry's metadata
// says. A Partition is one partition's replicas on whichever brokers, and a Set is all of a cluster's brokers.
//
// Each of the three has a lock for its own fields. They are taken in the order Set, Broker, Partition.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/internal/storage/headroom"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

// Config is what all brokers share.
type Config struct {
	Dir        string
	Format     *datadir.Format
	FS         *vfs.Limited
	Headroom   *headroom.FS   // under FS
	DiskWatch  *diskwatch.FS  // between FS and Headroom
	Budget     *budget.Budget // nil: none
	Registry   *registry.Registry
	Replicator replica.Replicator
	Codecs     *record.Codecs
	Logger     *slog.Logger

	// OnServe is called whenever a replica has been given its role and settings, and OnClose before it is closed.
	OnServe, OnClose func(*Replica)
	// OnApply gets each topic's partitions after a change of the metadata, before any broker is told. It must not block.
	OnApply func(map[string][]*Partition)
	// OnFrozen is called when Broker.Frozen may have changed. It must not block.
	OnFrozen func(*Broker)
	// OnFull is called when a replica finds no room on its disk. It must not block.
	OnFull func(*Replica)
}

// A Set is a cluster's brokers. In a read-only cluster none of them runs. It is safe for concurrent use.
type Set struct {
	Config
	Elections, ISRShrinks, ISRExpands atomic.Int64
	Calls                             wake.Calls // that Close waits for
	// JournalBytes bounds each broker's journal. Only tests change it.
	JournalBytes atomic.Int64

	topics         atomic.Pointer[map[string][]*Partition]
	running        []atomic.Pointer[Broker] // by id; nil while it is down
	latest         []atomic.Pointer[Broker] // by id, even if it has stopped or could not start
	journalReaders []*journal.Reader        // by id, for logs that are opened read-only
	faults         atomic.Pointer[Faults]
	incarnations   atomic.Int64
	closed         atomic.Bool

	mu       sync.Mutex           // held while replicas are assigned to brokers
	changing []bool               // by id: it is being started or stopped
	restarts []context.CancelFunc // by id: ends the tries to start one that Open could not
	changes  int                  // counts broadcasts of changed
	changed  wake.Signal
}

// NewSet returns brokers that do not run yet.
func NewSet(c Config) *Set {
	brokers := c.Registry.View().Brokers
	s := &Set{Config: c, running: make([]atomic.Pointer[Broker], brokers), changing: make([]bool, brokers)}
	s.latest, s.restarts = make([]atomic.Pointer[Broker], brokers), make([]context.CancelFunc, brokers)
	s.topics.Store(&map[string][]*Partition{})
	s.JournalBytes.Store(journal.DefaultBytes)
	for id := range brokers {
		s.journalReaders = append(s.journalReaders, journal.NewReader(c.FS, datadir.Broker(c.Dir, id)))
	}
	return s
}

// Err is ErrClosed once closing has begun.
func (s *Set) Err() error {
	if s.closed.Load() {
		return fmt.Errorf("cluster: %w", record.ErrClosed)
	}
	return nil
}

// CheckWritable refuses a change to a cluster that is closed or read-only, or under a context that has ended.
func (s *Set) CheckWritable(ctx context.Context) error {
	if err := errors.Join(s.Err(), ctx.Err()); err != nil || !s.Registry.ReadOnly() {
		return err
	}
	return registry.ErrReadOnly
}

// Running returns the brokers that run.
func (s *Set) Running() (brokers []*Broker) {
	for id := range s.running {
		if b := s.running[id].Load(); b != nil {
			brokers = append(brokers, b)
		}
	}
	return brokers
}

// Topics returns each topic's partitions. The caller must not change them.
func (s *Set) Topics() map[string][]*Partition { return *s.topics.Load() }

// Partitions returns the partitions of one topic, or with "" those of all, sorted by topic.
func (s *Set) Partitions(topic string) (partitions []*Partition) {
	topics := s.Topics()
	if topic != "" {
		return topics[topic]
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		partitions = append(partitions, topics[name]...)
	}
	return partitions
}

// Apply takes new metadata. It only fences leaders and hands out work, so that no disk can hold up the controller.
func (s *Set) Apply(view *registry.View) {
	s.mu.Lock()
	var deleted []*Partition
	topics := make(map[string][]*Partition, len(view.Topics))
	for name, partitions := range s.Topics() {
		if t := view.Topics[name]; t != nil && t.ID == partitions[0].Key.TopicID {
			topics[name] = slices.Clip(partitions)
			continue
		}
		for _, p := range partitions {
			p.delete()
		}
		deleted = append(deleted, partitions...)
	}
	var changed []*Partition
	for name, t := range view.Topics {
		if partitions := topics[name]; len(partitions) > 0 && partitions[0].Topic() != t {
			for _, p := range partitions {
				if p.update(t) {
					changed = append(changed, p)
				}
			}
		}
		for n := len(topics[name]); n < len(t.Partitions); n++ {
			p := newPartition(s, t, n)
			topics[name], changed = append(topics[name], p), append(changed, p)
		}
	}
	s.topics.Store(&topics)
	s.OnApply(topics)
	// The budget's credit is revoked once a Snapshot would show the whole change, and before any folder is made.
	if resized := s.Budget.Adapt(view); resized {
		changed = s.Partitions("")
	}
	for _, p := range changed {
		p.assign()
	}
	s.broadcast()
	s.mu.Unlock()
	wakeAll(slices.Concat(deleted, changed))
}

func wakeAll(partitions []*Partition) {
	for _, p := range partitions {
		p.wake()
	}
}

func (s *Set) broadcast() {
	s.changes++
	s.changed.Broadcast()
}

// announce has everything in Await look again.
func (s *Set) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broadcast()
}

// Await waits until done or closing. done is asked after each change of the metadata, of a broker, or of a folder.
func (s *Set) Await(ctx context.Context, done func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(ctx, done)
}

func (s *Set) await(ctx context.Context, done func() bool) error {
	for s.Err() == nil && !done() {
		if err := s.changed.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	return s.Err()
}
