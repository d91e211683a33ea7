package broker

import (
	"fmt"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
)

// A Topic is one life of a topic's name: deleting it ends it for good.
type Topic struct {
	Name string
	ID   int64

	fleet    *Fleet
	state    atomic.Pointer[TopicState]
	deleted  atomic.Bool
	sequence atomic.Uint64 // of records routed
	loseAck  atomic.Bool
}

// A TopicState is a topic's metadata and partitions at one moment. It never changes.
type TopicState struct {
	*registry.Topic
	Slots []*Slot
}

// State returns the topic as it is now, or was last.
func (t *Topic) State() *TopicState { return t.state.Load() }

// Live reports whether Err is nil. Unlike Err it can be inlined.
func (t *Topic) Live() bool { return !t.deleted.Load() && !t.fleet.closed.Load() }

// Err says why the topic can no longer be used.
func (t *Topic) Err() error {
	if err := t.fleet.Err(); err != nil || !t.deleted.Load() {
		return err
	}
	return fmt.Errorf("topic %q was deleted: %w", t.Name, log.ErrNotFound)
}

// HoldUpkeep keeps clean-up from starting until release, so that a copy of the topic is of one moment.
func (t *Topic) HoldUpkeep() (release func()) { return t.fleet.holdUpkeep() }

// update returns the slots that changed.
func (t *Topic) update(meta *registry.Topic) (touched []*Slot) {
	old := t.state.Load()
	if old != nil && old.Topic == meta {
		return nil
	}
	state := &TopicState{Topic: meta}
	if old != nil {
		state.Slots = old.Slots[:len(old.Slots):len(old.Slots)]
	}
	for n := len(state.Slots); n < len(meta.Partitions); n++ {
		state.Slots = append(state.Slots, newSlot(t, n, meta.Partitions[n]))
	}
	t.state.Store(state)
	for n, s := range state.Slots {
		if old == nil || old.Revision != meta.Revision || s.state.Load() != meta.Partitions[n] {
			s.update(meta.Partitions[n])
			touched = append(touched, s)
		}
	}
	return touched
}

func (t *Topic) delete() []*Slot {
	t.deleted.Store(true)
	slots := t.state.Load().Slots
	for _, s := range slots {
		s.fence(lastEpoch)
		s.assign(nil)
	}
	return slots
}
