// Package derived is a log's one seam for what follows from its batches, and for whoever may refuse an append inside the
// log's turn. A log that sees no producer id and no Guard pays two atomic loads an append.
package derived

import (
	"context"
	"sync/atomic"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// A Guard keeps appends away from keys that a transaction has locked. It must not block. A batch's origin is
// the first byte of its writer's memory, of which the log may have made a copy.
type Guard interface {
	// Owns reports whether a batch is a transaction's, which keeps its locks until the batch is committed.
	Owns(origin *byte) bool
	// Admit refuses a batch that writes a locked key.
	Admit(b record.Batch, origin *byte) error
}

// Locked is a Guard's refusal. The batch is admitted between Lock, which waits for its keys, and Unlock.
type Locked struct {
	Lock   func(context.Context) error
	Unlock func()
}

func (*Locked) Error() string { return "a transaction has locked one of the batch's keys" }

// Log is what a Seam needs of its log.
type Log interface {
	// InTurn runs f between two appends, with the offset at which the next one goes.
	InTurn(ctx context.Context, f func(end int64)) error
	// Safe is the offset below which the log is both committed and synced.
	Safe() int64
}

// A Seam is safe for concurrent use.
type Seam struct {
	Log Log

	producers atomic.Pointer[producers.State]
	guard     atomic.Pointer[guarded]
	unlocked  atomic.Int64 // under a guard: the end of the last batch that it did not own
}

type guarded struct {
	Guard
	epoch int32
}

// Producers returns nil for a log that has seen no producer id.
func (s *Seam) Producers() *producers.State { return s.producers.Load() }

// SetProducers is for the log, once it has worked the state out afresh.
func (s *Seam) SetProducers(state *producers.State) { s.producers.Store(state) }

// Stable returns the last stable offset under a high watermark.
func (s *Seam) Stable(highWatermark int64) int64 {
	if state := s.Producers(); state != nil {
		return state.Stable(highWatermark, min(highWatermark, s.Log.Safe()))
	}
	return highWatermark
}

// View returns the transactions' outcomes under a high watermark. A marker that a power cut could take does not count:
// it would be written again at another offset, and a position past it would be lost.
func (s *Seam) View(highWatermark int64) producers.View {
	if state := s.Producers(); state != nil {
		return state.View(highWatermark, min(highWatermark, s.Log.Safe()))
	}
	return producers.View{Stable: highWatermark}
}

// Inspects reports whether Admit may refuse a batch, which then cannot share another's turn.
func (s *Seam) Inspects(b record.Batch) bool { return b.ProducerID() >= 0 || s.guard.Load() != nil }

// Admit is called in the log's turn, before a leader writes a batch that will end at next.
func (s *Seam) Admit(b record.Batch, origin *byte, next int64) error {
	if b.ProducerID() >= 0 {
		if err := s.Producers().Check(b); err != nil {
			return err
		}
	}
	g := s.guard.Load()
	if g == nil || b.IsControl() || g.Owns(origin) {
		return nil
	}
	s.unlocked.Store(next) // first, so that whoever locks a key either is seen below or sees this
	return g.Admit(b, origin)
}

// Guard makes g the guard of a leader's epoch. It is for a caller that has locked some keys: once the log is committed
// up to the offset that it returns, so is every write to those keys, and no other comes until they are unlocked.
func (s *Seam) Guard(ctx context.Context, g Guard, epoch int32, highWatermark int64) (await int64, err error) {
	current := func() bool {
		old := s.guard.Load()
		return old != nil && old.epoch == epoch
	}
	if current() && s.unlocked.Load() <= highWatermark {
		return highWatermark, nil
	}
	err = s.Log.InTurn(ctx, func(end int64) {
		if current() { // the guard stays as it is, or a Disown at this moment would be lost
			await = min(end, s.unlocked.Load()) // a batch that was refused has left it past the end
			s.unlocked.Store(await)
			return
		}
		await = end
		s.unlocked.Store(end)
		s.guard.Store(&guarded{g, epoch})
	})
	return await, err
}

// Disown says that a batch which the guard owned has lost its locks, and may not be committed yet.
func (s *Seam) Disown() {
	if g := s.guard.Load(); g != nil {
		s.guard.Store(&guarded{Guard: g.Guard})
	}
}
