// Package retention decides when a log's oldest records go.
//
// [Policy.Decide] is pure: facts about the segments and the time go in, and a
// new start offset, whether to roll, and when to look again come out.
// [Policy.Apply] carries that out on a bare log.
//
// Age counts from the append, as the log itself recorded it. Record times and
// file times play no part, so neither a wrong stamp nor a copied folder can
// delete a record early or keep it for ever. Age does follow the wall clock: a
// step forward expires records, and a segment that was written while the clock
// was ahead goes with the next one that expires.
package retention

import (
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/segment"
)

// Policy says which records go: those that any of its rules lets go, but never
// one at or above the high watermark. A field that is zero or less is no rule.
type Policy struct {
	// MaxAge keeps a record at least this long after its append. It is gone by
	// twice that, since a segment is rolled once it has been open for half of it.
	MaxAge time.Duration
	// MaxBytes drops whole segments while the log's batches take more than this,
	// but never the newest that has any. A segment is rolled past half of it.
	MaxBytes int64
	// Consumed drops the records below this offset, exactly.
	Consumed int64
}

// Facts is what a policy knows about a log.
type Facts struct {
	Segments  []segment.Info // oldest first
	First     int64          // the log's start
	Committed int64          // its high watermark, or the first offset of an open transaction
}

// FactsOf takes a running log's facts.
func FactsOf(l *log.Log) Facts {
	first, _ := l.Offsets()
	return Facts{First: first, Committed: hidden.Of(l).Seam().Stable(l.Committed()), Segments: l.Segments()}
}

// Decision is what to do now. It holds until Again, or until the log is written
// to; for MaxAge alone, only a segment's first write matters.
type Decision struct {
	// Start is the offset to delete before. It is Facts.First if nothing goes.
	Start int64
	// Roll says to seal the active segment, so that it can go in its turn.
	Roll bool
	// Again is when time alone will next make work. Zero is never.
	Again time.Time
	// Blocked says that more will go once the high watermark rises.
	Blocked bool
}

// Decide says what the policy asks for at the given time.
func (p Policy) Decide(f Facts, now time.Time) Decision {
	d := Decision{Start: max(f.First, min(p.Consumed, f.Committed)), Blocked: p.Consumed > max(f.First, f.Committed)}
	var bytes int64
	for _, s := range f.Segments {
		bytes += s.Bytes
	}
	for _, s := range f.Segments {
		over := p.MaxBytes > 0 && bytes > p.MaxBytes && bytes > s.Bytes
		bytes -= s.Bytes
		if s.Next <= d.Start {
			continue
		}
		if !over {
			if p.MaxAge <= 0 {
				break
			}
			if s.LastAppend.IsZero() {
				continue // of unknown age, but no younger than the next
			}
			if expiry := s.LastAppend.Add(p.MaxAge); now.Before(expiry) {
				d.lookAgain(expiry)
				if s.LastAppend.After(now) {
					continue // the clock was ahead, so its age is unknown too
				}
				break
			}
		}
		if s.Next > f.Committed {
			d.Blocked = true
			break
		}
		d.Start, d.Again = s.Next, time.Time{}
	}
	if n := len(f.Segments); n > 0 {
		p.decideRoll(&d, f.Segments[n-1], now)
	}
	return d
}

func (p Policy) decideRoll(d *Decision, active segment.Info, now time.Time) {
	if active.Sealed || active.Bytes == 0 || active.Next <= d.Start {
		return // deleting all of a segment rolls it anyway
	}
	due := active.FirstAppend.Add(p.MaxAge / 2)
	switch {
	case p.MaxBytes > 0 && active.Bytes > p.MaxBytes/2, p.MaxAge > 0 && !now.Before(due):
		d.Roll = true
	case p.MaxAge > 0:
		d.lookAgain(due)
	}
}

func (d *Decision) lookAgain(at time.Time) {
	if d.Again.IsZero() || at.Before(d.Again) {
		d.Again = at
	}
}

// Apply does what the policy asks of l now, and returns that decision. It
// starts no goroutine or timer: call it again as the decision says.
func (p Policy) Apply(l *log.Log) (Decision, error) {
	f := FactsOf(l)
	d := p.Decide(f, time.Now())
	// Deleting comes first, since on a full disk it makes the room for a roll.
	if d.Start > f.First {
		if err := l.DeleteBefore(d.Start); err != nil {
			return d, err
		}
	}
	if d.Roll {
		return d, l.Roll()
	}
	return d, nil
}
