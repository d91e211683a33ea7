package log

import (
	"errors"
	"math/rand/v2"

	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/vfs"
)

// journaled is the log as its broker's journal sees it.
type journaled struct{ *Log }

func (l journaled) Durable(next int64) {
	raise(&l.synced, next)
	l.notify()
}

func (l journaled) Fail(cause error) { _ = l.stop(cause) } // its users hear of it through Health

func (l journaled) Leave() error {
	if err := l.Sync(); err != nil { // most of the work holds up no append
		return err
	}
	return l.inTurn(func() error {
		if err := l.syncJournaled(); err != nil {
			return err
		}
		if err := l.updateState(func(s *logdir.State) { s.Journaled = false }); err != nil {
			return err
		}
		l.options.Journal.Member.Release()
		return nil
	})
}

// joinJournal reports whether a synced append of that size may go to the journal. If so, the state file durably has
// the tag under which Open will look for it.
func (l *Log) joinJournal(size int) (bool, error) {
	w := &l.writer
	if l.options.Journal.Member == nil || !l.options.Journal.Member.Join(journaled{l}, size) {
		return false, nil
	}
	if w.state.Journaled && w.tag == w.state.Rewrites {
		return true, nil
	}
	// No entry under an earlier tag is needed: whatever changes Rewrites has synced the segment.
	w.state.Journaled, w.state.Rewrites, w.tag = true, 1+rand.Int64N(1<<62), 0
	var err error
	if w.changing {
		err = l.storeState(w.state)
	} else {
		err = l.begin()
	}
	if err == nil {
		w.tag = w.state.Rewrites
	}
	return err == nil, err
}

// copyToJournal reports whether the journal has taken the batches that were just written. It cannot if earlier bytes
// of the segment are neither synced nor in it.
func (l *Log) copyToJournal(batches []byte) bool {
	w := &l.writer
	if max(w.journaled, w.state.Bytes) != w.tail.Bytes-int64(len(batches)) || w.tag != w.state.Rewrites {
		return false
	}
	e := journal.Entry{Tag: w.tag, Owner: l.options.Journal.Owner, Segment: w.active.Base(), Committed: l.Committed(), End: w.tail, Batches: batches}
	if !l.options.Journal.Member.Append(&e) {
		return false
	}
	w.journaled = w.tail.Bytes
	return true
}

// syncJournaled syncs the active segment if some of it is durable only through the journal.
func (l *Log) syncJournaled() error {
	if w := &l.writer; w.journaled <= w.state.Bytes {
		return nil
	}
	return l.syncActive()
}

func (l *Log) flush() {
	if m := l.options.Journal.Member; m != nil {
		m.Flush()
	}
}

// awaitJournal waits until the journal has nothing more to say of the log's entries.
func (l *Log) awaitJournal() {
	if m := l.options.Journal.Member; m != nil {
		m.Wait()
	}
}

// leaveJournal comes last in Close, and after a recovery.
func (l *Log) leaveJournal(needed bool) {
	if m := l.options.Journal.Member; m != nil && needed {
		m.Abandon()
	} else if m != nil {
		m.Release()
	}
}

// noteFull has the journal give up its space if the disk is full.
func (l *Log) noteFull(err error) error {
	if m := l.options.Journal.Member; m != nil && err != nil && errors.Is(err, vfs.ErrDiskFull) {
		m.DiskFull()
	}
	return err
}
