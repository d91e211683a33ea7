package log

import (
	"context"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

type (
	hiddenInside = hidden.Field[inside]
	hiddenConfig = hidden.Field[hiddenOptions]
)

// inside is what the project's own packages may ask of a log.
type inside struct{ log *Log }

// Segments gives the open segments, which the caller may only compare: one that is rewritten becomes another.
func (in inside) Segments() []*segment.Segment { return in.log.view.Load().segments }

// ReadInto is ReadBatches, but reads into a buffer, which it grows as needed. With a nil buffer the memory is fresh.
func (in inside) ReadInto(buffer *[]byte, s Span) (Chunk, error) { return in.log.readInto(buffer, s) }

// Unsteady reports whether a read-only log's last look at its folder gave up, because the files kept changing.
func (in inside) Unsteady() bool { return in.log.unsteady.Load() }

// Reloads counts the reads of a read-only log that found its files replaced.
func (in inside) Reloads() int64 { return in.log.reloads.Load() }

// Idle reports whether nothing has been appended to a read-only log since its last Refresh. It opens no file, so it can
// miss a truncation or a clean-up.
func (in inside) Idle() bool {
	l := in.log
	l.turns.take()
	defer l.turns.pass()
	return l.options.Empty || l.scanActive() && l.writer.active.Mark().Bytes == l.writer.tail.Bytes
}

// AppendDetached is AppendBatch, but another goroutine makes the disk calls.
func (in inside) AppendDetached(ctx context.Context, b record.Batch, t Target) (first int64, err error) {
	return in.log.appendDetached(ctx, b, t)
}

// Flush has the journal sync the appends so far, in the background. In a broker's log an append may return before it
// is durable, and Synced rises only after this.
func (in inside) Flush() { in.log.flush() }

// SyncSoon is Sync in the background. The log's watchers hear of its end.
func (in inside) SyncSoon() { go in.log.syncOrRetry() }

// Busy reports whether the disk has yet to answer for an append. The log's watchers are called when that ends.
func (in inside) Busy() bool {
	l := in.log
	return l.turns.writers.Load() > 0 || !l.settings.Load().sync.Lazy() && l.Synced() < l.end.Load() && l.health.Load().Stopped == nil
}

// AwaitWrites waits for detached appends, whose callers may have left, and for the journal.
func (in inside) AwaitWrites() {
	in.log.turns.take()
	in.log.turns.pass()
	in.log.awaitJournal()
}

// hiddenOptions is the part of a Config that only a cluster sets.
type hiddenOptions struct {
	Journal journal.Link

	// These are for a read-only log.
	NoPauses bool // files that keep changing are ErrConflict at once: the caller waits, and has a context to end that
	Empty    bool // the log is known to have no records, and its folder is never looked at
}
