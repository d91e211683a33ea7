package compaction

import (
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// mayDrop reports whether the tombstones below next, with this horizon, can go.
// They must lie below what was clean before this pass: a batch copied from a
// leader may bring a horizon while the old value is still here.
func (p *pass) mayDrop(horizon time.Time, next int64) bool {
	return p.TombstoneAge >= 0 && !horizon.IsZero() && !p.began.Before(horizon) && next <= min(p.cleaned, p.LeastCleaned)
}

// mayStamp reports whether a batch's clock can start, which it does only once the older values are gone.
func (p *pass) mayStamp(b record.Batch) bool {
	return p.TombstoneAge >= 0 && b.Next() <= p.end && !p.incomplete
}

func (p *pass) newHorizon() time.Time {
	return time.Now().Add(p.TombstoneAge).Add(time.Millisecond - 1) // stored in whole milliseconds
}

// isAnchor reports whether a batch stays even when empty: the last one, so that a follower can copy up to the end, and
// each producer's last.
func (p *pass) isAnchor(b record.Batch) bool {
	return b.Next() == p.cleanableEnd() || p.isLastMapped(b) || hidden.Of(p.log).Seam().Producers().IsLast(b)
}

// filter gives what stays of b: b itself, another batch, or nil.
func (p *pass) filter(b record.Batch) (record.Batch, error) {
	if m, ok := producers.MarkerOf(b); ok {
		return p.filterMarker(b, m)
	}
	aborted := p.outcomes.Of(b) == producers.Rejected
	horizon, stamped := b.DeleteHorizon()
	expired := stamped && p.mayDrop(horizon, b.Next())
	var kept int
	var tombstone, keylessNil bool
	p.verdicts = p.verdicts[:0]
	err := p.decode(b, func(r *record.Record) error {
		keep := !aborted && r.Offset >= p.first && (r.Value != nil || !expired) &&
			(r.Key == nil || p.keys == nil || !p.keys.hasNewer(r.Key, r.Offset))
		if p.verdicts = append(p.verdicts, keep); keep {
			kept++
			tombstone = tombstone || r.Value == nil
			keylessNil = keylessNil || r.Value == nil && r.Key == nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	if kept > 0 && b.IsTransactional() {
		p.survivors.add(b)
	}
	// A horizon covers a whole batch, and would also take a keyless record that has no value.
	stamp := tombstone && !stamped && !keylessNil && p.mayStamp(b)
	switch {
	case kept == 0 && !p.isAnchor(b):
		return nil, nil
	case kept == b.Count() && !stamp && (tombstone || !stamped):
		return b, nil
	case stamp:
		horizon = p.newHorizon()
	}
	verdicts := p.verdicts
	return producers.Filter(b, p.Codecs, horizon, func(*record.Record) (keep bool) {
		keep, verdicts = verdicts[0], verdicts[1:]
		return keep
	})
}

func same(a, b record.Batch) bool { return len(a) == len(b) && &a[0] == &b[0] }
