package runner

import (
	"errors"
	"time"

	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// worker is a goroutine that calls the handler, and the job that it is on.
type worker struct {
	runner  *Runner
	ctx     *attempt // nil between jobs
	spare   []attempt
	emitted output.Attempt

	lane    *Lane // nil between jobs
	seq     int64
	waiter  waiter // if resumed
	resumed bool   // the record has been parked
	attempt int
	record  record.Record
	retired bool // it has been replaced, and ends when its handler returns
}

// outcome is what becomes of a record after an attempt.
type outcome struct {
	kind   outcomeKind
	delay  time.Duration // for retry and postponed
	err    error         // for fatal
	buried bool          // it is handled by a dead letter, which is the worker's only output unless it is stored already
}

type outcomeKind int

const (
	handled     outcomeKind = iota
	retry                   // after a delay
	postponed               // by Later, which is no failure
	interrupted             // by a shutdown: it is left for the partition's next owner
	fatal
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// wakeWorker gets one more worker going if there is work. That one wakes the next.
func (r *Runner) wakeWorker() {
	switch {
	case r.ready.len == 0 || r.ended:
	case r.idle > 0:
		r.idle--
		r.work.Signal()
	case len(r.workers) < r.config.Workers:
		w := &worker{runner: r}
		r.workers[w] = struct{}{}
		go r.serve(w, outcome{})
	}
}

// serve is a worker's loop. It takes the lock once for each record.
func (r *Runner) serve(w *worker, last outcome) {
	defer func() {
		if w.lane == nil {
			return
		}
		// The handler has panicked or called Goexit, so the worker goes on in a new goroutine.
		err := errGoexit
		if p := recover(); p != nil {
			err = r.panicked(p)
		}
		go func() { r.serve(w, r.afterFailure(w, err)) }()
	}()
	for r.nextJob(w, last) {
		last = outcome{}
		if err := r.handler(w.ctx, w.record); err != nil {
			last = r.afterError(w, err)
		}
	}
}

// nextJob applies the outcome of the worker's job, if it had one, and waits for another. It reports whether it got one.
func (r *Runner) nextJob(w *worker, last outcome) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.lane != nil {
		w.ctx = nil
		w.lane.applyOutcome(w, last)
		if w.lane = nil; w.emitted.Len() > 0 {
			w.emitted.Reset()
		}
	}
	for !r.ended && !w.retired {
		r.checkStop()
		if r.take(w) {
			r.wakeWorker()
			return true
		}
		w.record = record.Record{}
		if r.blocked || r.rereads.len > 0 {
			r.wakeSource()
		}
		r.idle++
		r.work.Wait()
	}
	delete(r.workers, w)
	r.wakeWorker()
	wake.Offer(r.changed)
	return false
}

// take gives the worker a record from the lane whose turn it is.
func (r *Runner) take(w *worker) bool {
	for r.ready.len > 0 {
		l := r.ready.pop()
		l.queued = false
		if l.expired {
			continue
		}
		ok := l.start(w)
		if ok {
			w.lane = l
			w.beginAttempt()
			l.running++
		} else {
			l.closeIfDone()
		}
		if l.schedule(); ok {
			return true
		}
	}
	return false
}

func (l *Lane) applyOutcome(w *worker, o outcome) {
	emits := o.kind == handled && w.emitted.Len() > 0
	if emits {
		l.awaitOutputRoom()
	}
	if l.expired {
		return
	}
	l.running--
	if w.resumed {
		l.resumedRunning--
	}
	if emits {
		l.queueOutputs(&w.emitted.List, o.buried)
	}
	switch {
	case o.kind == handled && w.resumed:
		l.completeParked(w.waiter)
	case o.kind == handled:
		l.complete(w.seq)
	case o.kind == retry || o.kind == postponed:
		l.putOff(w, o)
	default:
		l.halt(w)
		if o.kind == fatal {
			l.runner.failLocked(o.err)
		}
	}
	l.closeIfDone()
	l.schedule()
}

// halt leaves a worker's record unfinished, and starts none that comes after it.
func (l *Lane) halt(w *worker) {
	l.closing = true
	switch {
	case !w.resumed:
		l.at(w.seq).state, l.limit = pending, min(l.limit, w.seq)
	case !l.runner.config.Remembers:
		l.at(w.seq).state, l.limit = parked, min(l.limit, w.seq)
	}
}

// replaceStuckWorkers retires the workers whose handlers still run in an expired lane, so that new ones can serve the
// other partitions.
func (r *Runner) replaceStuckWorkers(l *Lane) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for w := range r.workers {
		if w.lane == l {
			w.retired = true
			delete(r.workers, w)
		}
	}
	if r.blocked || r.rereads.len > 0 {
		r.wakeSource()
	}
	r.wakeWorker()
}
