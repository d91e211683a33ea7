package broker

import (
	"context"
	"slices"
	"strings"
	"time"
)

// catchUpGrace is how long a start waits for replicas to rejoin, so that the next write does not find too few. A
// longer catch-up goes on in the background.
const catchUpGrace = time.Second

// Settle waits until the brokers have obeyed the metadata of a topic, or with "" of all, and each of its partitions
// has a leader or is known to be offline.
func (f *Fleet) Settle(ctx context.Context, topic string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.Registry.ReadOnly() {
		if err := f.await(ctx, func() bool { return f.quiet(topic) }); err != nil {
			return err
		}
		if !slices.ContainsFunc(f.slots(topic), (*Slot).undecided) {
			return nil
		}
		before := f.changes
		f.mu.Unlock()
		err := f.Registry.Flush(ctx) // so that a controller that cannot save is an error, not a wait
		f.mu.Lock()
		if err == nil {
			err = f.await(ctx, func() bool { return f.changes != before })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Trouble returns why one of a topic's partitions could not be made.
func (f *Fleet) Trouble(topic string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.slots(topic) {
		for _, site := range s.sites {
			if p := s.state.Load(); p.Epoch == 0 && p.Offline && site.trouble != nil {
				return site.trouble
			}
		}
	}
	return nil
}

func (f *Fleet) quiet(topic string) bool {
	return !slices.ContainsFunc(f.brokers, func(b *broker) bool {
		return b.answers() && (b.working[strings.ToLower(topic)] > 0 || topic == "" && len(b.working) > 0)
	})
}

func (s *Slot) undecided() bool {
	leader := s.siteOn(s.state.Load().Leader)
	return s.serving.Load() == nil && s.offline() == nil && (leader == nil || leader.broker.session.Registered())
}

// answers reports whether a broker is worth waiting for.
func (b *broker) answers() bool { return b != nil && !b.frozen.Load() && b.session.Registered() }

// awaitElections waits for all that follows from a broker's start or stop, if anybody is there to decide it.
func (f *Fleet) awaitElections(ctx context.Context) error {
	f.mu.Lock()
	governed := slices.ContainsFunc(f.brokers, (*broker).answers)
	f.mu.Unlock()
	if !governed {
		return nil
	}
	if err := f.Registry.Flush(ctx); err != nil {
		return err
	}
	return f.Settle(ctx, "")
}

func (f *Fleet) awaitCatchUp(ctx context.Context, brokers []int) {
	ctx, cancel := context.WithTimeout(ctx, catchUpGrace)
	defer cancel()
	for _, s := range f.slots("") {
		f.mu.Lock()
		err := f.await(ctx, func() bool {
			p := s.state.Load()
			return s.serving.Load() == nil || f.quiet(s.key.Topic) && !slices.ContainsFunc(brokers, func(b int) bool {
				return slices.Contains(p.Replicas, b) && !slices.Contains(p.ISR, b)
			})
		})
		f.mu.Unlock()
		if err != nil {
			return
		}
		s.awaitRecoveredTail(ctx)
	}
}

// awaitRecoveredTail waits until a new leader has committed all that it began with. Otherwise a write that a crash
// left unanswered would be missing just after Open, when its writer looks for it, and appear a moment later.
func (s *Slot) awaitRecoveredTail(ctx context.Context) {
	woken := make(chan struct{}, 1)
	defer s.Watch(offerTo(woken))()
	for h := s.serving.Load(); h != nil && ctx.Err() == nil; h = s.serving.Load() {
		status, history := h.Status(), h.Epochs()
		if !status.Enough || len(history) == 0 || status.HighWatermark >= history[len(history)-1].Start {
			return
		}
		select {
		case <-woken:
		case <-ctx.Done():
		}
	}
}

func (f *Fleet) announce() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broadcast()
}
