package budget

import (
	"sync"
	"sync/atomic"
)

// A List names a group's list of unfinished records in one partition. It is stored with the commits, which are never
// refused, so its member reserves room before it lets the list grow.
type List struct {
	Group     string
	TopicID   int64
	Partition int
}

// lists keeps room for each List, as it is stored or as its member may store it, whichever is more.
type lists struct {
	bytes    atomic.Int64
	replicas func() int64

	mu    sync.Mutex
	sizes map[List]listSize
}

type listSize struct{ stored, reserved int64 }

func (s listSize) most() int64 { return max(s.stored, s.reserved) }

// toList lets a few records wait even on a full budget, and leaves what is kept for draining alone.
func toList(_ Room, limit int64) int64 { return margin(limit) / 4 }

// ReserveList sets how large a list may become, and reports false if there is no room for that.
func (b *Budget) ReserveList(list List, bytes int64) bool {
	b.lists.mu.Lock()
	defer b.lists.mu.Unlock()
	size := b.lists.sizes[list]
	if growth := bytes - size.most(); growth > 0 {
		cost := 2 * b.lists.replicas() * growth // as addInternal will count it
		if !b.useCredit(cost) {
			if _, ok := b.claim(cost, toList); !ok {
				return false
			}
		}
		defer b.Settle(cost)
	}
	size.reserved = bytes
	b.setList(list, size)
	return true
}

// NoteList says how large a list is on the disk.
func (b *Budget) NoteList(list List, bytes int64) {
	if b == nil {
		return
	}
	b.lists.mu.Lock()
	defer b.lists.mu.Unlock()
	size := b.lists.sizes[list]
	size.stored = bytes
	b.setList(list, size)
}

func (b *Budget) setList(list List, size listSize) {
	growth := size.most() - b.lists.sizes[list].most()
	if b.lists.bytes.Add(growth); growth < 0 {
		b.NoteChange()
	}
	if b.lists.sizes[list] = size; size.most() == 0 {
		delete(b.lists.sizes, list)
	}
}
