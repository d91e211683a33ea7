package log

import (
	"math"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Epoch is a leader epoch, and the first offset that belongs to it.
type Epoch struct {
	Epoch int32
	Start int64
}

// epochs is the history, and an epoch that has begun but has no records yet.
// The second joins the first with its first append.
type epochs struct {
	history logdir.History
	begun   Epoch // zero: none
}

func (e *epochs) all() logdir.History {
	if e.begun.Epoch == 0 {
		return e.history
	}
	return append(e.history.Before(e.begun.Start), logdir.Epoch(e.begun))
}

// Epochs gives the epochs that start at or before the end, oldest first. It takes no lock.
func (l *Log) Epochs() []Epoch {
	history := l.epochs.Load().all()
	_, end := l.Offsets()
	var all []Epoch
	for _, e := range history {
		if e.Start <= end {
			all = append(all, Epoch(e))
		}
	}
	return all
}

// BeginEpoch opens an epoch for appends, once a write in flight has ended. It
// starts at the end of the log, in place of any that starts there or later, and
// is stored before its first append. One that does not exceed every epoch with
// records is [ErrFenced].
func (l *Log) BeginEpoch(epoch int32) error {
	if epoch < 1 {
		return l.fail(record.ErrInvalid, "epoch %d, want 1 or more", epoch)
	}
	l.turns.take()
	defer l.turns.pass()
	if err := l.checkOpen(); err != nil {
		return err
	}
	if last := l.lastEpoch(); epoch <= last {
		return l.fail(ErrFenced, "epoch %d does not exceed %d", epoch, last)
	}
	if l.derived.Producers() != nil && l.Synced() < l.tailOffset() && l.checkRunning() == nil {
		_ = l.syncActive() // readers wait for its markers to be synced; a failure stops the log
	}
	l.beginEpoch(epoch)
	return nil
}

func (l *Log) lastEpoch() int32 {
	last, _ := l.epochs.Load().history.At(l.tailOffset() - 1)
	return max(last, l.writer.usedEpoch)
}

func (l *Log) beginEpoch(epoch int32) {
	l.epochs.Store(&epochs{l.epochs.Load().history, Epoch{epoch, l.tailOffset()}})
	l.turns.epoch.Store(epoch)
}

// EndEpoch closes the open epoch. It never blocks, even on a stalled disk. Queued
// and later appends get [ErrFenced]. Those in a write or a sync return at once with
// their offsets and [ErrUnknownOutcome], but for the caller inside the disk call.
func (l *Log) EndEpoch() {
	t := &l.turns
	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch.Store(0)
	if len(t.waiting) > 0 {
		t.refuseQueued(l.errFenced(Target{}, 0))
	}
	for _, w := range t.riders {
		w.settle(w.first, l.fail(ErrUnknownOutcome, "the epoch ended"))
	}
	t.riders = emptied(t.riders) // they may be in use again before the write ends
}

// leaveEpoch follows a change that was no append. Going on in the same epoch could
// make one (epoch, offset) pair name two batches.
func (l *Log) leaveEpoch() {
	if last := l.lastEpoch(); !l.replicated && last < math.MaxInt32 {
		l.beginEpoch(max(last, 0) + 1)
		return
	}
	l.turns.epoch.Store(0)
	if e := l.epochs.Load(); e.begun.Epoch != 0 {
		l.epochs.Store(&epochs{history: e.history})
	}
}

// useEpoch comes before each append.
func (l *Log) useEpoch() {
	if e := l.epochs.Load(); e.begun.Epoch != 0 {
		l.writer.usedEpoch = e.begun.Epoch
		l.setHistory(e.all())
	}
}

func (l *Log) setHistory(h logdir.History) {
	l.epochs.Store(&epochs{history: h})
	l.writer.epochsDue = true
}

func (l *Log) saveEpochs() error {
	w := &l.writer
	if !w.epochsDue {
		return nil
	}
	if err := logdir.WriteEpochs(l.fs, l.dir, w.state.Epochs+1, l.epochs.Load().history); err != nil {
		return err
	}
	w.state.Epochs++
	w.epochsDue, w.stateDue, w.dirSynced = false, true, true
	return nil
}

// AdoptEpochs gives a follower its leader's history, after it has truncated. The
// history may run past the end. It is stored before the next [Log.Copy] writes.
// The log keeps its own entries from before the first, and ends any open epoch.
func (l *Log) AdoptEpochs(history []Epoch) error {
	adopted := make(logdir.History, len(history))
	for i, e := range history {
		adopted[i] = logdir.Epoch(e)
	}
	if !adopted.Valid() {
		return l.fail(record.ErrInvalid, "the epochs and their starts must rise: %v", history)
	}
	return l.inTurn(func() error {
		var merged logdir.History
		for _, e := range l.epochs.Load().history.Before(l.tailOffset()) {
			if len(adopted) == 0 || e.Epoch < adopted[0].Epoch && e.Start < adopted[0].Start {
				merged = append(merged, e)
			}
		}
		l.setHistory(cover(append(merged, adopted...), l.view.Load().segments))
		l.leaveEpoch()
		return nil
	})
}

// cover makes a history agree with the batches, which recovery checks against it.
func cover(h logdir.History, segments []*segment.Segment) logdir.History {
	for _, s := range segments {
		s.EachEpoch(func(epoch int32, base, next int64) { h = h.Cover(epoch, base, next) })
	}
	return h
}
