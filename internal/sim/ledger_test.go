package sim

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/partlog/partlog"
)

// A ledger is what is known of one partition.
type ledger struct {
	*topic
	number int
	at     [][]*place // by offset; more than one only after a loss

	unclean     tick  // the end of the last unclean election
	justified   int64 // the start may be this high
	deleteAsked int64
	deleted     deletion
	progress    [groups]progress
	tail        cursor
}

// A deletion is a DeleteBefore that succeeded.
type deletion struct {
	before      int64
	asked, done tick
}

func (l *ledger) String() string { return fmt.Sprint(l.name, "-", l.number) }

// lossSince reports whether a fault after then was allowed to lose a record, which may be known to be synced.
func (l *ledger) lossSince(then tick, synced bool) bool {
	if l.unclean > then {
		return true
	}
	cut := 0
	for _, at := range l.cuts {
		if at > then {
			cut++
		}
	}
	return !synced && cut >= l.config.MinISR
}

func (l *ledger) everLossy() bool { return l.lossSince(0, l.lazyUntil == 0) }

// kept yields the places in [from, to) that no fault may have lost.
func (l *ledger) kept(from, to int64) iter.Seq[*place] {
	return func(yield func(*place) bool) {
		for offset := max(from, 0); offset < min(to, int64(len(l.at))); offset++ {
			for _, p := range l.at[offset] {
				if !p.mayBeLost() && !yield(p) {
					return
				}
			}
		}
	}
}

// takes notes that an entry went to this partition.
func (l *ledger) takes(e *entry) {
	if e.partition != routed && e.partition != l.number {
		l.failf("#%d is in both %s and partition %d", e.id, l, e.partition)
	}
	e.partition = l.number
}

// place notes where an entry is, and with it the rest of its batch.
func (l *ledger) place(e *entry, offset int64, epoch int32) *place {
	first := offset - int64(slices.Index(e.batch, e))
	for i, sibling := range e.batch {
		if first < 0 {
			l.failf("%s: #%d is at offset %d, without the start of its batch", l, e.id, offset)
			break
		}
		l.placeOne(sibling, first+int64(i), epoch)
	}
	return l.placeOne(e, offset, epoch)
}

func (l *ledger) placeOne(e *entry, offset int64, epoch int32) *place {
	if e.refused != nil {
		l.failf("%s: #%d is at offset %d, but was refused: %v", l, e.id, offset, e.refused)
	}
	for _, p := range e.places {
		if p.offset == offset && p.epoch == epoch {
			return p
		}
	}
	for int64(len(l.at)) <= offset {
		l.at = append(l.at, nil)
	}
	p := &place{entry: e, ledger: l, offset: offset, epoch: epoch, known: l.now(), present: e.sent, synced: l.lazyUntil < e.sent}
	for _, rival := range slices.Concat(l.at[offset], e.places) {
		older := rival
		if p.epoch < rival.epoch {
			older = p
		}
		if p.epoch == rival.epoch || !older.mayBeLost() {
			l.failf("both %s and %s", rival, p)
		}
	}
	l.at[offset], e.places = append(l.at[offset], p), append(e.places, p)
	return p
}

// checkEnd takes the end of the log, as a call that began at asked found it.
func (l *ledger) checkEnd(end int64, asked tick) {
	for p := range l.kept(end, math.MaxInt64) {
		if p.known < asked {
			l.failf("the log ends at %d, but had %s", end, p)
		}
	}
}

// checkStart takes the start of the log, as a call that began at asked found it.
func (l *ledger) checkStart(first int64, asked tick) {
	if d := l.deleted; first < d.before && d.done < asked && l.unclean < d.asked {
		l.failf("%s starts at %d, after DeleteBefore(%d)", l, first, d.before)
	}
	for p := range l.kept(l.justified, first) {
		if !p.mayBeDeleted() && !p.mayBeCompacted() && (p.known < asked || !l.everLossy()) {
			l.failf("the log starts at %d, but nothing allowed it to drop %s", first, p)
		}
	}
	l.justified = max(l.justified, first)
}

// checkSkipped takes offsets that a reader passed with no record and no error.
func (l *ledger) checkSkipped(from, to int64) {
	if from < to && !l.config.Compact {
		l.failf("%s: a reader skipped offsets %d to %d", l, from, to-1)
	}
	for p := range l.kept(from, to) {
		if !p.mayBeCompacted() {
			l.failf("a reader skipped %s", p)
		}
	}
}

// A cursor is how far one reader has come.
type cursor struct {
	started  bool // so next is exact
	next     int64
	last     *place
	position partlog.Position
}

// advance takes a reader's next record.
func (l *ledger) advance(c *cursor, r partlog.Record, asked tick) {
	p := l.seen(r)
	switch {
	case p == nil:
		return
	case p.ledger != l || p.offset < c.next:
		l.failf("a reader of %s at offset %d got %s", l, c.next, p)
	case !c.started && l.config.Compact: // the start may lie anywhere before it
		for skipped := range l.kept(0, p.offset) {
			if skipped.known < asked && skipped.offset >= l.justified && !skipped.mayBeDeleted() && !skipped.mayBeCompacted() {
				l.failf("a reader from the start skipped %s", skipped)
			}
		}
	case !c.started:
		l.checkStart(p.offset, asked)
	case !p.mayBeLost() || !l.config.Compact:
		l.checkSkipped(c.next, p.offset)
	}
	if c.last != nil && c.last.offset == p.offset-1 {
		if p.after != nil && p.after != c.last {
			l.failf("readers were not told of a lost tail: %s follows both %s and %s", p, p.after, c.last)
		}
		p.after = c.last
	}
	*c = cursor{true, p.offset + 1, p, r.Next()}
}

// checkGap takes a reader's report that it cannot go on.
func (l *ledger) checkGap(gap *partlog.GapError, asked tick) {
	switch {
	case errors.Is(gap, partlog.ErrDiverged) && !l.everLossy():
		l.failf("nothing may be lost, yet %v", gap)
	case gap.To > gap.From:
		l.checkStart(gap.To, asked)
	case !errors.Is(gap, partlog.ErrDiverged):
		l.checkEnd(gap.To, asked)
	}
}

// checkWhole takes all the records of a log, read with no fault under way. They replay to the state that was written.
func (l *ledger) checkWhole(whose string, records []partlog.Record, first, end int64, asked tick) (present []*place) {
	l.checkStart(first, asked)
	l.checkEnd(end, asked)
	c, newest, found := cursor{started: true, next: first}, map[string]*place{}, map[*entry]*place{}
	for _, r := range records {
		if l.advance(&c, r, asked); l.failed() {
			return nil
		}
		if twin := found[c.last.entry]; twin != nil && !twin.mayBeLost() {
			l.failf("%s has both %s and %s", whose, twin, c.last)
		}
		present, newest[string(r.Key)], found[c.last.entry] = append(present, c.last), c.last, c.last
	}
	l.checkSkipped(c.next, end)
	for p := range l.kept(first, end) {
		last := newest[string(p.record.Key)]
		if found[p.entry] == p || last != nil && last.offset > p.offset {
			continue
		}
		deleted, overtaken := p.expiredTombstone(), false
		for e := range p.later {
			deleted = deleted || e.expiredTombstone()
			overtaken = overtaken || e.mayBeOutside(end)
		}
		if last != nil && !last.tombstone() && !overtaken {
			l.failf("%s is back at the older %s, and lacks %s", whose, last, p)
		} else if !deleted && !overtaken {
			l.failf("%s lacks %s, and has nothing newer for its key", whose, p)
		}
	}
	return present
}

// mayBeOutside reports whether the entry may have been committed, and yet not be among the offsets before end.
func (e *entry) mayBeOutside(end int64) bool {
	return len(e.places) == 0 && e.batch == nil || slices.ContainsFunc(e.places, func(p *place) bool { return p.offset >= end || p.mayBeLost() })
}
