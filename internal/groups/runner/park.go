package runner

import (
	"math"
	"time"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/storage/replay"
)

// longestWait keeps a time from overflowing.
const longestWait = 200 * 365 * 24 * time.Hour

// parking is a lane's records that wait for a time, or behind one that does. Each is in the lane's list too.
type parking struct {
	keys       keyQueues
	timed      waiters // their time has not come
	due        waiters // they may start: by rounds, so that a record that keeps asking for "now" starves no other
	dueRetries waiters // with one worker these are kept apart, since they hold up all the others
	round      time.Duration
	dueTimer   *time.Timer

	waiting        int // waiters that wait for a retry or for Later, due or not
	resumedRunning int
	resumedLast    bool // the last record to start was a parked one

	inherited map[int64]waiter // by offset, the previous lane's waits for records that have yet to be met
	lostFrom  *int64           // no wait from this offset on is handed to the next lane

	rereading
}

// after is the time on the runner's clock after a delay.
func (r *Runner) after(delay time.Duration) time.Duration {
	return time.Since(r.began) + min(max(delay, 0), longestWait)
}

// putOff has a worker's record wait for a retry or for Later's time.
func (l *Lane) putOff(w *worker, o outcome) {
	r := l.runner
	next := waiter{due: r.after(o.delay), offset: w.record.Offset, failures: int32(min(w.attempt, math.MaxInt32) - 1), wait: unfinished.Later}
	if o.kind == retry {
		next.failures, next.wait = next.failures+1, unfinished.Retry
		r.config.Counts.Retries.Add(1)
	}
	if !w.resumed {
		l.parkFirst(w.seq, next)
		return
	}
	if !r.config.Remembers {
		l.at(w.seq).state = parked
	}
	l.await(l.list.Get(next.offset), w.waiter.wait, next)
}

// parkFirst parks the first record of a key's queue in the window, and those behind it.
func (l *Lane) parkFirst(seq int64, w waiter) {
	first := l.park(seq)
	for s := l.at(seq); s.nextOfKey != 0; s = l.at(s.nextOfKey) {
		l.park(s.nextOfKey)
	}
	delete(l.lastOf, first.KeyHash)
	l.await(first, unfinished.Turn, w)
	l.advance()
}

// park moves a record from the window to its key's queue.
func (l *Lane) park(seq int64) unfinished.Record {
	r, s, listed := l.runner, l.at(seq), l.describe(seq)
	l.list.Put(listed)
	l.keys.add(s.hash, listed.Offset)
	if r.config.Rereads {
		r.bytes -= l.free(seq)
	} else {
		replay.Detach(&s.record)
	}
	if s.state = parked; r.config.Remembers {
		l.markDone(seq)
	}
	return listed
}

// describe returns what is remembered of a record in the window.
func (l *Lane) describe(seq int64) unfinished.Record {
	s, before := l.at(seq), l.passed
	if seq > l.head {
		before = l.at(seq - 1).record.Next()
	}
	if before.Offset != s.record.Offset { // the epoch before a gap may have ended in it
		before.Epoch = s.record.Epoch
	}
	return unfinished.Record{Offset: s.record.Offset, Epoch: before.Epoch, KeyHash: s.hash, Time: s.record.Time.UnixMilli()}
}

// await starts the wait of a key's first record, which last waited for something else or the same.
func (l *Lane) await(listed unfinished.Record, last unfinished.Wait, w waiter) {
	r := l.runner
	l.keys.change(listed.KeyHash, last, w.wait)
	l.waiting++
	if l.timed.push(w); l.timed[0] == w {
		l.armTimer()
	}
	if w.wait == unfinished.Later && !r.config.Remembers {
		l.maxLen = runAhead
	}
	if r.stopping && !r.config.Remembers {
		l.limit = min(l.limit, l.find(w.offset))
	}
	if r.config.DurableRetries {
		left := w.due - r.after(0) + time.Millisecond - 1 // so that the time is rounded up, and never early
		listed.Wait, listed.Failures, listed.Due = w.wait, w.failures, time.Now().Add(left).UnixMilli()
		l.list.Put(listed)
		l.saveNow()
	}
}

// armTimer sets the lane's one timer for the earliest wait.
func (l *Lane) armTimer() {
	if len(l.timed) == 0 {
		return
	}
	if wait := l.timed[0].due - l.runner.after(0); l.dueTimer == nil {
		l.dueTimer = time.AfterFunc(wait, l.endWaits)
	} else {
		l.dueTimer.Reset(wait)
	}
}

func (l *Lane) endWaits() {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.closed {
		return
	}
	l.round++
	for now := r.after(0); len(l.timed) > 0 && l.timed[0].due <= now; {
		l.makeDue(l.timed.pop())
	}
	l.armTimer()
	l.closeIfDone()
	l.schedule()
	r.wakeWorker()
}

func (l *Lane) makeDue(w waiter) {
	if w.due = l.round; w.wait == unfinished.Retry && l.runner.serial() {
		l.dueRetries.push(w)
	} else {
		l.due.push(w)
	}
}

// completeParked finishes a parked record, and lets the next of its key go in the same round.
func (l *Lane) completeParked(w waiter) {
	r := l.runner
	if next, ok := l.keys.remove(l.list.Get(w.offset).KeyHash, w.wait); ok {
		if wait, ok := l.inherit(next); ok {
			l.await(l.list.Get(next), unfinished.Turn, wait)
		} else {
			l.due.push(waiter{due: w.due, offset: next})
		}
	}
	l.list.Remove(w.offset)
	if !r.config.Remembers {
		seq := l.find(w.offset)
		if l.markDone(seq); !r.config.Rereads {
			r.bytes -= l.free(seq)
		}
	}
	l.advance()
}

// cutAtWaits lowers limit to the first record whose time has not come, if no commit can pass that.
func (l *Lane) cutAtWaits() {
	if l.runner.config.Remembers {
		return
	}
	for _, w := range l.timed {
		l.limit = min(l.limit, l.find(w.offset))
	}
}

// awaitsParked reports whether a closing lane gains by waiting for a parked record. It does only if the commit is all
// that is stored, since the finished records behind that one would then be repeated.
func (l *Lane) awaitsParked() bool {
	r := l.runner
	return !r.config.Remembers && (l.asked && !l.noRereads || !r.stopping && len(l.timed) > 0 && l.timed[0].due <= l.drainEnd)
}

// LoseTail says that the log has lost its records from an offset on, so that the next lane inherits no wait for them.
func (l *Lane) LoseTail(from int64) {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	if l.lostFrom == nil || from < *l.lostFrom {
		l.lostFrom = &from
	}
}

// bequest returns the waits of a lane that is done.
func (l *Lane) bequest() map[int64]waiter {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	waits := map[int64]waiter{}
	keep := func(w waiter) {
		if w.wait != unfinished.Turn && (l.lostFrom == nil || w.offset < *l.lostFrom) {
			waits[w.offset] = w
		}
	}
	for _, w := range l.inherited {
		keep(w)
	}
	for _, w := range l.timed {
		keep(w)
	}
	for _, due := range [...]waiters{l.due, l.dueRetries} {
		for _, w := range due {
			w.due = 0
			keep(w)
		}
	}
	return waits
}

// inherit returns the previous lane's wait for a record, once.
func (l *Lane) inherit(offset int64) (waiter, bool) {
	w, ok := l.inherited[offset]
	if delete(l.inherited, offset); len(l.inherited) == 0 {
		l.inherited = nil
	}
	return w, ok
}
