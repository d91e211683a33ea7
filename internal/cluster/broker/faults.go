package broker

import (
	"context"
	"fmt"
	"sync"

	"github.com/partlog/partlog/record"
)

// Crash stops a broker with no warning, and returns after the elections. cut takes its disk away before its files are
// closed, and mend gives it back.
func (f *Fleet) Crash(ctx context.Context, id int, cut, mend func(dir string)) error {
	return f.changeBroker(ctx, id, func(b *broker) error {
		if b == nil {
			return nil
		}
		f.halt(b)
		cut(b.dir)
		_ = f.release(b) // its disk is gone
		mend(b.dir)
		return f.awaitElections(ctx)
	})
}

// Doom makes every call fail with ErrClosed, so that none sees the disk go before the Close that follows.
func (f *Fleet) Doom() { f.closed.Store(true) }

// Stall freezes a running broker: it serves nobody, fetches nothing and does not govern, until resume.
func (f *Fleet) Stall(id int) (resume func(), err error) {
	if err := f.Registry.View().CheckBroker(id); err != nil {
		return nil, err
	}
	f.mu.Lock()
	b := f.brokers[id]
	f.mu.Unlock()
	if b == nil {
		return nil, fmt.Errorf("%w: broker %d is not running", record.ErrInvalid, id)
	}
	b.freeze(1)
	f.announce()
	return sync.OnceFunc(func() {
		b.freeze(-1)
		f.announce()
		wakeAll(f.slots(""))
	}), nil
}

// LoseNextAck makes the next produce that is committed report an unknown outcome.
func (t *Topic) LoseNextAck() { t.loseAck.Store(true) }
