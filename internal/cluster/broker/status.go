package broker

import (
	"math"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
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

func newStatus(p *election.Partition) Status {
	return Status{Leader: p.Leader, Epoch: p.Epoch, Replicas: slices.Clone(p.Replicas), ISR: slices.Clone(p.ISR), Ends: map[int]int64{}}
}

// Status never waits. For a replica or a leader that is away, it gives what was last known.
func (s *Slot) Status() (Status, error) {
	f := s.topic.fleet
	if f.Registry.ReadOnly() {
		return s.observedStatus()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := s.topic.Err(); err != nil {
		return Status{}, err
	}
	p := s.state.Load()
	status := newStatus(p)
	status.First, status.HighWatermark = s.first, s.committed
	if s.siteOn(p.Leader) == nil {
		status.Leader = election.NoLeader
	}
	if h := s.serving.Load(); h != nil {
		leader := h.Status()
		status.First, status.HighWatermark = leader.First, leader.HighWatermark
	}
	for _, id := range p.Replicas {
		status.Ends[id] = s.ends[id]
		if site := s.siteOn(id); site != nil {
			if h := site.hosted.Load(); h != nil && h.slot == s {
				_, status.Ends[id] = h.Log().Offsets()
				status.Bytes += h.Log().Bytes()
			}
		}
	}
	if status.HighWatermark == math.MaxInt64 {
		status.HighWatermark = status.Ends[p.ISR[0]]
	}
	return status, nil
}
