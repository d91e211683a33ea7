package log

import (
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// writer is the state that belongs to whoever has the turn.
type writer struct {
	active   *segment.Segment
	tail     segment.Mark // of active
	prepared bool         // active's file exists, and its indexes are in memory

	state     logdir.State // as the next write of the state file will have it
	stateFile *logdir.StateFile
	stateDue  bool // the state holds news that should not wait for a sync
	hasState  bool // both slots exist
	changing  bool // the clean mark is durably gone
	dirSynced bool

	cutPutOff bool // the pending cut or reset met a file in use
	derived   derivation

	ahead wake.Lock // held by the goroutine of a sync in the background

	tag       int64 // the Rewrites under which the state file has Journaled
	journaled int64 // active is durable up to here once the journal is flushed

	epochsDue bool        // the epochs file is out of date
	usedEpoch int32       // the highest that an append may have been told
	company   int         // how many other writers the last sync met
	crowded   bool        // the last write had several batches, or followed one that was not yet synced
	timer     *time.Timer // armed while SyncEvery has something to sync
}

func (l *Log) checkOpen() error {
	if l.closing.Load() {
		return l.errClosed()
	}
	if l.readOnly {
		return l.fail(record.ErrInvalid, "it is open read-only")
	}
	return nil
}

func (l *Log) checkWritable() error {
	if err := l.checkOpen(); err != nil {
		return err
	}
	return l.checkRunning()
}

func (l *Log) checkRunning() error {
	if cause := l.health.Load().Stopped; cause != nil {
		return fmt.Errorf("log %s has stopped taking writes: %w", l.dir, cause)
	}
	return nil
}

// inTurn runs f with the turn, if the log takes writes.
func (l *Log) inTurn(f func() error) error {
	if err := l.checkWritable(); err != nil {
		return err
	}
	l.turns.take()
	defer l.turns.pass()
	if err := l.checkWritable(); err != nil {
		return err
	}
	return f()
}

// tailOffset is the next offset to write. The start lies past the last batch if
// one that straddled it was cut.
func (l *Log) tailOffset() int64 { return max(l.writer.tail.Next, l.writer.state.Start) }

// fits reports whether the active segment has room for more bytes, which end at next.
func (l *Log) fits(size int, next int64) bool {
	w := &l.writer
	grown := w.tail.Bytes + int64(size)
	return (w.tail.Bytes == 0 || grown <= l.settings.Load().segmentBytes) && w.active.Fits(grown, next)
}

// prepare does all that must be durable before a batch with the offsets [base, next)
// is written. After a failure nothing of the batch is in the log.
func (l *Log) prepare(base, next int64, size int) error {
	w := &l.writer
	if err := l.begin(); err != nil {
		return err
	}
	if base > w.tail.Next {
		if err := l.allowGaps(); err != nil {
			return err
		}
	}
	if !l.fits(size, next) {
		at := l.tailOffset()
		if w.tail.Bytes == 0 || next-at > maxSegmentOffsets {
			at = base
		}
		if err := l.roll(min(at, base)); err != nil {
			return err
		}
	}
	if err := l.prepareActive(); err != nil {
		return err
	}
	if err := l.saveEpochs(); err != nil {
		return err
	}
	return l.syncDir()
}

const maxSegmentOffsets = 1<<31 - 1

func (l *Log) prepareActive() error {
	w := &l.writer
	if w.prepared {
		return nil
	}
	if w.tail.Bytes == 0 {
		w.dirSynced = false
	}
	if err := w.active.Prepare(); err != nil {
		return err
	}
	w.prepared = true
	return nil
}

// write appends prepared batches to the active segment. After a failure, gone
// says whether they are surely not in the log.
func (l *Log) write(batches []byte, firstAppend, lastAppend int64) (gone bool, err error) {
	w, settings := &l.writer, l.settings.Load()
	var reserveTo int64
	if l.preallocate {
		reserveTo = settings.segmentBytes
	}
	signed := l.replicated && hasProducer(batches)
	if signed {
		if err := l.trackProducers(); err != nil {
			return true, err
		}
	}
	tail, err := w.active.Append(batches, firstAppend, lastAppend, reserveTo)
	if err != nil {
		if !logdir.NeverBegan(err) {
			if failed := l.rollBack(); failed != nil {
				return false, errors.Join(err, failed)
			}
		}
		return true, fmt.Errorf("log %s: %w", l.dir, l.noteFull(err))
	}
	if signed {
		w.derived.apply(batches, lastAppend, seamLog{l}.Safe())
	}
	w.stateDue = w.stateDue || w.tail.Bytes == 0 // the segment's age counts from here
	w.tail = tail
	l.bytes.Add(int64(len(batches)))
	lazy := settings.sync.Lazy()
	if lazy && w.stateDue {
		l.noteState()
	}
	if settings.sync.mode == syncEvery && w.timer == nil {
		w.timer = time.AfterFunc(settings.sync.every, l.syncOnTime)
	}
	if lazy {
		l.syncAhead(settings.segmentBytes)
	}
	if lazy || l.replicated {
		l.end.Store(tail.Next)
		l.notify()
	}
	return false, nil
}

// rollBack durably takes a failed write back, so that no batch ever follows a fragment.
func (l *Log) rollBack() error {
	if err := l.writer.active.Trim(); err != nil {
		return l.stop(err)
	}
	l.writer.state.Rewrites++
	err := l.syncActive()
	if logdir.NeverBegan(err) {
		return l.stop(err)
	}
	return err
}

// Roll seals the active segment and starts another, unless it is empty.
func (l *Log) Roll() error {
	return l.inTurn(func() error {
		if l.writer.tail.Bytes == 0 {
			return nil
		}
		return l.rollDurably(l.tailOffset())
	})
}

func (l *Log) rollDurably(next int64) error {
	if err := l.begin(); err != nil {
		return err
	}
	if err := l.roll(next); err != nil {
		return err
	}
	if err := l.prepareActive(); err != nil {
		return err
	}
	return l.syncDir()
}

// roll seals the active segment, and makes one with the base next active. Its file
// comes later, so that no failure can leave two segments that both may grow.
func (l *Log) roll(next int64) error {
	w := &l.writer
	if next > w.tail.Next {
		if err := l.allowGaps(); err != nil {
			return err
		}
	}
	successor, err := segment.New(l.segmentPath(next), l.segmentConfig())
	if err != nil {
		return err
	}
	if err := l.prepareActive(); err != nil {
		return err
	}
	if w.tail.Bytes == 0 { // its file may be new, and must not vanish from between the others
		if err := l.syncDir(); err != nil {
			return err
		}
	}
	// If Trim fails because of an earlier sync, as when the file was put aside, this one stops the log.
	if err := errors.Join(w.active.Trim(), l.syncActive()); err != nil {
		return err
	}
	if err := l.saveProducers(logdir.RollSnapshotName, l.tailOffset()); err != nil {
		return err
	}
	// A crash from here on leaves a whole segment, with or without a seal and a successor.
	if err := w.active.Seal(next); err != nil {
		return err
	}
	old := l.view.Load()
	l.activate(successor)
	l.noteState()
	l.view.Store(&view{append(old.segments, successor), old.start})
	l.end.Store(l.tailOffset())
	l.synced.Store(l.tailOffset())
	l.notify()
	return nil
}

// activate makes a synced segment the one that is written to.
func (l *Log) activate(s *segment.Segment) {
	w := &l.writer
	w.active, w.tail, w.prepared, w.dirSynced, w.journaled = s, s.Mark(), false, false, 0
	setRecoveryPoint(&w.state, s.Base(), w.tail)
}
