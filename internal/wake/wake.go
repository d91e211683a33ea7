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

// Watchers is a set of callbacks. The zero value is empty, and Call takes no lock.
type Watchers struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*func()]
}

// Add registers f until stop is called. A Call that is under way may still run it once after that.
func (w *Watchers) Add(f func()) (stop func()) {
	w.edit(func(list []*func()) []*func() { return append(list, &f) })
	return func() {
		w.edit(func(list []*func()) []*func() {
			return slices.DeleteFunc(list, func(g *func()) bool { return g == &f })
		})
	}
}

func (w *Watchers) edit(change func([]*func()) []*func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []*func()
	if old := w.list.Load(); old != nil {
		list = slices.Clone(*old)
	}
	w.list.Store(new(change(list)))
}

// Call runs each callback.
func (w *Watchers) Call() {
	if list := w.list.Load(); list != nil {
		for _, f := range *list {
			(*f)()
		}
	}
}

// Offer puts a token in a channel of capacity one, unless it has one.
func Offer(tokens chan<- struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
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
