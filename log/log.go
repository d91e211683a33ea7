// Package log is one folder of segments: a complete, durable log by itself, and
// the storage under each replica of a partition.
//
// Appends take turns. The caller whose turn it is writes its batch and those of
// the callers behind it with one write and one sync. Readers take no turn: they
// work on an unchanging view of the segments, and start again if it was replaced.
//
// The log's state file holds the recovery point, below which the log is known to
// be synced. After a crash, bad bytes above it are a torn tail and are cut. Below
// it they are damage: the log still opens, [Log.Health] says so, and only the
// damaged offsets fail to read. A change to several files is first noted in the
// state file, so that the next Open can finish it.
//
// Windows refuses to remove or replace a file that another program has in use. That
// never stops the log: the change is put off, and tried again until it goes through.
//
// The log knows no clean-up policy. Packages retention and compaction drive
// [Log.DeleteBefore] and [Log.Rewrite].
package log

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

var (
	// ErrOutOfRange reports an offset outside the log.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrNotFound reports something that does not exist, or no longer does.
	ErrNotFound = errors.New("not found")
	// ErrConflict reports that the log is not as the call expected it to be.
	ErrConflict = errors.New("conflict")
	// ErrFenced reports a call made under an epoch that is not the present one.
	ErrFenced = errors.New("fenced")
	// ErrUnknownOutcome reports an append that may or may not be in the log.
	ErrUnknownOutcome = errors.New("unknown outcome")
)

// Log is an open log. It is safe for concurrent use.
type Log struct {
	hiddenInside
	options  hiddenOptions
	unsteady atomic.Bool
	reloads  atomic.Int64 // that reads have made
	derived  derived.Seam

	dir                               string
	fs                                vfs.FS
	logger                            *slog.Logger
	codecs                            *record.Codecs
	lock                              io.Closer
	readOnly, replicated, preallocate bool

	// Anyone may read these at any time.
	settings atomic.Pointer[settings]
	view     atomic.Pointer[view]
	epochs   atomic.Pointer[epochs]
	health   atomic.Pointer[Health]
	watchers wake.Watchers

	end, synced, committed, cleaned, bytes atomic.Int64

	// Three locks, always taken in this order.
	layout  wake.Lock // to take segments away or replace them
	turns   turns     // to write
	syncing wake.Lock // to sync the active segment

	writer  writer   // for whoever has the turn
	rewrite *rewrite // for whoever has the layout lock

	retry retry // of what is put off

	builders, buffers sync.Pool
	beforeClose       atomic.Pointer[func()]
	closing           atomic.Bool
	closed            chan struct{}
}

// view is the log's segments at one moment. Only the last may still grow.
type view struct {
	segments []*segment.Segment
	start    int64
}

// find gives the index of the segment that stands for an offset.
func (v *view) find(offset int64) int {
	return max(0, sort.Search(len(v.segments), func(i int) bool { return v.segments[i].Base() > offset })-1)
}

func (v *view) active() *segment.Segment { return v.segments[len(v.segments)-1] }

// Offsets gives the first offset that can be read, and the one after the last.
// It takes no lock.
func (l *Log) Offsets() (first, next int64) {
	first = l.view.Load().start
	return first, max(first, l.end.Load())
}

// Synced gives the offset below which the log is durable: in its segments, or in its broker's journal. It takes no lock.
func (l *Log) Synced() int64 { return l.synced.Load() }

// Committed gives the high watermark. It takes no lock.
func (l *Log) Committed() int64 {
	if !l.replicated {
		return l.end.Load()
	}
	return l.committed.Load()
}

// Commit raises the high watermark, but not past the end. It takes no lock. The
// value is stored after the next sync and at Close, so a crash may lower it.
func (l *Log) Commit(offset int64) {
	raise(&l.committed, min(offset, l.end.Load()))
	for { // a truncation may have come in between
		committed := l.committed.Load()
		if end := l.end.Load(); committed <= end || l.committed.CompareAndSwap(committed, end) {
			return
		}
	}
}

func raise(n *atomic.Int64, to int64) {
	for old := n.Load(); old < to && !n.CompareAndSwap(old, to); old = n.Load() {
	}
}

// Bytes gives the size of all segments' batches. It takes no lock.
func (l *Log) Bytes() int64 { return l.bytes.Load() }

// Segments describes the segments, oldest first. The last is the active one.
func (l *Log) Segments() []segment.Info {
	segments := l.view.Load().segments
	infos := make([]segment.Info, len(segments))
	for i, s := range segments {
		infos[i] = s.Info()
	}
	return infos
}

// Health is what is known to be wrong with a log.
type Health struct {
	Unclean bool  // the last run did not close cleanly
	Damage  error // the first [record.ErrCorrupt] that Open or a read met
	Stopped error // why the log takes no more writes: a failed sync or rollback, or a damaged tail
}

// Health takes no lock.
func (l *Log) Health() Health { return *l.health.Load() }

func (l *Log) updateHealth(edit func(*Health)) {
	for {
		old := l.health.Load()
		h := *old
		if edit(&h); l.health.CompareAndSwap(old, &h) {
			l.notify()
			return
		}
	}
}

// stop refuses all further writes, and returns the reason.
func (l *Log) stop(cause error) error {
	l.logger.Error("the log has stopped taking writes", "dir", l.dir, "cause", cause)
	l.updateHealth(func(h *Health) {
		if h.Stopped == nil {
			h.Stopped = cause
		}
	})
	return cause
}

func (l *Log) noteDamage(damage error) {
	if l.Health().Damage != nil {
		return
	}
	l.logger.Error("the log is damaged", "dir", l.dir, "cause", damage)
	l.updateHealth(func(h *Health) {
		if h.Damage == nil {
			h.Damage = damage
		}
	})
}

// Watch has f called, under no lock, after a write (before its sync), a sync, a
// roll, a new start or a swap, and when the log stops, finds damage or closes.
// It must not block, and of the log may call only what takes no lock, and
// EndEpoch. A call that has begun may outlast stop.
func (l *Log) Watch(f func()) (stop func()) { return l.watchers.Add(f) }

func (l *Log) notify() { l.watchers.Call() }

func (l *Log) segmentPath(base int64) string {
	return logdir.Name{Base: base, Ending: logdir.Log}.In(l.dir)
}

func (l *Log) segmentConfig() segment.Config {
	return segment.Config{ReadOnly: l.readOnly, FS: l.fs, Codecs: l.codecs}
}

// fail names the log in an error.
func (l *Log) fail(kind error, format string, args ...any) error {
	return fmt.Errorf("log %s: %w: %s", l.dir, kind, fmt.Sprintf(format, args...))
}

func (l *Log) errClosed() error { return fmt.Errorf("log %s: %w", l.dir, record.ErrClosed) }

func isCorrupt(err error) bool { return err != nil && errors.Is(err, record.ErrCorrupt) }

func closeAll(segments []*segment.Segment) error {
	var first error
	for _, s := range segments {
		if err := s.Close(); first == nil {
			first = err
		}
	}
	return first
}
