// Package budget keeps a cluster's folder under MaxDiskBytes. How much room there is, is arithmetic over a Snapshot of
// the replicas (room.go). A Budget admits writes against that room.
package budget

import (
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/record"
)

const (
	// LeastSegmentBytes is the smallest segment that a size limit leads to.
	LeastSegmentBytes = 4 << 10
	// SegmentsPerLimit is how many segments a size limit should hold, since retention drops whole ones.
	SegmentsPerLimit = 8

	leastShare      = 64 << 10 // for each broker, and once more for the metadata
	mostHeadroom    = 256 << 10
	leastHeadroom   = 8 << 10
	mostDirtyBytes  = 1 << 20
	leastDirtyBytes = 2 << 10
	// Below this, a segment's three side files cost too much beside it.
	smallSegmentBytes = 64 << 10
)

// A Budget admits a write for all its replicas at once, so a follower is never refused. Working out the room takes a
// Snapshot of every partition, so a part of it is handed out as credit. A nil Budget has no limit.
type Budget struct {
	Refusals       atomic.Int64 // batches
	RetireJournals func()       // called when room is short. It must not block

	limit    int64
	snapshot func() Snapshot
	written  func() int64 // the files' net growth since Open

	atOpen       atomic.Int64 // the size of the files that written does not count
	segmentLimit atomic.Int64
	changes      atomic.Int64 // counts what may make room without a change on the disk
	// Running totals of what writes cost. Those between settled and admitted are in flight.
	admitted, settled, allowed atomic.Int64

	draining    atomic.Bool // ExpectDraining has been called
	drainTopics sync.Map    // with these names
	lists       lists

	mu   sync.Mutex // one Snapshot at a time
	full shortage   // when clean-up last failed to make room
}

// A shortage is what a refused write found.
type shortage struct {
	at        moment
	left      int64
	whenEmpty Room
}

// A moment differs from an earlier one if the room may.
type moment struct{ bytes, settled, changes int64 }

// Check refuses a budget in which the cluster's own files would leave no room for records.
func Check(limit int64, brokers int) error {
	if least := int64(1+max(brokers, 1)) * leastShare; limit != 0 && limit < least {
		return fmt.Errorf("%w: MaxDiskBytes is %d, but must be 0, or at least %d with %d brokers", record.ErrInvalid, limit, least, max(brokers, 1))
	}
	return nil
}

// New returns a budget, or nil for a limit of 0. Neither function may block.
func New(limit int64, snapshot func() Snapshot, written func() int64) *Budget {
	if limit == 0 {
		return nil
	}
	b := &Budget{limit: limit, written: written}
	b.snapshot = func() Snapshot {
		s := snapshot()
		s.Draining, s.ListBytes = b.draining.Load(), b.lists.bytes.Load()
		return s
	}
	b.lists.sizes, b.lists.replicas = map[List]listSize{}, sync.OnceValue(func() int64 { return snapshot().internalReplicas() })
	return b
}

// Measure takes the files' present size. If writes keep changing it meanwhile, the last measure stands.
func (b *Budget) Measure(measure func() (int64, error)) (err error) {
	for try := 0; b != nil && try < 3; try++ {
		var size int64
		written := b.written()
		if size, err = measure(); err == nil && written == b.written() {
			b.atOpen.Store(size - written)
			b.revoke()
			break
		}
	}
	return err
}

// Adapt follows a change of the metadata, and reports whether SegmentLimit has changed.
func (b *Budget) Adapt(view *registry.View) bool {
	if b == nil {
		return false
	}
	b.revoke()
	var replicas int64
	for _, t := range view.Topics {
		if !t.Internal {
			replicas += int64(len(t.Partitions) * t.Settings.Replicas)
		}
	}
	size := max(b.limit/SegmentsPerLimit/max(replicas, 1), min(smallSegmentBytes, b.limit/64), LeastSegmentBytes)
	size = 1 << (bits.Len64(uint64(size)) - 1) // so that it seldom changes
	return b.segmentLimit.Swap(size) != size
}

// revoke takes back the credit, so that the next write takes a Snapshot.
func (b *Budget) revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	b.NoteChange()
}

// NoteChange says that clean-up may now be able to make room.
func (b *Budget) NoteChange() {
	if b != nil {
		b.changes.Add(1)
	}
}

// HeadroomBytes is the size of each broker's headroom file.
func (b *Budget) HeadroomBytes(brokers int) int64 {
	if b == nil {
		return mostHeadroom
	}
	return min(max(b.limit/32/int64(brokers), leastHeadroom), mostHeadroom)
}

// SegmentLimit is the largest segment that the budget allows.
func (b *Budget) SegmentLimit(internal bool) int64 {
	if b == nil || internal {
		return b.DirtyBytes() / 2
	}
	return b.segmentLimit.Load()
}

// BatchBytes is where a batch should end if its writer has the choice.
func (b *Budget) BatchBytes() int {
	if b == nil {
		return record.MaxBatchBytes
	}
	return int(min(b.limit/64, record.MaxBatchBytes))
}

// DirtyBytes is how much of an internal topic may wait for the cleaner, on each replica.
func (b *Budget) DirtyBytes() int64 {
	if b == nil {
		return math.MaxInt64
	}
	return dirtyBytes(b.limit)
}

func dirtyBytes(limit int64) int64 { return min(max(limit/128, leastDirtyBytes), mostDirtyBytes) }

// margin is kept back for what is too small or rare to count. Tombstones may use half of it.
func margin(limit int64) int64 { return limit / 64 }

// room reads the disk's bytes last: a write's bytes move from the leader to its followers' debt to the disk, and read
// in that order none is missed.
func (b *Budget) room() Room {
	snapshot := b.snapshot()
	return snapshot.Room(b.limit, b.atOpen.Load()+b.written())
}

// RoomToClean is the most that the cleaner may write beside its input. 0 is no bound.
func (b *Budget) RoomToClean() int64 {
	if b == nil {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	settled := b.settled.Load()
	found := b.room()
	// A folder that is over its budget already, as after that was lowered, can only shrink by cleaning.
	if room := found.Free + found.ForCleaner + found.ForDraining + margin(b.limit)/2; room > 0 {
		return max(1, (room-(b.admitted.Load()-settled))/5*4)
	}
	return found.ForCleaner
}
