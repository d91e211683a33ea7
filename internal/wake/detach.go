package wake

import (
	"context"
	"sync"
)

// Calls are goroutines that may hang on a disk, and that their callers may leave behind. The zero value has none.
type Calls struct {
	mu      sync.Mutex
	running int
	ended   Signal
}

// Go runs call on a goroutine of its own. It may run beside Wait.
func (c *Calls) Go(call func()) {
	c.count(1)
	go func() {
		defer c.count(-1)
		call()
	}()
}

func (c *Calls) count(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running += change; c.running == 0 {
		c.ended.Broadcast()
	}
}

// Wait returns once none runs.
func (c *Calls) Wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.running > 0 {
		_ = c.ended.Wait(context.Background(), &c.mu) // only a context fails it
	}
}

// Detached waits for a call only until ctx ends, and the call then goes on among calls.
func Detached[T any](ctx context.Context, calls *Calls, call func() (T, error)) (T, error) {
	var result, none T
	var err error
	done := make(chan struct{})
	calls.Go(func() {
		defer close(done)
		result, err = call()
	})
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Detach is Detached for a call with no result.
func (c *Calls) Detach(ctx context.Context, call func() error) error {
	_, err := Detached(ctx, c, func() (struct{}, error) { return struct{}{}, call() })
	return err
}
