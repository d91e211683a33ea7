package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// lastEpoch fences a replica for good.
const lastEpoch = math.MaxInt32

// A Slot is one partition: its metadata, its replicas on whichever brokers, and its clients' way to the leader.
type Slot struct {
	*partition.Partition
	topic   *Topic
	key     registry.Key
	state   atomic.Pointer[election.Partition]
	serving atomic.Pointer[hosted]    // the replica that leads the present epoch
	sight   atomic.Pointer[sight]     // stands in for it in a read-only fleet
	opened  atomic.Pointer[[]*hosted] // the latest on each broker
	keys    *lookup.Index

	// The fleet's lock guards these.
	observed map[int]*replica.Replica // in a read-only fleet
	sites    []*site                  // on the running brokers that it is assigned to
	ends     map[int]int64            // of replicas that have closed
	first    int64
	// committed is the high watermark of the last leader that had settled. All brokers share one process, so a new
	// leader can be told it, and serves readers at once even if the ISR is too small to work it out.
	committed int64
	handover  bool
}

func newSlot(t *Topic, n int, p *election.Partition) *Slot {
	s := &Slot{topic: t, key: registry.Key{Topic: t.Name, TopicID: t.ID, Number: n}}
	s.state.Store(p)
	config := partition.Config{Topic: t.Name, TopicID: t.ID, Number: n, Leader: s.leader, Codecs: &t.fleet.Codecs}
	if t.fleet.Registry.ReadOnly() {
		s.observed, config.Leader, config.Poll = map[int]*replica.Replica{}, s.observedLeader, s.poll
	}
	s.Partition = partition.New(config)
	s.keys = t.fleet.keys.Index(s.Partition)
	return s
}

// Produce appends an application's batch.
func (s *Slot) Produce(ctx context.Context, b record.Batch, to partition.Target) (record.Location, error) {
	if budget := s.topic.fleet.budget; budget != nil {
		cost, err := budget.admit(ctx, s, b)
		if err != nil {
			return record.Location{Topic: s.key.Topic, TopicID: s.key.TopicID, Partition: s.key.Number, Offset: -1}, err
		}
		defer budget.settled.Add(cost)
	}
	at, err := s.Append(ctx, b, to)
	if err == nil && s.topic.loseAck.Load() && s.topic.loseAck.CompareAndSwap(true, false) {
		at.Offset, at.Epoch, err = -1, 0, fmt.Errorf("%s: %w: the acknowledgement was lost", s, log.ErrUnknownOutcome)
	}
	return at, err
}

func (s *Slot) settings() *registry.Settings { return &s.topic.state.Load().Settings }

func (s *Slot) update(p *election.Partition) {
	old := s.state.Swap(p)
	s.topic.fleet.Counters.countChange(old, p)
	if old.Epoch != p.Epoch {
		s.fence(p.Epoch)
		if p.Forced { // whatever the new leader has is the truth now
			s.committed, s.handover = math.MaxInt64, true
		}
	}
	s.assign(p.Replicas)
}

// fence ends the roles of earlier epochs at once, so that nobody waits on a leader that is frozen.
func (s *Slot) fence(epoch int32) {
	for _, site := range s.sites {
		if h := site.hosted.Load(); h != nil && h.slot == s {
			s.depose(h, epoch)
		}
	}
}

func (s *Slot) depose(h *hosted, epoch int32) {
	h.Fence(epoch)
	status := h.Status()
	if s.ends == nil {
		s.ends = map[int]int64{}
	}
	s.ends[h.site.broker.id] = status.End
	if s.serving.CompareAndSwap(h, nil) && status.Settled {
		s.first, s.committed, s.handover = status.First, status.HighWatermark, true
	}
}

// assign tells the brokers that have, gain or lose a replica to look at it.
func (s *Slot) assign(replicas []int) {
	for _, site := range s.sites {
		if site.want == s && !slices.Contains(replicas, site.broker.id) {
			site.want = nil
			site.poke()
		}
	}
	s.sites = s.sites[:0]
	for _, id := range replicas {
		if b := s.topic.fleet.brokers[id]; b != nil {
			site := b.site(s.String())
			site.want = s
			site.poke()
			s.sites = append(s.sites, site)
		}
	}
}

func (s *Slot) siteOn(broker int) *site {
	for _, site := range s.sites {
		if site.broker.id == broker {
			return site
		}
	}
	return nil
}

// leader is the partition's way to find its leader.
func (s *Slot) leader() (*replica.Replica, error) {
	if err := s.topic.Err(); err != nil {
		return nil, err
	}
	h := s.serving.Load()
	if h == nil {
		s.topic.fleet.mu.Lock()
		defer s.topic.fleet.mu.Unlock()
		return nil, s.offline()
	}
	b := h.site.broker
	if b.frozen.Load() {
		b.demand(s.settings().MaxLagTime)
		return nil, nil
	}
	// Trouble reaches callers only once the controller has seen it, and found nobody to take over.
	if c := h.condition(); c != election.Healthy && c != s.state.Load().Judged[b.id].Condition {
		return nil, nil
	}
	return h.Replica, nil
}

// offline says why no leader is on its way, or nil if one is.
func (s *Slot) offline() error {
	p := s.state.Load()
	if site := s.siteOn(p.Leader); site != nil && len(p.ISR) == 1 && site.trouble != nil {
		return site.trouble
	}
	if !p.Offline && slices.ContainsFunc(s.topic.fleet.brokers, func(b *broker) bool { return b != nil }) {
		return nil
	}
	var troubles error
	for _, id := range p.ISR {
		if site := s.siteOn(id); site != nil {
			troubles = errors.Join(troubles, site.trouble)
		}
	}
	if troubles != nil {
		return troubles
	}
	return fmt.Errorf("%s is offline: %w: it waits for brokers %v", s, replica.ErrNotEnoughReplicas, slices.Concat(p.ISR, p.Eligible))
}
