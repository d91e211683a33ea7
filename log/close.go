package log

import (
	"cmp"
	"errors"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Close syncs the log and releases all that it holds, even if it returns an error.
// It waits for disk calls that are under way. Further calls return nil.
func (l *Log) Close() error {
	if f := l.beforeClose.Swap(nil); f != nil {
		(*f)()
	}
	if l.closing.Swap(true) {
		<-l.closed
		return nil
	}
	defer close(l.closed)
	defer l.writer.ahead.Lock() // last, since a sync in the background may be waiting for the turn
	l.turns.mu.Lock()
	l.turns.refuseQueued(l.errClosed())
	l.turns.mu.Unlock()
	l.notify()

	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	l.stopTimer()
	l.awaitSync()
	l.awaitJournal()
	l.abortRewrite(record.ErrClosed)
	err := l.markClean()
	l.leaveJournal(l.writer.state.Journaled)
	return errors.Join(err, l.release())
}

// markClean leaves what the next Open needs in order to scan nothing.
func (l *Log) markClean() error {
	w := &l.writer
	if stopped := l.Health().Stopped; l.readOnly || isCorrupt(stopped) {
		return nil
	} else if stopped != nil {
		return l.checkRunning()
	}
	if w.cutPutOff { // the next Open finishes it
		return nil
	}
	if !w.changing && (!w.state.Clean || w.state.Committed >= l.Committed()) {
		return nil
	}
	if !w.active.Settled() {
		if err := l.settleActive(); err != nil {
			return err
		}
	}
	if err := cmp.Or(l.saveProducers(logdir.CloseSnapshotName, l.tailOffset()), l.syncDir()); err != nil {
		return err
	}
	s := w.state
	s.Clean, s.Journaled, s.Committed = true, false, l.Committed()
	return l.storeState(s)
}

func (l *Log) settleActive() error {
	w := &l.writer
	if err := w.active.Trim(); err != nil {
		return err
	}
	if err := l.syncActive(); err != nil || w.tail.Bytes == 0 {
		return err
	}
	w.dirSynced = false
	return ignoreFull(w.active.Seal(0)) // without a seal, the next Open scans
}

func (l *Log) release() error {
	l.retry.stop()
	var errs []error
	if v := l.view.Load(); v != nil {
		errs = append(errs, closeAll(v.segments))
	}
	if l.writer.stateFile != nil {
		errs = append(errs, l.writer.stateFile.Close())
	}
	if l.lock != nil {
		errs = append(errs, l.lock.Close())
	}
	return errors.Join(errs...)
}

// Remove deletes the files of a log that is not open. It leaves the folder, and
// any file that a log does not make.
func Remove(fsys vfs.FS, dir string) error {
	if fsys == nil {
		fsys = vfs.OS()
	}
	return logdir.RemoveAll(fsys, dir)
}
