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

// Callbacks is a set of functions of type F. The zero value is empty, and All takes no lock. Adding or removing one
// takes constant time on average.
type Callbacks[F any] struct {
	mu      sync.Mutex
	slots   atomic.Pointer[[]*atomic.Pointer[F]] // only appended to, or replaced
	emptied int
}

// Add registers f until stop is called. A loop over All that is under way may still run it once after that.
func (w *Callbacks[F]) Add(f F) (stop func()) {
	slot := new(atomic.Pointer[F])
	slot.Store(&f)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.slots.Store(new(append(w.load(), slot)))
	return func() { w.remove(slot) }
}

func (w *Callbacks[F]) remove(slot *atomic.Pointer[F]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slot.Swap(nil) == nil {
		return
	}
	if w.emptied++; 2*w.emptied >= len(w.load()) {
		kept := slices.DeleteFunc(slices.Clone(w.load()), func(s *atomic.Pointer[F]) bool { return s.Load() == nil })
		w.slots.Store(&kept)
		w.emptied = 0
	}
}

func (w *Callbacks[F]) load() []*atomic.Pointer[F] {
	if slots := w.slots.Load(); slots != nil {
		return *slots
	}
	return nil
}

// All yields the functions, in the order in which they were added.
func (w *Callbacks[F]) All(yield func(F) bool) {
	for _, slot := range w.load() {
		if f := slot.Load(); f != nil && !yield(*f) {
			return
		}
	}
}

// Watchers are callbacks that take no argument.
type Watchers struct{ Callbacks[func()] }

// Call runs each callback.
func (w *Watchers) Call() {
	for f := range w.All {
		f()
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
