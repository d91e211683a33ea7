package cleanup

import (
	"math"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/retention"
)

// A trigger says which changes of a log may make work, in terms that cost a write only a few atomic loads.
type trigger struct {
	bytes                    int64 // as it was set: fewer means that segments have gone
	atBytes, atEnd, atCommit int64
}

func newTrigger(l *log.Log) trigger {
	return trigger{bytes: l.Bytes(), atBytes: math.MaxInt64, atEnd: math.MaxInt64, atCommit: math.MaxInt64}
}

func (g *trigger) onGrowth(bytes int64) {
	g.atBytes = min(g.atBytes, g.bytes+min(max(bytes, 1), math.MaxInt64-g.bytes))
}

func (g *trigger) onCommit(offset int64) { g.atCommit = min(g.atCommit, offset) }

// onSegments covers a segment's first write, which starts its clock, its roll, and the commit of its last record.
func (g *trigger) onSegments(f retention.Facts, segmentBytes int64) {
	active := f.Segments[len(f.Segments)-1]
	if active.Bytes == 0 || active.Next <= f.First {
		g.atEnd = max(active.Next, f.First) + 1
	}
	g.onGrowth(segmentBytes - active.Bytes + 1)
	for _, s := range f.Segments {
		if s.Sealed && s.Next > f.Committed {
			g.onCommit(s.Next)
		}
	}
}

// checkTrigger runs after every append and fetch.
func (t *task) checkTrigger() {
	g := t.trigger.Load()
	if g == nil {
		return
	}
	l := t.Log()
	bytes := l.Bytes()
	_, end := l.Offsets()
	if (bytes < g.bytes || bytes >= g.atBytes || end >= g.atEnd || stable(l) >= g.atCommit) && t.trigger.CompareAndSwap(g, nil) {
		t.scheduler.wake(t.Replica)
	}
}

// stable is as far as clean-up may go: the high watermark, or the first offset of an open transaction.
func stable(l *log.Log) int64 { return hidden.Of(l).Seam().Stable(l.Committed()) }
