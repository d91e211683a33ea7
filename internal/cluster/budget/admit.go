package budget

import (
	"context"
	"fmt"

	"github.com/partlog/partlog/vfs"
)

// Cost is what a batch takes on all of a partition's replicas, with its share of indexes and seals.
func Cost(batchBytes, replicas int, segmentBytes int64) int64 {
	size := int64(batchBytes)
	seals := min(sealBytes, 2*sealBytes*size/segmentBytes) // any two neighbours hold more than one segment's worth
	return int64(replicas) * (size + size/indexShare + seals + 1)
}

// Admit reserves room for a write, or gives ErrDiskFull. The caller calls Settle once the write has ended.
// If there is no room, it has makeRoom clean up. After that a write for which frees is true may use some of the margin.
func (b *Budget) Admit(ctx context.Context, cost int64, makeRoom func(), frees func() bool) error {
	if b.useCredit(cost) {
		return nil
	}
	left, full := b.knownFull(cost)
	if !full {
		if _, ok := b.claim(cost, 0); ok {
			return nil
		}
		changes := b.changes.Load()
		makeRoom()
		at := b.now()
		var ok bool
		if left, ok = b.claim(cost, 0); ok {
			return nil
		}
		if at.changes = changes; ctx.Err() != nil {
			return ctx.Err()
		}
		b.mu.Lock()
		b.fullAt, b.fullLeft = at, left
		b.mu.Unlock()
	}
	if frees() {
		if _, ok := b.claim(cost, margin(b.limit)/2); ok {
			return nil
		}
	}
	b.Refusals.Add(1)
	return fmt.Errorf("%w: the batch takes %d bytes with its replicas, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, cost, b.limit, max(left, 0))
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
func (b *Budget) knownFull(cost int64) (left int64, full bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fullLeft, cost > b.fullLeft && b.fullAt == b.now()
}

// claim works out the room, admits cost if it fits, and renews the credit.
func (b *Budget) claim(cost, overdraft int64) (left int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	settled := b.settled.Load() // before the room, so that a write that ends meanwhile is counted
	room := b.room().Free
	left = room - (b.admitted.Add(cost) - cost - settled)
	if ok = cost <= left+overdraft; ok {
		left -= cost
	} else {
		b.admitted.Add(-cost)
	}
	if left >= 0 { // only a quarter, since files also grow without being admitted
		b.allowed.Store(settled + room - left + left/4)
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
	if left, _ := b.claim(0, 0); t.owed > left {
		return fmt.Errorf("%w: the new replicas take %d bytes, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, t.owed, b.limit, max(left, 0))
	}
	return nil
}

// AdmitReplica is asked before a new replica's folder is made, since two changes that race can each be afforded alone.
// The replica and all that it will copy have been counted since it was assigned.
func (b *Budget) AdmitReplica() error {
	if b.useCredit(0) {
		return nil
	}
	if left, ok := b.claim(0, 0); !ok {
		return fmt.Errorf("%w: MaxDiskBytes of %d is %d short for the new replicas", vfs.ErrDiskFull, b.limit, -left)
	}
	return nil
}
