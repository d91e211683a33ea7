package log

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/record"
)

// turns hands the right to write from caller to caller, in order of arrival.
type turns struct {
	epoch atomic.Int32 // that appends must name; 0: none is open

	writeDetached func()
	writers       atomic.Int32 // goroutines in writeDetached

	spare sync.Pool // of waiters that have had their wake

	mu      sync.Mutex
	taken   bool
	waiting []*waiter
	riders  []*waiter // whose batches the holder of the turn is writing
}

type phase uint8

const (
	queued  phase = iota
	leading       // has the turn
	writing       // rides in someone else's write
	written       // and waits for the sync
	settled       // has its result, or has left
)

// waiter is a caller that found the turn taken. It is woken once: to lead, or with its result.
type waiter struct {
	batch    record.Batch // nil: it wants the turn for something other than an append
	target   Target
	detached bool // it never gets the turn: writeDetached writes its batch
	wake     chan struct{}

	phase phase
	first int64
	err   error
}

func newWaiter() *waiter { return &waiter{wake: make(chan struct{}, 1)} }

func (w *waiter) settle(first int64, err error) {
	if w.phase != settled {
		w.phase, w.first, w.err, w.batch = settled, first, err, nil
		w.wake <- struct{}{}
	}
}

// join takes the turn and returns nil, or else queues a waiter.
func (t *turns) join(b record.Batch, target Target) *waiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.taken {
		t.taken = true
		return nil
	}
	w, ok := t.spare.Get().(*waiter)
	if !ok {
		w = newWaiter()
	}
	w.batch, w.target = b, target
	t.waiting = append(t.waiting, w)
	return w
}

// woken returns what a waiter was woken for. Nobody has it any more, unless it is detached, so it is used again.
func (t *turns) woken(w *waiter) (leads bool, first int64, err error) {
	leads, first, err = w.phase == leading, w.first, w.err
	if !w.detached {
		*w = waiter{wake: w.wake}
		t.spare.Put(w)
	}
	return leads, first, err
}

// take waits for the turn.
func (t *turns) take() {
	if w := t.join(nil, Target{}); w != nil {
		<-w.wake
	}
}

// pass gives the turn to whoever has waited longest.
func (t *turns) pass() {
	if t.handOver() {
		t.writers.Add(1)
		go t.writeDetached()
	}
}

// handOver is pass, but if the first to wait is detached, it reports true and leaves the turn with the caller.
func (t *turns) handOver() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 {
		t.taken = false
		return false
	}
	next := t.waiting[0]
	if !next.detached {
		t.dequeue(1)
		next.phase = leading
		next.wake <- struct{}{}
		return false
	}
	return true
}

func (t *turns) dequeue(n int) {
	if n == len(t.waiting) {
		t.waiting = emptied(t.waiting)
	} else {
		clear(t.waiting[:n])
		t.waiting = t.waiting[n:]
	}
}

// emptied keeps a list's memory, unless an idle log would miss it.
func emptied(waiters []*waiter) []*waiter {
	if clear(waiters); cap(waiters) > 256 {
		return nil
	}
	return waiters[:0]
}

func (t *turns) queueLength() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.waiting)
}

// leave takes a waiter out, unless it has just been woken, and says how far it had come.
func (t *turns) leave(w *waiter) (was phase, first int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was, first = w.phase, w.first
	if was == queued {
		t.waiting = slices.DeleteFunc(t.waiting, func(other *waiter) bool { return other == w })
	}
	if was != leading && was != settled {
		w.settle(-1, nil)
	}
	return was, first
}

// refuseQueued fails the appends that are still waiting.
func (t *turns) refuseQueued(err error) {
	t.waiting = slices.DeleteFunc(t.waiting, func(w *waiter) bool {
		if w.batch == nil {
			return false
		}
		w.settle(-1, err)
		return true
	})
}

// markWritten tells the riders that their offsets are theirs for good.
func (t *turns) markWritten() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.riders {
		if w.phase == writing {
			w.phase = written
		}
	}
}

// settleRiders gives the riders their result. Those whose batches are surely gone get no offset.
func (t *turns) settleRiders(gone bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.riders {
		first := w.first
		if gone {
			first = -1
		}
		w.settle(first, err)
	}
	t.riders = emptied(t.riders)
}
