package feed

import (
	"slices"
	"sync"

	"github.com/partlog/partlog/internal/wake"
)

// A Feed is a fair queue of the cursors that may have something. The zero value is empty. A cursor is in one Feed at most.
type Feed struct {
	mu      sync.Mutex
	cursors map[*Cursor]struct{}
	queue   []*Cursor
	head    int
	ready   chan struct{}
}

// Add queues a cursor now, and again whenever its partition changes.
func (f *Feed) Add(c *Cursor) {
	f.mu.Lock()
	if f.cursors == nil {
		f.cursors = map[*Cursor]struct{}{}
	}
	f.cursors[c] = struct{}{}
	c.unwatch = c.partition.Watch(func() { f.Again(c) })
	f.mu.Unlock()
	f.Again(c)
}

// Remove undoes Add.
func (f *Feed) Remove(c *Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, ok := f.cursors[c]; !ok {
		return
	}
	delete(f.cursors, c)
	c.unwatch()
	if c.queued {
		i := f.head + slices.Index(f.queue[f.head:], c)
		f.queue, c.queued = slices.Delete(f.queue, i, i+1), false
	}
}

// Again queues a cursor that was taken but not drained.
func (f *Feed) Again(c *Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.queued {
		return
	}
	if _, ok := f.cursors[c]; ok {
		if f.head > len(f.queue)/2 {
			f.queue, f.head = slices.Delete(f.queue, 0, f.head), 0
		}
		f.queue, c.queued = append(f.queue, c), true
		wake.Offer(f.tokens())
	}
}

// Take returns the cursor that has waited longest, or nil.
func (f *Feed) Take() *Cursor {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == len(f.queue) {
		return nil
	}
	c := f.queue[f.head]
	f.queue[f.head], c.queued = nil, false
	f.head++
	return c
}

// Ready gets a token when a cursor is queued. Wait for it only after Take has given nil.
func (f *Feed) Ready() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tokens()
}

func (f *Feed) tokens() chan struct{} {
	if f.ready == nil {
		f.ready = make(chan struct{}, 1)
	}
	return f.ready
}

// Close removes every cursor.
func (f *Feed) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.cursors {
		c.unwatch()
		c.queued = false
	}
	f.cursors, f.queue, f.head = nil, nil, 0
}
