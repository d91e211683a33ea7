package budget

import (
	"context"
	"fmt"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Cost is what a batch takes on all of a partition's replicas, with its share of indexes and seals.
func Cost(batchBytes, replicas int, segmentBytes int64) int64 {
	size := int64(batchBytes)
	seals := min(sealBytes, 2*sealBytes*size/segmentBytes) // any two neighbours hold more than one segment's worth
	return int64(replicas) * (size + size/indexShare + seals + 1)
}

// A Write asks for room.
type Write struct {
	Cost        int64
	Drains      bool        // a group cannot get past a stored record without it
	MakeRoom    func()      // runs clean-up
	DeletesKeys func() bool // asked only if there is no room
}

// An overdraft is how far a kind of write may go into what is kept back.
type overdraft func(r Room, limit int64) int64

func noOverdraft(Room, int64) int64          { return 0 }
func toDrain(r Room, limit int64) int64      { return r.ForDraining + margin(limit)/4 }
func toDeleteKeys(r Room, limit int64) int64 { return r.ForDraining + margin(limit)/2 }

// Admit reserves room for a write, or gives ErrDiskFull. That matches ErrTooLarge too if the write would not fit with
// every topic empty. The caller calls Settle once the write has ended.
func (b *Budget) Admit(ctx context.Context, w Write) error {
	if b.useCredit(w.Cost) {
		return nil
	}
	allowance := overdraft(noOverdraft)
	if w.Drains {
		allowance = toDrain
	}
	found, full := b.knownFull(w.Cost)
	if !full || w.Drains {
		if _, ok := b.claim(w.Cost, allowance); ok {
			return nil
		}
	}
	if !full {
		changes := b.changes.Load()
		w.MakeRoom()
		found.at = b.now()
		var ok bool
		if found.left, ok = b.claim(w.Cost, allowance); ok {
			return nil
		}
		if found.at.changes = changes; ctx.Err() != nil {
			return ctx.Err()
		}
		used := b.atOpen.Load() + b.written() // first, so that a write that it counts shows in the snapshot
		found.whenEmpty = b.snapshot().roomWhenEmpty(b.limit, used)
		b.mu.Lock()
		b.full = found
		b.mu.Unlock()
	}
	if w.DeletesKeys() {
		if _, ok := b.claim(w.Cost, toDeleteKeys); ok {
			return nil
		}
	}
	b.Refusals.Add(1)
	if most := found.whenEmpty.Free + allowance(found.whenEmpty, b.limit); w.Cost > most {
		return fmt.Errorf("%w: %w: the batch takes %d bytes with its replicas, and MaxDiskBytes of %d leaves %d with every topic empty",
			vfs.ErrDiskFull, record.ErrTooLarge, w.Cost, b.limit, max(most, 0))
	}
	return fmt.Errorf("%w: the batch takes %d bytes with its replicas, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, w.Cost, b.limit, max(found.left, 0))
}

// AdmitCache reserves room for a file that can be done without, if that is free, until release is called.
func (b *Budget) AdmitCache(bytes int64) (release func(), ok bool) {
	if b == nil {
		return func() {}, true
	}
	if ok = b.useCredit(bytes); !ok {
		_, ok = b.claim(bytes, noOverdraft)
	}
	return func() { b.Settle(bytes) }, ok
}

// Settle says that an admitted write has ended, well or badly.
func (b *Budget) Settle(cost int64) { b.settled.Add(cost) }

func (b *Budget) useCredit(cost int64) bool {
	for admitted := b.admitted.Load(); admitted+cost <= b.allowed.Load(); admitted = b.admitted.Load() {
		if b.admitted.CompareAndSwap(admitted, admitted+cost) {
			return true
		}
	}
	return false
}

func (b *Budget) now() moment { return moment{b.written(), b.settled.Load(), b.changes.Load()} }

// knownFull spares a producer that keeps trying the Snapshot and the clean-up, while nothing has changed.
func (b *Budget) knownFull(cost int64) (found shortage, full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.full, cost > b.full.left && b.full.at == b.now()
}

// claim works out the room, admits cost if it fits, and renews the credit.
func (b *Budget) claim(cost int64, allowance overdraft) (left int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	settled := b.settled.Load() // before the room, so that a write that ends meanwhile is counted
	room := b.room()
	left = room.Free - (b.admitted.Add(cost) - cost - settled)
	b.reclaimJournals(left - cost)
	if ok = cost <= left+allowance(room, b.limit); ok {
		left -= cost
	} else {
		b.admitted.Add(-cost)
	}
	if left >= 0 { // only a quarter, since files also grow without being admitted
		b.allowed.Store(settled + room.Free - left + left/4)
	}
	return left, ok
}

// Afford is asked before replicas are assigned. added counts them by partition.
func (b *Budget) Afford(topic string, added map[int]int) error {
	largest := map[int]int64{}
	for _, p := range b.snapshot().Partitions {
		for _, r := range p.Replicas {
			if p.Key.Topic == topic {
				largest[p.Key.Partition] = max(largest[p.Key.Partition], storedBytes(r.Segments))
			}
		}
	}
	var t tally
	for n, replicas := range added {
		t.addUnopened(int64(replicas), largest[n])
	}
	left, _ := b.claim(0, noOverdraft)
	if b.drainsInto(topic) {
		left += toDrain(b.room(), b.limit)
	}
	if t.owed > left {
		return fmt.Errorf("%w: the new replicas take %d bytes, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, t.owed, b.limit, max(left, 0))
	}
	return nil
}

// AffordInternal is asked before the topic for transactions is made. Until then no room is kept for it.
func (b *Budget) AffordInternal() error {
	var t tally
	replicas := b.snapshot().internalReplicas()
	t.addUnopened(replicas, 0)
	t.addInternal(Partition{}, replicas, 0, b.limit)
	if left, _ := b.claim(0, noOverdraft); t.owed > left {
		return fmt.Errorf("%w: it takes %d bytes, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, t.owed, b.limit, max(left, 0))
	}
	return nil
}

// AdmitReplica is asked before a new replica's folder is made, since two changes that race can each be afforded alone.
// The replica and all that it will copy have been counted since it was assigned.
func (b *Budget) AdmitReplica() error {
	if b.useCredit(0) {
		return nil
	}
	if left, ok := b.claim(0, toDrain); !ok {
		return fmt.Errorf("%w: MaxDiskBytes of %d is %d short for the new replicas", vfs.ErrDiskFull, b.limit, -left)
	}
	return nil
}
