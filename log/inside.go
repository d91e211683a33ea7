package log

import (
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/segment"
)

type (
	hiddenInside  = hidden.Field[inside]
	hiddenReading = hidden.Field[reading]
)

// inside is what the project's own readers may ask of a log. It takes no lock.
type inside struct{ log *Log }

// Segments gives the open segments, which the caller may only compare: one that is rewritten becomes another.
func (in inside) Segments() []*segment.Segment { return in.log.view.Load().segments }

// Unsteady reports whether a read-only log's last look at its folder gave up, because the files kept changing.
func (in inside) Unsteady() bool { return in.log.unsteady.Load() }

// reading is how a read-only cluster opens its logs.
type reading struct {
	NoPauses bool // files that keep changing are ErrConflict at once: the caller waits, and has a context to end that
	Empty    bool // the log is known to have no records, and its folder is never looked at
}
