// Package keylock locks the keys that a transaction expects or writes. A lock is on the hash of a topic's id and a key:
// two keys that share one only wait for each other. Everybody locks in the order of the hashes, so nobody deadlocks.
package keylock

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"

	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/record"
)

// A Table is one cluster's locks. It is safe for concurrent use.
type Table struct {
	seed   maphash.Seed
	codecs *record.Codecs

	mu     sync.Mutex
	locked map[uint64][]chan struct{} // who waits for each, longest first
	// The batches whose keys are locked for them, by their origins. True for a transaction's.
	passes map[*byte]bool
}

// New returns a Table with nothing locked.
func New(codecs *record.Codecs) *Table {
	return &Table{seed: maphash.MakeSeed(), codecs: codecs, locked: map[uint64][]chan struct{}{}, passes: map[*byte]bool{}}
}

// A Set is keys to lock together, and the batches that may write them meanwhile.
type Set struct {
	Table   *Table
	hashes  []uint64
	batches []*byte
}

// Add adds a key. A nil one needs no lock.
func (s *Set) Add(topicID int64, key []byte) {
	const spread = 0x9e3779b97f4a7c15 // odd, so that it maps topic ids one to one
	if key != nil {
		s.hashes = append(s.hashes, maphash.Bytes(s.Table.seed, key)^uint64(topicID)*spread)
	}
}

// AddKeysOf adds every key in a batch.
func (s *Set) AddKeysOf(topicID int64, b record.Batch) error {
	var d record.Decoder
	if err := d.Reset(b, s.Table.codecs); err != nil {
		return err
	}
	for r := (record.Record{}); d.Next(&r); {
		s.Add(topicID, r.Key)
	}
	return d.Err()
}

// Pass lets a batch, whose keys have been added, through the guards while the set is locked.
func (s *Set) Pass(b record.Batch) { s.batches = append(s.batches, &b[0]) }

// Lock takes all the locks for a transaction, or none.
func (s *Set) Lock(ctx context.Context) error { return s.lock(ctx, true) }

func (s *Set) lock(ctx context.Context, transaction bool) error {
	slices.Sort(s.hashes)
	s.hashes = slices.Compact(s.hashes)
	t := s.Table
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, hash := range s.hashes {
		if err := t.take(ctx, hash); err != nil {
			t.release(s.hashes[:i])
			return err
		}
	}
	for _, b := range s.batches {
		t.passes[b] = transaction
	}
	return nil
}

// Unlock follows a Lock that succeeded.
func (s *Set) Unlock() {
	t := s.Table
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range s.batches {
		delete(t.passes, b)
	}
	t.release(s.hashes)
}

// take gives up the table's mutex while it waits.
func (t *Table) take(ctx context.Context, hash uint64) error {
	waiting, taken := t.locked[hash]
	if !taken {
		t.locked[hash] = nil
		return nil
	}
	turn := make(chan struct{})
	t.locked[hash] = append(waiting, turn)
	t.mu.Unlock()
	select {
	case <-turn:
	case <-ctx.Done():
	}
	t.mu.Lock()
	if i := slices.Index(t.locked[hash], turn); i >= 0 {
		t.locked[hash] = slices.Delete(t.locked[hash], i, i+1)
		return ctx.Err()
	}
	return nil
}

func (t *Table) release(hashes []uint64) {
	for _, hash := range hashes {
		if waiting := t.locked[hash]; len(waiting) == 0 {
			delete(t.locked, hash)
		} else {
			close(waiting[0])
			t.locked[hash] = waiting[1:]
		}
	}
}

// A Guard is the [derived.Guard] of one topic's logs.
type Guard struct {
	Table   *Table
	TopicID int64
}

// Owns implements [derived.Guard].
func (g *Guard) Owns(origin *byte) bool {
	g.Table.mu.Lock()
	defer g.Table.mu.Unlock()
	return g.Table.passes[origin]
}

// Admit implements [derived.Guard]. A writer that it refuses queues for the locks itself, so that no stream of
// transactions can starve it.
func (g *Guard) Admit(b record.Batch, origin *byte) error {
	t := g.Table
	t.mu.Lock()
	_, passes := t.passes[origin]
	idle := len(t.locked) == 0
	t.mu.Unlock()
	if passes || idle {
		return nil
	}
	keys := &Set{Table: t}
	if err := keys.AddKeysOf(g.TopicID, b); err != nil || !keys.anyLocked() {
		return err
	}
	keys.batches = []*byte{origin}
	return &derived.Locked{Lock: func(ctx context.Context) error { return keys.lock(ctx, false) }, Unlock: keys.Unlock}
}

func (s *Set) anyLocked() bool {
	s.Table.mu.Lock()
	defer s.Table.mu.Unlock()
	return slices.ContainsFunc(s.hashes, func(hash uint64) bool {
		_, taken := s.Table.locked[hash]
		return taken
	})
}
