package runner

import (
	"time"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/record"
)

const (
	// saveCheck is how often a lane looks whether its commit has passed the records that finished out of turn. Mostly it
	// has, and then they need never be stored. Otherwise their save begins at the first or second look.
	saveCheck = 400 * time.Millisecond
	// maxBacklog is how many changed pages pause a lane until they are stored. It keeps a commit within one batch.
	maxBacklog = 50_000
)

// saving is how a lane gets what it knows past its commit stored, if the source Remembers.
type saving struct {
	listed    int64 // the unfinished records of the window before this one are in the list
	unsaved   bool  // something has changed since the last save began
	wanted    bool  // the next commit is to bring a save
	inFlight  bool
	watching  bool  // saveTimer is armed
	watched   int64 // the frontier at that time
	saveTimer *time.Timer
}

// frontier is the position after the last record that is finished or parked.
func (l *Lane) frontier() record.Position {
	at := l.passed
	if l.reached > l.head {
		last := &l.at(l.reached - 1).record
		at.Offset, at.Epoch = last.Offset+1, last.Epoch
	}
	return at
}

func (l *Lane) noteUnsaved() {
	if !l.runner.config.Remembers {
		return
	}
	l.unsaved = true
	if l.list.Backlog() >= maxBacklog/4 {
		l.saveNow()
	} else if !l.watching {
		l.watch()
	}
}

func (l *Lane) watch() {
	l.watching, l.watched = true, l.frontier().Offset
	if l.saveTimer == nil {
		l.saveTimer = time.AfterFunc(saveCheck, l.checkUnsaved)
	} else {
		l.saveTimer.Reset(saveCheck)
	}
}

func (l *Lane) checkUnsaved() {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	switch l.watching = false; {
	case l.expired || !l.hasUnsaved():
	case l.finished.Offset < l.watched:
		l.saveNow()
	default:
		l.watch()
	}
}

// hasUnsaved reports whether a save would tell more than the commit does: that some later record is finished. Many
// parked records are saved even without that, so that the first to finish does not have to store them all.
func (l *Lane) hasUnsaved() bool {
	if !l.unsaved {
		return false
	}
	parked, inWindow := l.keys.total(), max(l.reached-l.head, 0)-l.gone
	return l.frontier().Offset-l.finished.Offset > int64(parked)+inWindow || parked > unfinished.PageOffsets
}

func (l *Lane) saveNow() {
	l.wanted, l.unsaved = true, false
	l.markDirty()
}

// beginSave returns the update that goes with a commit, if one is wanted.
func (l *Lane) beginSave() *unfinished.Update {
	if !l.wanted {
		return nil
	}
	l.wanted, l.unsaved, l.inFlight = false, false, true
	for l.listed = max(l.listed, l.head); l.listed < l.reached; l.listed++ {
		if l.at(l.listed).state != done {
			l.list.Put(l.describe(l.listed))
		}
	}
	return &unfinished.Update{Frontier: l.frontier(), Pages: l.list.Changes()}
}

func (l *Lane) endSave(stored bool) {
	if !l.inFlight {
		return
	}
	l.settleOutputs(stored)
	if l.inFlight = false; !stored {
		l.wanted = true
		return
	}
	l.list.Confirm()
	l.schedule()
	l.runner.wakeWorker()
}

// restore parks the records that are stored as unfinished. Nobody else has the lane yet.
func (l *Lane) restore(past *unfinished.Stored) {
	r := l.runner
	l.list, l.passed, l.end = past.List(l.finished.Offset), past.Frontier, past.Frontier
	now, clock := time.Now(), r.after(0)
	for listed := range past.Records(l.finished.Offset) {
		if !l.keys.add(listed.KeyHash, listed.Offset) {
			continue
		}
		w, ok := l.inherit(listed.Offset)
		if !ok && listed.Wait != unfinished.Turn && r.config.DurableRetries {
			delay := min(max(time.UnixMilli(listed.Due).Sub(now), 0), longestWait)
			w, ok = waiter{due: clock + delay, offset: listed.Offset, failures: listed.Failures, wait: listed.Wait}, true
		}
		if !ok {
			l.makeDue(waiter{offset: listed.Offset})
			continue
		}
		l.keys.change(listed.KeyHash, unfinished.Turn, w.wait)
		l.waiting++
		l.timed.push(w)
	}
}
