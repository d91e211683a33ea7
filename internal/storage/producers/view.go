package producers

import (
	"cmp"
	"slices"
	"sort"

	"github.com/partlog/partlog/record"
)

// An Outcome is what became of a batch's transaction.
type Outcome int

// The outcomes. A batch outside any transaction is Committed.
const (
	Committed Outcome = iota
	Undecided
	Rejected // its transaction was aborted
)

// A View is the outcomes below a high watermark, at one moment. Take it before reading the batches that it is to judge:
// once clean-up has removed an aborted batch, later views no longer know of it.
type View struct {
	// Stable is the last stable offset: nothing below it is undecided.
	Stable   int64
	unstable []Transaction
	aborted  []abort
	signed   bool // the log has seen a producer id
}

// Stable returns a View's Stable, and allocates nothing. A marker counts once it is below safe.
func (s *State) Stable(highWatermark, safe int64) int64 {
	if s == nil {
		return highWatermark
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stable(highWatermark, safe)
}

func (s *State) stable(highWatermark, safe int64) int64 {
	if s.settle(safe); len(s.unstable) == 0 {
		return highWatermark
	}
	return min(highWatermark, s.unstable[0].First)
}

// View returns the outcomes as they are now. A marker counts once it is below safe.
func (s *State) View(highWatermark, safe int64) View {
	if s == nil {
		return View{Stable: highWatermark}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stable := s.stable(highWatermark, safe)
	return View{stable, slices.Clone(s.unstable), s.aborted, true}
}

// Of returns a batch's outcome. A marker is Committed: it has no records to hide.
func (v *View) Of(b record.Batch) Outcome {
	if !b.IsTransactional() || b.IsControl() {
		return Committed
	}
	return v.At(b.ProducerID(), b.Base())
}

// At returns the outcome of a producer's transactional batch at an offset.
func (v *View) At(producer, offset int64) Outcome {
	if _, open := v.Blocker(producer, offset); open {
		return Undecided
	}
	if _, found := v.abortOf(producer, offset); found {
		return Rejected
	}
	return Committed
}

// Blocker returns the undecided transaction that holds a producer's batch. With a producer of -1 it returns the oldest
// that began at or before the offset.
func (v *View) Blocker(producer, offset int64) (Transaction, bool) {
	for _, t := range v.unstable {
		if t.First <= offset && (producer < 0 || t.ID == producer && offset <= t.marker) {
			return t, true
		}
	}
	return Transaction{}, false
}

func (v *View) abortsFrom(offset int64) []abort {
	return v.aborted[sort.Search(len(v.aborted), func(i int) bool { return v.aborted[i].Last >= offset }):]
}

func (v *View) abortOf(producer, offset int64) (Aborted, bool) {
	for _, a := range v.abortsFrom(offset) {
		if a.floor > offset {
			break
		}
		if a.Producer == producer && a.First <= offset {
			return a.Aborted, true
		}
	}
	return Aborted{}, false
}

// AbortedIn returns the aborted transactions that have records among the batches, in the order of their First.
func (v *View) AbortedIn(batches []byte) (found []Aborted) {
	if len(v.aborted) == 0 {
		return nil
	}
	for b := range Each(batches) {
		if b.IsTransactional() && !b.IsControl() && b.Count() > 0 {
			if a, ok := v.abortOf(b.ProducerID(), b.Base()); ok {
				found = append(found, a)
			}
		}
	}
	slices.SortFunc(found, func(a, b Aborted) int { return cmp.Compare(a.First, b.First) })
	return slices.Compact(found)
}

// EndedIn returns the aborted transactions whose markers lie from one offset up to another, in the markers' order.
func (v *View) EndedIn(from, to int64) (found []Aborted) {
	for _, a := range v.abortsFrom(from) {
		if a.Last >= to {
			break
		}
		found = append(found, a.Aborted)
	}
	return found
}

// Strip takes the markers and the aborted batches out, in place.
func (v *View) Strip(batches []byte) []byte {
	if !v.signed {
		return batches
	}
	kept, at := 0, 0
	for b := range Each(batches) {
		if !b.IsControl() && v.Of(b) != Rejected {
			if kept != at {
				copy(batches[kept:], b)
			}
			kept += len(b)
		}
		at += len(b)
	}
	return batches[:kept]
}

// Each yields the batches of a run whose framing has been checked.
func Each(batches []byte) func(yield func(record.Batch) bool) {
	return func(yield func(record.Batch) bool) {
		for len(batches) > 0 {
			b, rest, err := record.Cut(batches)
			if batches = rest; err != nil || !yield(b) {
				return
			}
		}
	}
}
