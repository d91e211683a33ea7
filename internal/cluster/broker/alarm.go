package broker

import (
	"math"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/retention"
)

// An alarm says which changes of a log may make work, in terms that cost a write only a few atomic loads.
type alarm struct {
	bytes                    int64 // as it was set: fewer means that segments have gone
	atBytes, atEnd, atCommit int64
}

func newAlarm(l *log.Log) alarm {
	return alarm{bytes: l.Bytes(), atBytes: math.MaxInt64, atEnd: math.MaxInt64, atCommit: math.MaxInt64}
}

func (a *alarm) onGrowth(bytes int64) {
	a.atBytes = min(a.atBytes, a.bytes+min(max(bytes, 1), math.MaxInt64-a.bytes))
}

func (a *alarm) onCommit(offset int64) { a.atCommit = min(a.atCommit, offset) }

// onSegments covers a segment's first write, which starts its clock, its roll, and the commit of its last record.
func (a *alarm) onSegments(f retention.Facts, segmentBytes int64) {
	active := f.Segments[len(f.Segments)-1]
	if active.Bytes == 0 || active.Next <= f.First {
		a.atEnd = max(active.Next, f.First) + 1
	}
	a.onGrowth(segmentBytes - active.Bytes + 1)
	for _, s := range f.Segments {
		if s.Sealed && s.Next > f.Committed {
			a.onCommit(s.Next)
		}
	}
}

// checkAlarm runs after every append and fetch.
func (h *hosted) checkAlarm() {
	a := h.chores.alarm.Load()
	if a == nil {
		return
	}
	l := h.Log()
	bytes := l.Bytes()
	_, end := l.Offsets()
	if (bytes < a.bytes || bytes >= a.atBytes || end >= a.atEnd || l.Committed() >= a.atCommit) && h.chores.alarm.CompareAndSwap(a, nil) {
		h.poke()
	}
}
