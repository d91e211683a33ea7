package runner

import (
	"context"
	"time"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const (
	runAhead  = 10_000 // the most records in a lane, with several workers
	readAhead = 8192   // with one worker: enough to keep it busy while the source wakes up
	laneBytes = maxBytes / 2
)

// A Lane carries one partition's records through the runner, for as long as the source owns it.
type Lane struct {
	runner *Runner
	lease  int64
	ctx    context.Context // for first attempts
	cancel context.CancelFunc
	done   chan struct{}

	window
	parking
	saving
	emitting
	reserving
	list       unfinished.List // the parked records, and those in the window that a save has found unfinished
	maxLen     int64           // the most records in the window
	finished   record.Position // everything before it is handled
	passed     record.Position // everything before it is handled or parked
	end        record.Position // follows the last record pushed
	closing    bool            // it takes no more records
	expired    bool            // it no longer waits for its handlers
	closed     bool
	drainTimer *time.Timer
	drainEnd   time.Duration // on the runner's clock
	queued     bool          // in the runner's ready queue
	dirty      bool          // in its dirty list
	committing bool
	full       bool // Room has returned 0 for this lane's own bounds
}

// Open adds a lane for the partition that from names. The runner only
// passes lease back with each commit.
func (r *Runner) Open(lease int64, from record.Position) *Lane {
	return r.Resume(lease, from, nil, nil)
}

// Resume is Open with what is stored past the commit, and with a lane for the same lease that is done, whose waits go
// on. Either may be nil. The source pushes the records from the stored frontier on, if that is past from.
func (r *Runner) Resume(lease int64, from record.Position, past *unfinished.Stored, previous *Lane) *Lane {
	l := &Lane{runner: r, lease: lease, maxLen: runAhead, finished: from, passed: from, end: from, done: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(r.detached)
	if r.serial() {
		l.maxLen = readAhead
	}
	if previous != nil {
		l.inherited = previous.bequest()
	}
	if past != nil && past.Frontier.Offset > from.Offset {
		l.restore(past)
		l.adoptRoom()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lanes[l] = struct{}{}
	l.armTimer()
	l.schedule()
	if r.stopping {
		l.beginDrain()
	}
	return l
}

// Room is how many records the lane wants now. After a 0, the runner's Wake says when to ask again.
func (l *Lane) Room() int {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case l.closing:
		return 0
	case l.len() >= l.maxLen || l.bytes >= laneBytes:
		l.full, r.blocked = true, true
		return 0
	case r.records < maxRecords && r.bytes < maxBytes:
		return min(int(l.maxLen-l.len()), maxRecords-r.records)
	case l.len() == 0 && r.starved() && !l.paused():
		return 1
	}
	r.atBound, r.blocked = true, true
	return 0
}

// Push adds records, in offset order and with their Location set, and returns
// how many it took: all of them if they fit the last Room. The slice may be
// reused, but not the bytes that it points to. A lane that is closing drops them.
func (l *Lane) Push(records []record.Record) int {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.closing {
		return len(records)
	}
	if room := int(l.maxLen - l.len()); len(records) > room {
		records, l.full, r.blocked = records[:room], true, true
	}
	if len(records) == 0 {
		return 0
	}
	bytes, capacity := l.bytes, len(l.ring)
	l.add(records)
	r.records += len(records)
	r.bytes += l.bytes - bytes
	r.capacity += len(l.ring) - capacity
	l.end = records[len(records)-1].Next()
	l.schedule()
	r.wakeWorker()
	return len(records)
}

// Skip says that there are no records between the last one pushed and next, so
// that the commit can pass a gap at the end of the partition.
func (l *Lane) Skip(next record.Position) {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	if l.closing || next.Offset <= l.end.Offset {
		return
	}
	l.end = next
	if l.len() == 0 {
		l.passed = next
		l.moveCommit()
	}
}

// Revoke has the lane finish what it has started, for up to Drain, and commit. Done tells when.
func (l *Lane) Revoke() {
	r := l.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.closing {
		return
	}
	l.drainEnd = r.after(r.config.Drain)
	l.beginDrain()
	if !l.closed {
		l.drainTimer = time.AfterFunc(r.config.Drain, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			l.expire()
		})
	}
}

// Abandon ends the lane at once: it cancels its handlers and commits no more.
func (l *Lane) Abandon() {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	l.abandon()
}

// Done is closed when the partition can be given up. All lanes are done when Run returns.
func (l *Lane) Done() <-chan struct{} { return l.done }

// Finished is the position before which every record has been handled.
func (l *Lane) Finished() record.Position {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	return l.finished
}

// complete finishes a record that has never been parked.
func (l *Lane) complete(seq int64) {
	s := l.at(seq)
	if seq < l.listed {
		l.list.Remove(s.record.Offset)
	}
	l.leaveQueue(s)
	l.runner.bytes -= l.free(seq)
	l.markDone(seq)
	l.advance()
}

// advance follows any record's being finished or parked.
func (l *Lane) advance() {
	r := l.runner
	if passed, last := l.slide(); passed > 0 {
		r.records -= passed
		l.passed.Offset, l.passed.Epoch = last.Offset+1, last.Epoch
		if l.len() == 0 {
			l.passed = l.end
			if r.capacity > 2*maxRecords {
				r.capacity -= len(l.ring)
				l.ring = nil
			}
		}
	}
	l.moveCommit()
	l.unpin()
	// Waking the source at half empty lets it refill in large steps.
	if l.full && l.len() <= l.maxLen/2 && l.bytes <= laneBytes/2 {
		l.full = false
		r.wakeSource()
	} else if r.atBound && r.records <= maxRecords/2 && r.bytes <= maxBytes/2 {
		r.wakeSource()
	}
}

// moveCommit moves the position to commit up to the oldest unfinished record.
func (l *Lane) moveCommit() {
	offset, epoch := l.passed.Offset, l.passed.Epoch
	if oldest := l.list.Oldest(); l.list.Len() > 0 && oldest.Offset < offset {
		offset, epoch = oldest.Offset, oldest.Epoch
	}
	if offset > l.finished.Offset {
		l.finished.Offset, l.finished.Epoch = offset, epoch
		l.markDirty()
	}
	if l.gone > 0 || l.list.Len() > 0 {
		l.noteUnsaved()
	}
}

func (l *Lane) markDirty() {
	if r := l.runner; !l.dirty {
		l.dirty = true
		r.dirty = append(r.dirty, l)
		wake.Offer(r.progress)
	}
}

// beginDrain stops the lane from starting records, except those that come before a running or finished one.
func (l *Lane) beginDrain() {
	l.closing = true
	if l.runner.stopping {
		l.cutAtWaits()
	}
	l.closeIfDone()
}

// expire gives up on the lane's handlers. What is finished can still be committed.
func (l *Lane) expire() {
	if !l.expired {
		l.closing, l.expired = true, true
		l.cancel()
		l.runner.outputsStored.Broadcast()
		if l.running > 0 && !l.runner.stopping {
			time.AfterFunc(cancelGrace, func() { l.runner.replaceStuckWorkers(l) })
		}
	}
	l.closeIfDone()
}

func (l *Lane) abandon() {
	l.dirty, l.committing, l.unsaved = false, false, false
	l.expire()
}

func (l *Lane) drained() bool {
	return l.expired || l.running == 0 && (l.head >= l.limit || !l.mayStart() && !l.overflows() && !l.awaitsParked())
}

// closeIfDone closes a closing lane once it has nothing left to do.
func (l *Lane) closeIfDone() {
	if !l.closing || l.closed {
		return
	}
	r := l.runner
	l.trim()
	if !l.drained() {
		return
	}
	wake.Offer(r.changed)
	if l.hasUnsaved() {
		l.saveNow()
	}
	if l.dirty || l.committing {
		return
	}
	l.closed, l.expired = true, true
	l.cancel()
	for _, timer := range [...]*time.Timer{l.drainTimer, l.dueTimer, l.saveTimer, l.reserveTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	r.records -= int(l.len())
	r.bytes -= l.bytes
	r.capacity -= len(l.ring)
	l.dropOutputs()
	l.releaseSpare()
	l.dropCache()
	l.window, l.list = window{}, unfinished.List{}
	delete(r.lanes, l)
	close(l.done)
	r.wakeSource()
}

// starved reports whether a worker is free, and has nothing to do.
func (r *Runner) starved() bool {
	return r.ready.len == 0 && (r.idle > 0 || len(r.workers) < r.config.Workers)
}

func (r *Runner) wakeSource() {
	r.blocked, r.atBound = false, false
	wake.Offer(r.wake)
}
