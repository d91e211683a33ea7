package broker

import (
	"context"
	"time"

	"github.com/partlog/partlog/internal/topicpart"
)

// Faults is the one seam through which tests make a cluster misbehave; disk faults come through its vfs.FS. Only
// package faults implements it, and a cluster that partlog.Open returns has none.
type Faults interface {
	// Stalled reports whether a broker is stalled. If so, and it stays so for longer than timeout, it loses its
	// registration, as one does that leaves a request unanswered.
	Stalled(b *Broker, timeout time.Duration) bool
	// AwaitResume waits until the broker is not stalled, or has stopped.
	AwaitResume(ctx context.Context, b *Broker) error
	// LosesAck reports whether the caller of a committed write must be told that its outcome is unknown.
	LosesAck(topicpart.Key) bool
}

// NoTimeout is for background work, whose delay nobody would notice.
const NoTimeout time.Duration = -1

// Inject gives the cluster faults.
func (s *Set) Inject(f Faults) { s.faults.Store(&f) }

// Stalled reports whether a test has stalled the broker.
func (b *Broker) Stalled() bool { return b.stalledFor(NoTimeout) }

func (b *Broker) stalledFor(timeout time.Duration) bool {
	f := b.set.faults.Load()
	return f != nil && (*f).Stalled(b, timeout)
}

// ready comes before a broker does any work. It fails once the broker has stopped, and waits while it is stalled.
func (b *Broker) ready(ctx context.Context, timeout time.Duration) error {
	if b.stalledFor(timeout) {
		if err := (*b.set.faults.Load()).AwaitResume(ctx, b); err != nil {
			return err
		}
	}
	return b.ctx.Err()
}

// LosesAck reports whether a test wants this acknowledgement lost.
func (p *Partition) LosesAck() bool {
	f := p.set.faults.Load()
	return f != nil && (*f).LosesAck(p.Key)
}

// Recheck has everything that waits for a broker look again, after one has stalled or resumed.
func (s *Set) Recheck() {
	s.announce()
	wakeAll(s.Partitions(""))
}

// Crash stops a broker with no warning, and returns after the elections. cut takes its disk away before its files are
// closed, and mend gives it back.
func (s *Set) Crash(ctx context.Context, id int, cut, mend func(dir string)) error {
	return s.changeBroker(ctx, id, func(b *Broker) error {
		if b == nil {
			return nil
		}
		s.halt(b)
		cut(b.dir)
		_ = s.release(b) // its disk is gone
		mend(b.dir)
		return s.awaitElections(ctx)
	})
}
