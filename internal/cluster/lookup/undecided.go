package lookup

import (
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// ErrUndecided means that the key's newest record is in a transaction that is still open.
var ErrUndecided = errors.New("a write to the key is undecided")

// An openWrite is a key's record in a transaction that was undecided when the index read it.
type openWrite struct{ producer, offset int64 }

func (x *Index) leaders() *leader.Tracker { return *hidden.Of(x.partition) }

// probeDecided is probe, but first waits for the writes to the key that are undecided now. It ignores those that come
// meanwhile, so that a busy key cannot starve it.
func (x *Index) probeDecided(ctx context.Context, hash uint64, wait bool) (probe, error) {
	p, err := x.probe(ctx, hash)
	if err != nil || len(p.open) == 0 {
		return p, err
	}
	if !wait {
		return p, ErrUndecided
	}
	for _, w := range p.open {
		if err := x.leaders().AwaitOutcome(ctx, w.producer, w.offset); err != nil {
			return p, err
		}
	}
	return x.probe(ctx, hash)
}

// progress is how far an index and its log have got. No transaction is decided while that stays the same.
type progress struct {
	read, committed record.Position
	synced          int64
}

// settleOpen takes in the open writes that have been committed since, and drops the aborted ones.
func (x *Index) settleOpen(ctx context.Context, now progress) error {
	if len(x.open) == 0 || x.settled == now {
		return nil
	}
	var outcomes producers.View
	var cleaned int64
	err := x.leaders().Do(ctx, func(l leader.Leader) error {
		outcomes, cleaned = l.Outcomes(), l.Log().Cleaned()
		return nil
	})
	if err != nil {
		return err
	}
	for hash, writes := range x.open {
		// The log may have forgotten that it was aborted.
		if slices.ContainsFunc(writes, func(w openWrite) bool {
			return w.offset < cleaned && outcomes.At(w.producer, w.offset) == producers.Committed
		}) {
			return &partition.GapError{Err: partition.ErrDiverged}
		}
		x.open[hash] = slices.DeleteFunc(writes, func(w openWrite) bool {
			outcome := outcomes.At(w.producer, w.offset)
			if outcome == producers.Committed {
				x.putHash(hash, w.offset)
			}
			return outcome != producers.Undecided
		})
		if len(x.open[hash]) == 0 {
			delete(x.open, hash)
		}
	}
	x.settled = now
	return nil
}
