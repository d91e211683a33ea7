package wake

import (
	"cmp"
	"context"
)

// A Lock may be held across a disk call or a wait. Unlike a sync.Mutex, a context can end the wait for it, and
// testing/synctest lets time pass while a goroutine waits.
type Lock chan struct{}

// NewLock returns a Lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits for the lock.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock frees the lock.
func (l Lock) Unlock() { <-l }

// TryLock takes the lock if it is free.
func (l Lock) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

// LockContext is Lock, but gives up when ctx ends. A free lock is taken even then.
func (l Lock) LockContext(ctx context.Context) error {
	if l.TryLock() {
		return nil
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LockWhile is Lock, but fails once either context has ended, even if the lock is free. For owner it returns the cause.
func (l Lock) LockWhile(ctx, owner context.Context) error {
	if err := cmp.Or(context.Cause(owner), ctx.Err()); err != nil {
		return err
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-owner.Done():
		return context.Cause(owner)
	}
}
