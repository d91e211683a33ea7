package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
)

// A Topic lasts until it is deleted. One that is made later under its name is another.
type Topic struct {
	Name string
	ID   int64

	engine   *Engine
	state    atomic.Pointer[TopicState]
	ended    atomic.Bool   // it was deleted, or the cluster is closed
	use      atomic.Int32  // unused, handedOut or withdrawn
	sequence atomic.Uint64 // counts the records routed
	resumeAt uint64        // what built-in partitioners add to sequence; set at Open
}

// A TopicState is a topic's metadata and partitions at one moment. It never changes.
type TopicState struct {
	*registry.Topic
	Partitions []*Partition

	builtIn bool // its partitioner is ours through and through
}

// State returns the topic as it is now, or was last.
func (t *Topic) State() *TopicState { return t.state.Load() }

// Engine returns the topic's cluster.
func (t *Topic) Engine() *Engine { return t.engine }

// Err says why the topic can no longer be used. Readers ask for each record, so it is small enough to be inlined.
func (t *Topic) Err() error {
	if t.ended.Load() {
		return t.whyEnded()
	}
	return nil
}

func (t *Topic) whyEnded() error {
	return cmp.Or(t.engine.Err(), fmt.Errorf("topic %q was deleted: %w", t.Name, log.ErrNotFound))
}

// Readers returns the way to read each partition.
func (t *Topic) Readers() []*partition.Partition {
	partitions := t.State().Partitions
	readers := make([]*partition.Partition, len(partitions))
	for n, p := range partitions {
		readers[n] = p.Reader
	}
	return readers
}

func (t *Topic) update(meta *registry.Topic) {
	state := &TopicState{Topic: meta}
	if old := t.State(); old != nil && old.Topic == meta {
		return
	} else if old != nil {
		state.Partitions = slices.Clip(old.Partitions)
	}
	for _, replicas := range t.engine.Brokers.Topics()[t.Name][len(state.Partitions):] {
		state.Partitions = append(state.Partitions, newPartition(t, replicas))
	}
	_, state.builtIn = partition.Parse(meta.Settings.Partitioner)
	t.state.Store(state)
}

// release frees what a topic that has ended still holds.
func (t *Topic) release() {
	for _, p := range t.State().Partitions {
		if p.readOnly != nil {
			p.readOnly.Close()
		}
		p.keys.Release()
	}
}
