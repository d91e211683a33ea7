package broker

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/replica"
)

// Status is a partition's state.
type Status struct {
	Leader               int
	Epoch                int32
	Replicas, ISR        []int
	First, HighWatermark int64
	Ends                 map[int]int64
	Bytes                int64
}

// NewStatus returns the part of a Status that the metadata has.
func NewStatus(p *election.Partition) Status {
	return Status{Leader: p.Leader, Epoch: p.Epoch, Replicas: slices.Clone(p.Replicas), ISR: slices.Clone(p.ISR), Ends: map[int]int64{}}
}

// Status never waits. For a replica or a leader that is away, it gives what was last known.
func (p *Partition) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.State()
	status := NewStatus(state)
	status.First, status.HighWatermark = p.first, p.highWatermark
	if p.folderOn(state.Leader) == nil {
		status.Leader = election.NoLeader
	}
	if r := p.Leader(); r != nil {
		leader := r.Status()
		status.First, status.HighWatermark = leader.First, leader.HighWatermark
	}
	for _, id := range state.Replicas {
		status.Ends[id] = p.ends[id]
		if r := p.Replica(id); r != nil {
			_, status.Ends[id] = r.Log().Offsets()
			status.Bytes += r.Log().Bytes()
		}
	}
	if status.HighWatermark == math.MaxInt64 {
		status.HighWatermark = status.Ends[state.ISR[0]]
	}
	return status
}

// ForClients returns the replica that clients should call, as partition.Config's Leader does.
func (p *Partition) ForClients() (*replica.Replica, error) {
	r := p.Leader()
	if r == nil {
		return nil, p.Offline()
	}
	if r.Broker.stalledFor(p.Settings().MaxLagTime) {
		return nil, nil
	}
	// Clients meet a sick leader's errors only once the controller has seen it, and found nobody to take over, or cannot save.
	if c := r.condition(); c != election.Healthy && c != p.State().Judged[r.Broker.ID].Condition && (c != election.Stopped || !p.set.Registry.Stuck()) {
		return nil, nil
	}
	return r.Replica, nil
}

// Failure returns why the replica on a broker cannot serve, or nil. running is false if the broker is down.
func (p *Partition) Failure(broker int) (running bool, err error) {
	f := p.folderOn(broker)
	if f == nil {
		return false, nil
	}
	return true, loadError(&f.failure)
}

// LeaderStopped reports whether the lead is with a replica whose log or disk has stopped taking writes, or that
// cannot be opened again.
func (p *Partition) LeaderStopped() bool {
	leader := p.State().Leader
	r := p.Replica(leader)
	_, failure := p.Failure(leader)
	return failure != nil || r != nil && r.stopped() != nil
}

// Offline says why no leader is on its way, or nil if one is.
func (p *Partition) Offline() error {
	state := p.State()
	if _, err := p.Failure(state.Leader); err != nil && len(state.ISR) == 1 {
		return err
	}
	if !state.Offline && len(p.set.Running()) > 0 {
		return nil
	}
	var failures error
	for _, id := range state.ISR {
		_, err := p.Failure(id)
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		return failures
	}
	return fmt.Errorf("%s is offline: %w: it waits for brokers %v", p, replica.ErrNotEnoughReplicas, slices.Concat(state.ISR, state.Eligible))
}

// CreationFailure returns why one of a new topic's partitions could not be made, or nil.
func (s *Set) CreationFailure(topic string) error {
	for _, p := range s.Topics()[topic] {
		state := p.State()
		for _, id := range state.Replicas {
			if _, err := p.Failure(id); err != nil && state.Epoch == 0 && state.Offline {
				return err
			}
		}
	}
	return nil
}
