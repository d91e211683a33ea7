package feed

import (
	"slices"
	"sync"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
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

// Remove undoes Add for good, and drops what the cursor has fetched.
func (f *Feed) Remove(c *Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.has(c) {
		return
	}
	delete(f.cursors, c)
	c.unwatch()
	// Removed cursors leave the queue in bulk, or when Take comes to them.
	if len(f.queue)-f.head > 2*len(f.cursors) {
		f.queue, f.head = slices.DeleteFunc(f.queue, func(c *Cursor) bool { return !f.has(c) }), 0
	}
	c.fetched, c.decoder, c.decoding = partition.Fetched{}, record.Decoder{}, false
}

func (f *Feed) has(c *Cursor) bool {
	_, ok := f.cursors[c]
	return ok
}

// Again queues a cursor that was taken but not drained.
func (f *Feed) Again(c *Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.queued {
		return
	}
	if f.has(c) {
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
	for f.head < len(f.queue) {
		c := f.queue[f.head]
		f.queue[f.head], c.queued = nil, false
		if f.head++; f.has(c) {
			return c
		}
	}
	return nil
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
