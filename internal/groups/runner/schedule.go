package runner

import "github.com/partlog/partlog/internal/groups/unfinished"

// pauseAt is, by what they wait for, how many parked records keep new ones from starting. So an outage does not work
// through the whole backlog, and memory stays bounded.
var pauseAt = [unfinished.Waits]int{unfinished.Turn: runAhead, unfinished.Retry: runAhead, unfinished.Later: 1_000_000}

// schedule queues the lane for a worker if it may have a record to start, and for the source if it needs one read.
func (l *Lane) schedule() {
	if l.expired {
		return
	}
	if l.list.Len() > 0 || l.cache != nil {
		l.tendCache()
	}
	if !l.queued && l.mayStart() {
		l.queued = true
		l.runner.ready.push(l)
	}
}

// mayStart is false if start would surely find nothing.
func (l *Lane) mayStart() bool {
	return !l.busy() && (l.mayStartNew() || l.mayResume())
}

// busy reports whether no record may start, parked or new.
func (l *Lane) busy() bool { return l.runner.serial() && l.running > 0 || l.overflows() }

func (l *Lane) mayStartNew() bool {
	return (l.again.len > 0 || l.scan < l.limit) && (l.list.Len() == 0 || !l.paused()) &&
		(l.runner.config.Budget == nil || l.again.len > 0 || l.listFits())
}

// paused reports whether no new record may start.
func (l *Lane) paused() bool {
	count := &l.keys.count
	if l.runner.serial() && (count[unfinished.Retry] > 0 || count[unfinished.Turn] > 0) {
		return true
	}
	for wait, bound := range &pauseAt {
		if count[wait] >= bound {
			return true
		}
	}
	return l.list.Backlog() >= maxBacklog
}

// nextDue returns the heap whose first waiter is the next parked record to start, or nil.
func (l *Lane) nextDue() *waiters {
	due := &l.due
	if l.runner.serial() && l.keys.count[unfinished.Retry] > 0 {
		due = &l.dueRetries
	}
	if len(*due) == 0 || l.closing && l.runner.config.Remembers || l.list.Backlog() >= maxBacklog {
		return nil
	}
	return due
}

func (l *Lane) mayResume() bool {
	if l.list.Len() == 0 {
		return false
	}
	due := l.nextDue()
	return due != nil && l.atHand((*due)[0].offset)
}

// start gives the worker a record, if one may start. Parked records and new ones take turns.
func (l *Lane) start(w *worker) bool {
	if l.busy() {
		return false
	}
	if l.resumedLast {
		l.resumedLast = false
		if l.startNew(w) {
			return true
		}
	}
	l.resumedLast = l.resume(w)
	return l.resumedLast || l.startNew(w)
}

// startNew starts a record of the window. Older ones go first, because they hold the commit back.
func (l *Lane) startNew(w *worker) bool {
	for l.mayStartNew() {
		seq, ok := l.nextNew()
		if !ok {
			continue
		}
		s := l.at(seq)
		if len(l.inherited) > 0 {
			if wait, ok := l.inherit(s.record.Offset); ok {
				l.parkFirst(seq, wait)
				continue
			}
		}
		s.state = running
		w.seq, w.resumed, w.attempt, w.record = seq, false, 1, s.record
		return true
	}
	return false
}

// nextNew looks at one record, and reports whether it is the first of its key.
func (l *Lane) nextNew() (seq int64, ok bool) {
	if l.again.len > 0 {
		seq = l.again.pop()
		return seq, seq < l.limit
	}
	seq, s := l.look()
	if len(l.keys.first) > 0 && l.keys.has(s.hash) {
		l.park(seq)
		l.advance()
		return seq, false
	}
	return seq, l.runner.serial() || s.hash == 0 || l.queueByKey(seq, s.hash)
}

// resume starts a parked record that is due. One that clean-up has taken counts as finished.
func (l *Lane) resume(w *worker) bool {
	config := &l.runner.config
	for l.mayResume() {
		next := l.nextDue().pop()
		if next.wait != unfinished.Turn {
			l.waiting--
		}
		if !config.Remembers {
			if w.seq = l.find(next.offset); w.seq >= l.limit {
				continue
			}
		}
		if !config.Rereads {
			w.record = l.at(w.seq).record
		} else if !l.takeCached(next.offset, &w.record) {
			l.completeParked(next)
			continue
		}
		if !config.Remembers {
			l.at(w.seq).state = running
		}
		w.waiter, w.resumed, w.attempt = next, true, int(next.failures)+1
		l.resumedRunning++
		return true
	}
	return false
}
