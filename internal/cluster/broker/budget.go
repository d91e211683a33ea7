package broker

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	leastBudgetShare = 64 << 10 // for each broker, and once more for the metadata
	mostHeadroom     = 256 << 10
	leastHeadroom    = 8 << 10
	mostCommitBytes  = 1 << 20
	leastCommitBytes = 2 << 10
	// Below this, a segment's three side files cost too much beside it.
	smallSegmentBytes = 64 << 10
)

// A budget keeps the cluster's folder under a size. A write is admitted for all its replicas at once, so a follower
// is never refused. Working out the room takes a survey of every partition, whose result is handed out as credit.
// A nil budget has no limit.
type budget struct {
	fleet *Fleet
	limit int64

	before       atomic.Int64 // the size of our files that the FS has not counted
	segmentLimit atomic.Int64
	changes      atomic.Int64 // counts what may make room without a change on the disk

	// Running totals of what writes cost. Those between settled and admitted are in flight.
	admitted, settled, allowed atomic.Int64

	mu       sync.Mutex // one survey at a time
	hopeless moment     // when clean-up last failed to make room,
	left     int64      // and what there was then
}

// A moment differs from the last if the room may.
type moment struct{ bytes, settled, changes int64 }

// CheckBudget refuses a budget in which the cluster's own files would leave no room for records.
func CheckBudget(limit int64, brokers int) error {
	if least := int64(1+max(brokers, 1)) * leastBudgetShare; limit != 0 && limit < least {
		return fmt.Errorf("%w: MaxDiskBytes is %d, but must be 0, or at least %d with %d brokers", record.ErrInvalid, limit, least, max(brokers, 1))
	}
	return nil
}

func newBudget(f *Fleet, brokers int) (*budget, error) {
	if err := CheckBudget(f.MaxDiskBytes, brokers); err != nil || f.MaxDiskBytes == 0 {
		f.Headroom.SetBytes(mostHeadroom)
		return nil, err
	}
	f.Headroom.SetBytes(min(max(f.MaxDiskBytes/32/int64(brokers), leastHeadroom), mostHeadroom))
	b := &budget{fleet: f, limit: f.MaxDiskBytes}
	size, err := f.measure()
	b.before.Store(size - f.FS.Bytes())
	f.Registry.UseBudget(b.afford)
	return b, err
}

// remeasure takes in what happened to a broker's folder while it was down, if the others' writes allow.
func (b *budget) remeasure() {
	for try := 0; b != nil && try < 3; try++ {
		counted := b.fleet.FS.Bytes()
		if size, err := b.fleet.measure(); err == nil && counted == b.fleet.FS.Bytes() {
			b.before.Store(size - counted)
			b.revoke()
			return
		}
	}
}

// adapt follows a change of the metadata, and reports whether segments have a new size.
func (b *budget) adapt(topics map[string]*Topic) bool {
	if b == nil {
		return false
	}
	b.revoke()
	var replicas int64
	for _, t := range topics {
		if state := t.State(); state.Visible() {
			replicas += int64(len(state.Slots) * state.Settings.Replicas)
		}
	}
	size := max(b.limit/segmentsPerLimit/max(replicas, 1), min(smallSegmentBytes, b.limit/64), leastSegmentBytes)
	size = 1 << (bits.Len64(uint64(size)) - 1) // so that it seldom changes
	return b.segmentLimit.Swap(size) != size
}

// revoke takes back the credit, so that the next write surveys.
func (b *budget) revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	b.noteChange()
}

func (b *budget) noteChange() {
	if b != nil {
		b.changes.Add(1)
	}
}

// commitBytes is how much of the groups' commits may wait for the cleaner, on each replica.
func (b *budget) commitBytes() int64 {
	if b == nil {
		return math.MaxInt64
	}
	return min(max(b.limit/128, leastCommitBytes), mostCommitBytes)
}

// margin is kept back for what is too small or rare to count. Tombstones may use half of it.
func (b *budget) margin() int64 { return b.limit / 64 }

// admit reserves the room for a batch on every replica. The caller adds the cost to settled once the write has ended.
func (b *budget) admit(ctx context.Context, s *Slot, batch record.Batch) (cost int64, err error) {
	size := int64(len(batch))
	seals := min(sealBytes, 2*sealBytes*size/s.segmentBytes()) // two neighbours hold more than one segment's worth
	cost = int64(len(s.state.Load().Replicas)) * (size + size/indexShare + seals + 1)
	if b.take(cost) {
		return cost, nil
	}
	left, hopeless := b.givenUp(cost)
	if !hopeless {
		if _, ok := b.claim(cost, 0); ok {
			return cost, nil
		}
		changes := b.changes.Load()
		b.fleet.makeRoom(ctx, b.fleet.slots(""))
		at := b.now()
		var ok bool
		if left, ok = b.claim(cost, 0); ok {
			return cost, nil
		}
		if at.changes = changes; ctx.Err() != nil {
			return 0, ctx.Err()
		}
		b.mu.Lock()
		b.hopeless, b.left = at, left
		b.mu.Unlock()
	}
	// Deleting keys is how a compacted topic makes room.
	if s.settings().Compact && onlyTombstones(batch, &b.fleet.Codecs) {
		if _, ok := b.claim(cost, b.margin()/2); ok {
			return cost, nil
		}
	}
	if err := s.topic.Err(); err != nil {
		return 0, err
	}
	b.fleet.Counters.BudgetRefusals.Add(1)
	return 0, fmt.Errorf("%s: %w: the batch takes %d bytes with its replicas, and MaxDiskBytes of %d leaves %d",
		s, vfs.ErrDiskFull, cost, b.limit, max(left, 0))
}

func (b *budget) take(cost int64) bool {
	for admitted := b.admitted.Load(); admitted+cost <= b.allowed.Load(); admitted = b.admitted.Load() {
		if b.admitted.CompareAndSwap(admitted, admitted+cost) {
			return true
		}
	}
	return false
}

func (b *budget) now() moment {
	return moment{b.fleet.FS.Bytes(), b.settled.Load(), b.changes.Load()}
}

// givenUp spares a producer that keeps trying the survey and the clean-up.
func (b *budget) givenUp(cost int64) (left int64, hopeless bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.left, cost > b.left && b.hopeless == b.now()
}

// claim surveys, admits cost if it fits, and renews the credit.
func (b *budget) claim(cost, overdraft int64) (left int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	// A write's bytes move from in flight to owed by followers to the disk. Read in that order, none is missed.
	settled := b.settled.Load()
	room := b.survey().room
	left = room - (b.admitted.Add(cost) - cost - settled)
	if ok = cost <= left+overdraft; ok {
		left -= cost
	} else {
		b.admitted.Add(-cost)
	}
	if left >= 0 { // only a part, since a survey also sees what grows without being admitted
		b.allowed.Store(settled + room - left + left/4)
	}
	return left, ok
}

// afford is asked before replicas are assigned.
func (b *budget) afford(topic string, added map[int]int) error {
	var t tally
	existing := b.fleet.AnyTopic(topic)
	for n, replicas := range added {
		var bytes int64
		if existing != nil && n < len(existing.State().Slots) {
			for _, h := range existing.State().Slots[n].replicas() {
				bytes = max(bytes, storedBytes(h.Log().Segments()))
			}
		}
		t.addUnopened(int64(replicas), bytes)
	}
	if left, _ := b.claim(0, 0); t.owed > left {
		return fmt.Errorf("%w: the new replicas take %d bytes, and MaxDiskBytes of %d leaves %d", vfs.ErrDiskFull, t.owed, b.limit, max(left, 0))
	}
	return nil
}

// admitReplica is for a new folder, since changes that race can each be afforded alone. The survey has counted it, and
// all it will copy, since it was assigned.
func (b *budget) admitReplica() error {
	if b == nil || b.take(0) {
		return nil
	}
	if left, ok := b.claim(0, 0); !ok {
		return fmt.Errorf("%w: MaxDiskBytes of %d is %d short for the new replicas", vfs.ErrDiskFull, b.limit, -left)
	}
	return nil
}

// roomToClean is the most that the cleaner may write beside its input. 0 is no bound.
func (b *budget) roomToClean() int64 {
	if b == nil {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed.Store(-1)
	settled := b.settled.Load()
	found := b.survey()
	// A folder that is over its budget already, as after that was lowered, can only shrink by cleaning.
	if room := found.room + found.forCleaner + b.margin()/2; room > 0 {
		return max(1, (room-(b.admitted.Load()-settled))*4/5)
	}
	return found.forCleaner
}

func onlyTombstones(batch record.Batch, codecs *record.Codecs) bool {
	var d record.Decoder
	if d.Reset(batch, codecs) != nil {
		return false
	}
	for r := new(record.Record); d.Next(r); {
		if r.Value != nil {
			return false
		}
	}
	return d.Err() == nil
}
