package broker

import (
	"context"
	"slices"
	"time"
)

// catchUpGrace is how long a start waits for replicas to rejoin, so that the next write does not find too few. A
// longer catch-up goes on in the background.
const catchUpGrace = time.Second

// Settle waits until the brokers have obeyed the metadata of a topic, or with "" of all, and each of its partitions
// has a leader or is known to be offline.
func (s *Set) Settle(ctx context.Context, topic string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.Registry.ReadOnly() {
		if err := s.await(ctx, func() bool { return s.Idle(topic) }); err != nil {
			return err
		}
		if !slices.ContainsFunc(s.Partitions(topic), (*Partition).awaitsLeader) {
			return nil
		}
		before := s.changes
		s.mu.Unlock()
		err := s.Registry.Flush(ctx) // so that a controller that cannot save is an error, not a wait
		s.mu.Lock()
		if err == nil {
			err = s.await(ctx, func() bool { return s.changes != before })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Idle reports whether no responsive broker is at work on a folder of the topic, or with "" of any.
func (s *Set) Idle(topic string) bool {
	return !slices.ContainsFunc(s.Running(), func(b *Broker) bool { return b.busy(topic) && b.responsive() })
}

// awaitsLeader reports whether the partition has no leader, and one is on its way.
func (p *Partition) awaitsLeader() bool {
	chosen := p.folderOn(p.State().Leader)
	return p.Leader() == nil && p.Offline() == nil && (chosen == nil || chosen.broker.session.Registered())
}

// awaitElections waits for all that follows from a broker's start or stop, if any broker can be the controller.
func (s *Set) awaitElections(ctx context.Context) error {
	if !slices.ContainsFunc(s.Running(), (*Broker).responsive) {
		return nil
	}
	if err := s.Registry.Flush(ctx); err != nil {
		return err
	}
	return s.Settle(ctx, "")
}

func (s *Set) awaitCatchUp(ctx context.Context, brokers []int) {
	ctx, cancel := context.WithTimeout(ctx, catchUpGrace)
	defer cancel()
	for _, p := range s.Partitions("") {
		err := s.Await(ctx, func() bool {
			state := p.State()
			return p.Leader() == nil || s.Idle(p.Key.Topic) && !slices.ContainsFunc(brokers, func(id int) bool {
				return slices.Contains(state.Replicas, id) && !slices.Contains(state.ISR, id)
			})
		})
		if err != nil {
			return
		}
		p.awaitRecoveredTail(ctx)
	}
}

// awaitRecoveredTail waits until a new leader has committed all that it began with. Otherwise a write that a crash
// left unanswered would be missing just after Open, when its writer looks for it, and appear a moment later.
func (p *Partition) awaitRecoveredTail(ctx context.Context) {
	_ = p.watchers.Await(ctx, func() bool { // the start goes on without it
		r := p.Leader()
		if r == nil {
			return true
		}
		status, history := r.Status(), r.Epochs()
		return !status.Enough || len(history) == 0 || status.HighWatermark >= history[len(history)-1].Start
	})
}
