package log

import (
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/segment"
)

type (
	hiddenInside  = hidden.Field[inside]
	hiddenReading = hidden.Field[reading]
)

// inside is what the project's own readers may ask of a log.
type inside struct{ log *Log }

// Segments gives the open segments, which the caller may only compare: one that is rewritten becomes another.
func (in inside) Segments() []*segment.Segment { return in.log.view.Load().segments }

// Unsteady reports whether a read-only log's last look at its folder gave up, because the files kept changing.
func (in inside) Unsteady() bool { return in.log.unsteady.Load() }

// Idle reports whether nothing has been appended to a read-only log since its last Refresh. It opens no file, so it can
// miss a truncation or a clean-up.
func (in inside) Idle() bool {
	l := in.log
	l.turns.take()
	defer l.turns.pass()
	return l.reading.Empty || l.scanActive() && l.writer.active.Mark().Bytes == l.writer.tail.Bytes
}

// reading is how a read-only cluster opens its logs.
type reading struct {
	NoPauses bool // files that keep changing are ErrConflict at once: the caller waits, and has a context to end that
	Empty    bool // the log is known to have no records, and its folder is never looked at
}
