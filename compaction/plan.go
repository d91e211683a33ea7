package compaction

import (
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/segment"
)

// Plan is what a policy has to do. It holds until Again, or until a segment is
// sealed or gets its first write.
type Plan struct {
	// Due says that Apply has work now.
	Due bool
	// Again is when time alone will next make work. Zero is never.
	Again time.Time
	// Blocked says that there may be work once the high watermark or LeastCleaned rises.
	Blocked bool
	// ExtraBytes estimates the most disk that cleaning takes while it runs,
	// which is one rewritten segment. With less, the cleaner merges less.
	ExtraBytes int64

	roll, clean bool
}

// facts is a log at one moment.
type facts struct {
	first     int64
	cleaned   int64          // at least first
	cleanable []segment.Info // sealed, committed and before any open transaction
	rest      []segment.Info
	outcomes  producers.View
}

func factsOf(l *log.Log) facts {
	outcomes, segments := hidden.Of(l).Seam().View(l.Committed()), l.Segments()
	first, _ := l.Offsets()
	n := 0
	for n < len(segments) && segments[n].Sealed && segments[n].Next <= outcomes.Stable {
		n++
	}
	return facts{first: first, cleaned: max(first, l.Cleaned()), cleanable: segments[:n], rest: segments[n:], outcomes: outcomes}
}

// cleanableEnd is the offset up to which the log can be cleaned.
func (f facts) cleanableEnd() int64 {
	if len(f.cleanable) == 0 {
		return f.first
	}
	return f.cleanable[len(f.cleanable)-1].Next
}

// Plan says what Apply would do now. It makes no disk call.
func (p Policy) Plan(l *log.Log) Plan { return p.withDefaults().plan(factsOf(l), time.Now()) }

func (p Policy) plan(f facts, now time.Time) (plan Plan) {
	reached := func(deadline time.Time) bool {
		if now.Before(deadline) && (plan.Again.IsZero() || deadline.Before(plan.Again)) {
			plan.Again = deadline
		}
		return !now.Before(deadline)
	}
	var total, dirty, largest int64
	for _, s := range f.cleanable {
		total, largest = total+s.Bytes, max(largest, s.Bytes)
		switch {
		case s.Next > f.cleaned:
			dirty += s.Bytes
			plan.clean = reached(s.FirstAppend.Add(p.MaxDelay)) || plan.clean
		case p.TombstoneAge < 0 || s.Horizon.IsZero() || s.Next <= f.first || !reached(s.Horizon):
		case s.Next <= p.LeastCleaned:
			plan.Due = true
		default:
			plan.Blocked = true
		}
	}
	for _, s := range f.rest {
		switch {
		case s.Sealed:
			plan.Blocked = true
		case s.Bytes > 0 && s.Next > f.first:
			plan.roll = reached(s.FirstAppend.Add(p.MaxDelay))
		}
	}
	plan.clean = plan.clean || plan.roll || dirty > 0 && float64(dirty) >= p.DirtyRatio*float64(total)
	plan.Due = plan.Due || plan.clean
	for _, s := range f.rest {
		total, largest = total+s.Bytes, max(largest, s.Bytes)
	}
	plan.ExtraBytes = onDisk(max(largest, min(total, p.SegmentBytes)))
	return plan
}

// onDisk bounds what a segment takes with its indexes and side files.
func onDisk(batchBytes int64) int64 { return batchBytes + batchBytes/128 + 1024 }
