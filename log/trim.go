package log

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Truncate drops the batches that reach next or beyond, so the end may come out
// lower than next. The commit point, Cleaned and the epochs fall with it, the open
// epoch ends, and a running Rewrite fails. Below the start is [ErrOutOfRange].
func (l *Log) Truncate(next int64) error {
	l.layout.Lock()
	defer l.layout.Unlock()
	return l.inTurn(func() error {
		old := l.view.Load()
		if next < old.start {
			return l.fail(ErrOutOfRange, "cannot truncate to offset %d, below the start at %d", next, old.start)
		}
		if next >= l.tailOffset() {
			return nil
		}
		i := old.find(next)
		prefix, err := old.segments[i].Prefix(next)
		if isCorrupt(err) {
			l.noteDamage(err)
		}
		if err != nil {
			return err
		}
		if err := l.cut(i, prefix); err != nil {
			return errors.Join(err, prefix.Close())
		}
		return l.retire(old.segments[i:])
	})
}

// cut makes prefix the last segment, in place of segment i and those after it.
func (l *Log) cut(i int, prefix *segment.Segment) error {
	if err := l.begin(); err != nil {
		return err
	}
	if l.writer.state.Pending == logdir.Swap { // the state has room for one change
		if err := l.finish(); err != nil {
			return err
		}
	}
	l.awaitJournal()                       // or it would call the offsets that are cut durable
	if err := l.syncActive(); err != nil { // the recovery point will vouch for the prefix
		return err
	}
	l.abortRewrite(ErrConflict)
	old, tail := l.view.Load(), prefix.Mark()
	end, cut := max(tail.Next, old.start), &view{append(slices.Clone(old.segments[:i]), prefix), old.start}
	derived, err := l.deriveCut(cut)
	if err != nil {
		return err
	}
	// The commit point: from here on, Open finishes the truncation.
	err = l.updateState(func(s *logdir.State) {
		setRecoveryPoint(s, prefix.Base(), tail)
		s.Committed, s.Cleaned = min(s.Committed, end), min(s.Cleaned, end)
		s.Pending, s.Rewrites = logdir.Cut, s.Rewrites+1
		s.Gaps = s.Gaps || s.Rewritten && i < len(old.segments)-1
	})
	if err != nil {
		return err
	}
	l.activate(prefix)
	l.useDerived(derived)
	l.publish(cut)
	l.setHistory(l.epochs.Load().history.Before(end))
	l.leaveEpoch()
	return nil
}

// retire closes segments that readers no longer see, and finishes the pending cut or reset, or puts it off.
func (l *Log) retire(segments []*segment.Segment) error {
	defer l.notify()
	_ = closeAll(segments) // nothing in them is wanted any more
	if err := l.finishCut(); !l.writer.cutPutOff {
		return err
	}
	return nil
}

// finishCut carries out the pending cut or reset. Until it has, nothing can be written.
func (l *Log) finishCut() error {
	w := &l.writer
	isReset := w.state.Pending == logdir.Reset
	err := l.finish()
	if w.cutPutOff = logdir.InUse(err); err != nil || !isReset {
		return err
	}
	// Meanwhile a reader may have opened the old file of the same name, so the segment is replaced once more.
	empty := w.active
	fresh, err := segment.New(l.segmentPath(empty.Base()), l.segmentConfig())
	if err != nil {
		return err
	}
	l.activate(fresh)
	l.publish(&view{[]*segment.Segment{fresh}, w.state.Start})
	_ = empty.Close() // nothing was written to it
	if err := ignoreFull(logdir.Listing{}.MarkStart(l.fs, l.dir, w.state.Start)); err != nil {
		return err
	}
	return l.createActive()
}

// finish carries out the pending change. One that meets a file in use is tried again later.
// After any other failure, only the next Open can.
func (l *Log) finish() error {
	s := l.writer.state
	err := logdir.Finish(l.fs, l.dir, s)
	if logdir.InUse(err) {
		l.retryLater(err)
		return err
	}
	if err == nil {
		clearPending(&s)
		err = l.storeState(s)
	}
	if err != nil {
		return l.stop(err)
	}
	return nil
}

func clearPending(s *logdir.State) { s.Pending, s.SwapBase, s.SwapNext = logdir.Nothing, 0, 0 }

// Reset makes the log empty and healthy at start, with no epochs, even if it is
// damaged or has stopped.
func (l *Log) Reset(start int64) error {
	if start < 0 {
		return l.fail(record.ErrInvalid, "start offset %d", start)
	}
	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	if err := l.checkOpen(); err != nil {
		return err
	}
	if l.Health().Stopped != nil {
		_ = l.writer.stateFile.Close() // a failure may stick to the old handle
	}
	if err := l.restart(start, start, nil); err != nil {
		return err
	}
	if l.replicated {
		l.writer.usedEpoch = 0
	}
	l.updateHealth(func(h *Health) { h.Damage, h.Stopped = nil, nil })
	return nil
}

// restart replaces all segments by an empty one.
func (l *Log) restart(base, start int64, history logdir.History) error {
	empty, err := segment.New(l.segmentPath(base), l.segmentConfig())
	if err != nil {
		return err
	}
	l.awaitSync()
	l.awaitJournal()
	l.abortRewrite(ErrConflict)
	// The commit point: from here on, Open finishes the reset.
	err = l.updateState(func(s *logdir.State) {
		*s = logdir.State{Start: start, Committed: start, Epochs: s.Epochs, Rewrites: s.Rewrites + 1, Pending: logdir.Reset}
		setRecoveryPoint(s, base, empty.Mark())
	})
	if err != nil {
		return err
	}
	old := l.view.Load()
	l.stopTimer()
	l.activate(empty)
	l.useDerived(derivation{})
	l.publish(&view{[]*segment.Segment{empty}, start})
	l.setHistory(history)
	l.leaveEpoch()
	return l.retire(old.segments)
}

// createActive makes the empty active segment's file. On a full disk that can wait
// for the first append: the state file says where the log ends.
func (l *Log) createActive() error {
	if err := l.prepareActive(); err != nil {
		return ignoreFull(err)
	}
	return l.syncDir()
}

// DeleteBefore makes offset the start of the log, also inside a batch, and removes
// the segments wholly below it. Past the commit point is [ErrOutOfRange]. It needs
// no room on the disk, and appends go on while it removes files. A file that is in use goes later.
func (l *Log) DeleteBefore(offset int64) error {
	l.layout.Lock()
	defer l.layout.Unlock()
	if err := l.checkWritable(); err != nil {
		return err
	}
	if committed := l.Committed(); offset < 0 || offset > committed {
		return l.fail(ErrOutOfRange, "cannot delete before offset %d, with the commit point at %d", offset, committed)
	}
	from := l.view.Load().start
	if offset <= from {
		return nil
	}
	// A start past what a power cut leaves would bring its offsets back into use.
	if l.Synced() < offset {
		if err := l.Sync(); err != nil {
			return err
		}
	}
	var doomed []*segment.Segment
	err := l.inTurn(func() (err error) {
		doomed, err = l.moveStart(offset)
		return err
	})
	_ = closeAll(doomed) // nothing in them is wanted any more
	if l.rewrite != nil && slices.Contains(doomed, l.rewrite.inputs[0]) {
		l.abortRewrite(ErrConflict)
	}
	if err != nil {
		return err
	}
	return l.putOffIfInUse(l.discard(doomed, from))
}

// discard removes what the start has left behind on its way from an offset. After a
// crash Open does the rest, and after a failure the next discard.
func (l *Log) discard(doomed []*segment.Segment, from int64) error {
	bases := make([]int64, len(doomed))
	for i, s := range doomed {
		bases[i] = s.Base()
	}
	names, err := logdir.Obsolete(l.fs, l.dir, from, bases)
	if err != nil {
		return err
	}
	v := l.view.Load()
	first := v.segments[0].Base()
	remove := func(below int64) error {
		return names.Remove(l.fs, l.dir, func(n logdir.Name) bool { return n.Base < below })
	}
	if len(bases) > 0 && v.segments[0].Mark().Bytes == 0 && !l.hasFile(v.segments[0]) {
		// There was no room for the successor. A folder with no segment would pass for
		// a wiped one, so the last stays, empty, for as long as that is so.
		last := bases[len(bases)-1]
		if err := errors.Join(remove(last), logdir.Empty(l.fs, l.dir, last)); err != nil {
			return err
		}
		if err := l.inTurn(l.createActive); err != nil || !l.hasFile(v.segments[0]) {
			return err
		}
	}
	if err := remove(first); err != nil {
		return err
	}
	if err := ignoreFull(names.MarkStart(l.fs, l.dir, v.start)); err != nil || len(doomed) == 0 {
		return err
	}
	return l.fs.SyncDir(l.dir)
}

func (l *Log) hasFile(s *segment.Segment) bool {
	_, err := l.fs.Size(l.segmentPath(s.Base()))
	return !errors.Is(err, fs.ErrNotExist)
}

func (l *Log) moveStart(offset int64) (doomed []*segment.Segment, err error) {
	w, old := &l.writer, l.view.Load()
	first := old.find(offset)
	doomed, kept := old.segments[:first], slices.Clone(old.segments[first:])
	all := offset == l.tailOffset() && offset > w.active.Base()
	if all {
		// The active segment goes unsealed, which would take room.
		if kept[0], err = segment.New(l.segmentPath(offset), l.segmentConfig()); err != nil {
			return nil, err
		}
		doomed = old.segments
		l.awaitSync()
	}
	err = l.updateState(func(s *logdir.State) {
		if s.Start = offset; all {
			setRecoveryPoint(s, offset, kept[0].Mark())
		}
	})
	if err != nil {
		return nil, err
	}
	defer l.notify()
	l.view.Store(&view{kept, offset})
	for _, s := range doomed {
		l.bytes.Add(-s.Mark().Bytes)
	}
	if all {
		l.activate(kept[0])
		err = l.createActive()
	}
	return doomed, err
}
