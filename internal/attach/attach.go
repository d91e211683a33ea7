// Package attach has a controller or a coordinator serve one cluster at a time.
package attach

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/partlog/partlog/record"
)

// A Part is what lies behind a controller or a coordinator that an application has built: its config, and the rule
// that it serves one cluster at a time.
type Part[C any] struct {
	Config C
	last   atomic.Pointer[Attachment]
}

// An Attachment is a part's service to one cluster.
type Attachment struct {
	// The next cluster may be in another synctest bubble, where even a closed channel of this one is out of reach.
	closing, detached atomic.Bool
	done              chan struct{}
}

// Attach takes the part for a cluster. It waits for a cluster that is closing, and refuses while one is open.
func (p *Part[C]) Attach(ctx context.Context) (*Attachment, error) {
	last := p.last.Load()
	if last != nil && last.closing.Load() && !last.detached.Load() {
		select {
		case <-last.done:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for its work for the last cluster: %w", ctx.Err())
		}
	}
	next := &Attachment{done: make(chan struct{})}
	if last != nil && !last.detached.Load() || !p.last.CompareAndSwap(last, next) {
		return nil, fmt.Errorf("%w: it already serves an open cluster", record.ErrInvalid)
	}
	return next, nil
}

// Closing says that the cluster has closed, though work for it may still be under way.
func (a *Attachment) Closing() { a.closing.Store(true) }

// Detach says, once, that no work for the cluster is left.
func (a *Attachment) Detach() {
	a.detached.Store(true)
	close(a.done)
}
