package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// findTail asks the broker's journal for what the newest segment may lack after a crash. Without a state file there is
// no tag to ask by, but a log that has been written to can still be told by its owner.
func (l *Log) findTail(f *folder) (err error) {
	f.query = journal.Query{Tag: f.state.Rewrites, Runs: !l.readOnly}
	if !f.known && f.history != nil && l.options.Journal.Owner != 0 {
		f.query.Owner = l.options.Journal.Owner
	} else if !f.state.Journaled {
		return nil
	}
	found, err := l.journalReader().Find(f.query)
	if err != nil {
		return err
	}
	if found.Damage != nil && f.known {
		f.state.JournalLost, f.journalDamage = true, found.Damage
	}
	// A segment that has a successor has been synced, or removed.
	t, bases := found.Tail, f.names.Bases()
	if t == nil || len(bases) == 0 || t.Segment < max(bases[len(bases)-1], f.state.Active) || t.Segment == f.state.Active && t.End.Bytes <= f.state.Bytes {
		return nil
	}
	if f.query.Owner != 0 && t.Segment == bases[len(bases)-1] { // without the tag, the tail may be one that was truncated
		if stale, err := t.Contradicts(l.fs, l.segmentPath(t.Segment)); stale || err != nil {
			return err
		}
	}
	f.tail = t
	if !l.readOnly && t.Segment == bases[len(bases)-1] {
		var synced int64
		if t.Segment == f.state.Active {
			synced = f.state.Bytes
		}
		err = t.Replay(l.fs, l.segmentPath(t.Segment), synced)
		l.logger.Info("replayed the journal", "dir", l.dir, "next", t.End.Next)
	}
	// The journal vouches for the segment as a recovery point would: bad bytes below it are damage.
	setRecoveryPoint(&f.state, t.Segment, t.End)
	f.state.Committed = max(f.state.Committed, t.Committed)
	return err
}

// journalReader looks beside the folder of a log that is opened by itself.
func (l *Log) journalReader() *journal.Reader {
	if l.options.Journal.Reader == nil {
		l.options.Journal.Reader = journal.NewReader(l.fs, filepath.Dir(l.dir))
	}
	return l.options.Journal.Reader
}

// overlay is for a read-only log whose newest segment lacks what the journal has. It opens the segment again, with
// the journal's bytes laid over it in memory.
func (l *Log) overlay(f *folder, s *segment.Segment, c segment.Config) (*segment.Segment, error) {
	if !l.readOnly || f.tail == nil || f.tail.Segment != s.Base() || len(s.Holes()) == 0 {
		return s, nil
	}
	f.query.Runs = true
	found, err := l.journalReader().Find(f.query)
	if err == nil && (found.Tail == nil || found.Tail.Segment != s.Base()) {
		return s, nil
	}
	if err := errors.Join(err, s.Close()); err != nil {
		return nil, err
	}
	path := l.segmentPath(s.Base())
	c.FS = found.Tail.Overlay(l.fs, path)
	return segment.Open(path, c)
}

// journalLoss is the damage of a log whose last records may have been only in a journal that cannot be read.
func (l *Log) journalLoss(cause error) error {
	err := fmt.Errorf("%s: %w: records at the log's end may have been lost with its broker's journal", l.dir, record.ErrCorrupt)
	if cause != nil {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return err
}

// acceptJournalLoss lets such a log go on from where it ends. Nothing tells how much is lost, so the range is empty.
func (l *Log) acceptJournalLoss() (lost []Range, err error) {
	l.turns.take()
	defer l.turns.pass()
	if !l.writer.state.JournalLost {
		return nil, nil
	}
	if err := l.recoverSegment(l.writer.active); err != nil {
		return nil, err
	}
	if err := l.updateState(func(s *logdir.State) { s.JournalLost = false }); err != nil {
		return nil, err
	}
	l.updateHealth(func(h *Health) { h.Stopped = nil })
	return []Range{{l.tailOffset(), l.tailOffset()}}, nil
}
