package log

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/segment"
)

// Sync makes everything that has been appended durable. Appends go on meanwhile.
// A failure stops the log: a second sync could report success for lost bytes.
func (l *Log) Sync() error {
	w := &l.writer
	var active *segment.Segment
	var tail segment.Mark
	if l.checkWritable() == nil {
		l.awaitSync() // here it holds up no append
	}
	err := l.inTurn(func() error {
		if w.state.Bytes < w.tail.Bytes {
			active, tail = w.active, w.tail
			l.syncing.Lock()
		}
		return nil
	})
	if active == nil {
		return err
	}
	if err := l.syncAndUnlock(active); err != nil {
		return err
	}
	l.turns.take()
	defer l.turns.pass()
	if l.checkWritable() == nil && w.active == active && tail.Bytes > w.state.Bytes {
		l.noteSynced(tail)
	}
	return nil
}

// descriptorRetry is the pause before a timed sync that found no descriptor is tried again.
const descriptorRetry = 100 * time.Millisecond

func (l *Log) syncOnTime() {
	l.turns.take()
	l.writer.timer = nil
	l.turns.pass()
	l.syncOrRetry()
}

func (l *Log) syncOrRetry() {
	if logdir.NeverBegan(l.Sync()) { // any other failure stops the log, which is how its users hear of it
		_ = l.inTurn(func() error {
			l.stopTimer()
			l.writer.timer = time.AfterFunc(descriptorRetry, l.syncOnTime)
			return nil
		})
	}
}

// syncAheadBytes is the least that is worth a sync in the background.
const syncAheadBytes = 4 << 20

// syncAhead syncs beside the appends in a segment's second half, so that little is left for the roll's own sync,
// for which they must all wait.
func (l *Log) syncAhead(segmentBytes int64) {
	w := &l.writer
	if w.tail.Bytes < segmentBytes/2 || w.tail.Bytes-w.state.Bytes < syncAheadBytes || !w.ahead.TryLock() {
		return
	}
	go func() {
		defer w.ahead.Unlock()
		_ = l.Sync() // a failure stops the log, which is how its users hear of it
	}()
}

func (l *Log) stopTimer() {
	if w := &l.writer; w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// syncAndUnlock must be the only sync of the file: the OS reports a failure to just one caller.
func (l *Log) syncAndUnlock(s *segment.Segment) error {
	defer l.syncing.Unlock()
	if err := l.checkRunning(); err != nil {
		return err
	}
	if err := s.Sync(); logdir.NeverBegan(err) {
		return err
	} else if err != nil {
		return l.stop(err)
	}
	return nil
}

// syncActive is Sync for the holder of the turn.
func (l *Log) syncActive() error {
	l.syncing.Lock()
	if err := l.syncAndUnlock(l.writer.active); err != nil {
		return err
	}
	l.stopTimer()
	l.noteSynced(l.writer.tail)
	return nil
}

// awaitSync waits out a sync that runs beside the turn.
func (l *Log) awaitSync() {
	l.syncing.Lock()
	defer l.syncing.Unlock()
}

func (l *Log) noteSynced(m segment.Mark) {
	setRecoveryPoint(&l.writer.state, l.writer.active.Base(), m)
	raise(&l.end, m.Next)
	raise(&l.synced, m.Next)
	l.notify()
	l.noteState()
}

func setRecoveryPoint(s *logdir.State, base int64, m segment.Mark) {
	s.Active, s.Bytes, s.Next, s.HeaderSum = base, m.Bytes, m.Next, int64(m.HeaderSum)
	s.FirstAppend, s.LastAppend = m.FirstAppend, m.LastAppend
}

// noteState writes one slot and does not sync it. Whichever slot survives a crash
// is a true lower bound, so a failure here costs nothing but a longer recovery.
func (l *Log) noteState() {
	w := &l.writer
	w.state.Committed, w.state.FirstAppend, w.state.LastAppend = l.Committed(), w.tail.FirstAppend, w.tail.LastAppend
	if err := w.stateFile.Write(&w.state); err != nil {
		l.logger.Warn("cannot note the recovery point", "dir", l.dir, "cause", err)
	}
	w.stateDue = false
}

var errStateUntouched = errors.New("the state file could not be opened")

// storeState makes s the state, durably and in both slots, so that damage to one
// cannot bring an older state back.
func (l *Log) storeState(s logdir.State) error {
	w := &l.writer
	for slot := range 2 {
		if err := w.stateFile.Write(&s); logdir.NeverBegan(err) && slot == 0 {
			return fmt.Errorf("%w: %w", errStateUntouched, err)
		} else if err != nil {
			// A file that failed its sync when it was put aside refuses every write. Only Sync tells that from bad luck.
			if failed := w.stateFile.Sync(); failed != nil {
				return l.stop(failed)
			}
			return err
		}
	}
	if err := w.stateFile.Sync(); err != nil {
		return l.stop(err)
	}
	w.state, w.hasState = s, true
	return nil
}

// begin durably removes the clean mark, and finishes a cut that was put off. It comes before any other change.
func (l *Log) begin() error {
	w := &l.writer
	if err := l.finishPutOffCut(); err != nil || w.changing {
		return err
	}
	if !w.hasState {
		// The folder may be as new as the state file. A parent that we may not read is not ours to sync.
		if err := l.fs.SyncDir(filepath.Dir(l.dir)); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		w.dirSynced = false
	}
	s := w.state
	s.Clean = false
	if err := l.storeState(s); err != nil {
		return err
	}
	w.changing = true
	return nil
}

// updateState durably changes the state.
func (l *Log) updateState(edit func(*logdir.State)) error {
	if err := l.begin(); err != nil {
		return err
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	s := l.writer.state
	s.Committed = l.Committed()
	edit(&s)
	err := l.storeState(s)
	if err != nil && !errors.Is(err, errStateUntouched) {
		return l.stop(err) // either state may be on the disk now
	}
	return err
}

// allowGaps comes before the first gap in the offsets. Until then recovery takes one for damage.
func (l *Log) allowGaps() error {
	if l.writer.state.Gaps {
		return nil
	}
	return l.updateState(func(s *logdir.State) { s.Gaps = true })
}

func (l *Log) syncDir() error {
	if l.writer.dirSynced {
		return nil
	}
	err := l.fs.SyncDir(l.dir)
	if err != nil && !logdir.NeverBegan(err) {
		return l.stop(err)
	}
	l.writer.dirSynced = err == nil
	return err
}

// Configure applies SegmentBytes, Sync, Compression and MaxBatchBytes to the
// running log. If the sync policy becomes stricter, it syncs.
func (l *Log) Configure(c Config) error {
	if err := c.Validate(); err != nil {
		return err
	}
	l.turns.take()
	defer l.turns.pass()
	if l.closing.Load() {
		return l.errClosed()
	}
	old := l.settings.Swap(c.settings())
	if w := &l.writer; l.readOnly || !c.Sync.stricterThan(old.sync) || w.state.Bytes >= w.tail.Bytes {
		return nil
	}
	return l.syncActive()
}
