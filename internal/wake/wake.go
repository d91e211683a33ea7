// Package wake has the ways in which partlog waits without polling.
package wake

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Signal is a condition variable whose wait a context can end. Its owner's mutex guards it.
type Signal struct{ waiters chan struct{} }

// Wait unlocks mu until the next Broadcast or the end of ctx.
func (s *Signal) Wait(ctx context.Context, mu *sync.Mutex) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.waiters == nil {
		s.waiters = make(chan struct{})
	}
	woken := s.waiters
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-woken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Broadcast wakes every waiter. It costs nothing when there is none.
func (s *Signal) Broadcast() {
	if s.waiters != nil {
		close(s.waiters)
		s.waiters = nil
	}
}

// Callbacks is a set of functions of type F. The zero value is empty, and All takes no lock.
type Callbacks[F any] struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*F]
}

// Add registers f until stop is called. A loop over All that is under way may still run it once after that.
func (w *Callbacks[F]) Add(f F) (stop func()) {
	w.edit(func(list []*F) []*F { return append(list, &f) })
	return func() {
		w.edit(func(list []*F) []*F { return slices.DeleteFunc(list, func(g *F) bool { return g == &f }) })
	}
}

func (w *Callbacks[F]) edit(change func([]*F) []*F) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.list.Store(new(change(slices.Clone(w.All()))))
}

// All returns the functions. The caller must not change the slice.
func (w *Callbacks[F]) All() []*F {
	if list := w.list.Load(); list != nil {
		return *list
	}
	return nil
}

// Watchers are callbacks that take no argument.
type Watchers struct{ Callbacks[func()] }

// Call runs each callback.
func (w *Watchers) Call() {
	for _, f := range w.All() {
		(*f)()
	}
}

// Await waits until done is closed or ctx ends. If owner ends first, it returns owner's cause.
func Await(ctx, owner context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-owner.Done():
		return context.Cause(owner)
	}
}

// Offer puts a token in a channel of capacity one, unless it has one.
func Offer(tokens chan<- struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}

// Received receives from c if that takes no wait, and reports whether it did.
func Received(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Backoff is the pause before the given retry, from 0: first, doubling up to most.
func Backoff(retry int, first, most time.Duration) time.Duration {
	return min(first<<min(retry, 20), most)
}

// Sleep waits for d or the end of ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Await waits until done, which it asks now and after each Call.
func (w *Watchers) Await(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	woken := make(chan struct{}, 1)
	defer w.Add(func() { Offer(woken) })()
	for !done() {
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
