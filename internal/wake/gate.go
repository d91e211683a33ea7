package wake

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Gate holds callers back while anyone keeps it closed. The zero value is open, and then Pass is one atomic load.
type Gate struct {
	opens   atomic.Pointer[chan struct{}] // nil while it is open
	mu      sync.Mutex
	closers int
}

// Close closes the gate until open is called. It does not wait for those who have passed.
func (g *Gate) Close() (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closers++; g.closers == 1 {
		g.opens.Store(new(make(chan struct{})))
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.closers--; g.closers == 0 {
			close(*g.opens.Swap(nil))
		}
	}
}

// Pass returns once the gate has been open, or ctx has ended.
func (g *Gate) Pass(ctx context.Context) {
	if opens := g.opens.Load(); opens != nil {
		select {
		case <-*opens:
		case <-ctx.Done():
		}
	}
}
