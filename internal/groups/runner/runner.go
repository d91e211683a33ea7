package runner

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/record"
)

const (
	// Bounds on what all lanes hold together.
	maxRecords = 160_000
	maxBytes   = 64 << 20

	// cancelGrace is how long a handler gets to notice that its context has ended.
	cancelGrace = 100 * time.Millisecond
	// minCommitWait keeps a short Drain from failing the last commit.
	minCommitWait = 5 * time.Second
)

// A Runner is one call of [Run], as its source sees it.
type Runner struct {
	config  Config
	source  Source
	handler Handler
	began   time.Time // waits count from here, on the monotonic clock

	fetching context.Context // ends when the runner should stop
	stop     context.CancelFunc
	detached context.Context // has the caller's values, and never ends
	wake     chan struct{}   // for the source
	progress chan struct{}   // for the committer
	changed  chan struct{}   // for Run: a lane has drained, or a worker has ended

	mu       sync.Mutex
	work     sync.Cond
	lanes    map[*Lane]struct{}
	ready    queue[*Lane] // those that may have a record to start
	rereads  queue[*Lane] // those that want a record read again
	dirty    []*Lane      // those with progress to commit
	workers  map[*worker]struct{}
	idle     int  // workers that wait, and have not been signalled
	records  int  // in all lanes' windows
	bytes    int  // of unfinished records
	cached   int  // bytes that have been read again
	capacity int  // of all lanes' rings
	blocked  bool // a lane has refused records since the source was last woken
	atBound  bool // one has done so because of maxRecords or maxBytes
	emits    bool // a handler has called Emit
	stopping bool
	ended    bool
	err      error

	outputRoom
}

// Run handles src's records until ctx ends, and returns nil once it has drained
// and committed. It ends with an error when a record fails for good and there
// is no dead-letter topic, or when the source fails.
func Run(ctx context.Context, c Config, src Source, h Handler) error {
	if err := c.Validate(h); err != nil {
		return err
	}
	r := newRunner(ctx, c.withDefaults(), src, h)
	defer r.stop()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		r.supervise()
	}()
	if err := src.Fetch(r.fetching, r); err != nil && r.fetching.Err() == nil {
		r.fail(err)
	}
	r.stop()
	r.eachLane((*Lane).stopRereads)
	<-finished
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

func newRunner(ctx context.Context, c Config, src Source, h Handler) *Runner {
	r := &Runner{
		config: c, source: src, handler: h, began: time.Now(),
		detached: context.WithoutCancel(ctx),
		wake:     make(chan struct{}, 1), progress: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		lanes: map[*Lane]struct{}{}, workers: map[*worker]struct{}{},
	}
	r.fetching, r.stop = context.WithCancel(ctx)
	r.work.L, r.outputsStored.L = &r.mu, &r.mu
	r.mostOutputs = min(maxOutputBytes, c.Budget.BatchBytes())
	return r
}

// Wake has a token when a lane that had no room may have some, a lane is done, or NextReread may have something.
func (r *Runner) Wake() <-chan struct{} { return r.wake }

// serial reports whether whole partitions, and not just keys, stay in order.
func (r *Runner) serial() bool { return r.config.Workers == 1 }

// supervise runs the committer, and takes the runner through its shutdown.
func (r *Runner) supervise() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.fetching))
	var committer sync.WaitGroup
	committer.Go(func() { r.commitLoop(ctx) })

	select {
	case <-r.fetching.Done():
	case <-r.config.Closed:
	}
	r.mu.Lock()
	r.checkStop()
	r.mu.Unlock()
	if !r.await(r.config.Drain, r.config.Closed, r.drained) {
		r.eachLane((*Lane).expire)
	}
	if !r.await(max(r.config.Drain, minCommitWait), r.config.Closed, func() bool { return len(r.lanes) == 0 }) {
		r.fail(fmt.Errorf("group %q: the last commit did not finish: %w", r.config.Name, context.DeadlineExceeded))
		r.eachLane((*Lane).abandon)
	}
	cancel()
	committer.Wait()

	r.mu.Lock()
	r.ended = true
	r.work.Broadcast()
	r.mu.Unlock()
	r.await(cancelGrace, nil, func() bool { return len(r.workers) == 0 })
}

// await reports whether done, which runs under the lock, came true in time.
func (r *Runner) await(limit time.Duration, closed <-chan struct{}, done func() bool) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for late := false; ; {
		r.mu.Lock()
		r.checkStop()
		ok := done()
		r.mu.Unlock()
		if ok || late {
			return ok
		}
		select {
		case <-r.changed:
		case <-closed:
			closed = nil
		case <-timer.C:
			late = true
		}
	}
}

// checkStop runs before each record, so that none starts after a handler has
// cancelled the run or closed the source.
func (r *Runner) checkStop() {
	select {
	case <-r.config.Closed:
		r.dropAll()
	default:
	}
	if !r.stopping && r.fetching.Err() != nil {
		r.stopping = true
		for l := range r.lanes {
			l.beginDrain()
		}
	}
}

// dropAll gives up on a source that has closed. That is no error if the caller
// had already asked to stop and nothing is left to commit.
func (r *Runner) dropAll() {
	clean := r.fetching.Err() != nil
	for l := range r.lanes {
		clean = clean && l.running == 0 && !l.dirty && !l.committing && !l.hasUnsaved()
		l.abandon()
	}
	if !clean {
		r.failLocked(fmt.Errorf("group %q: %w", r.config.Name, record.ErrClosed))
	}
}

func (r *Runner) drained() bool {
	for l := range r.lanes {
		if !l.drained() {
			return false
		}
	}
	return true
}

func (r *Runner) eachLane(f func(*Lane)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.lanes {
		f(l)
	}
}

// fail stops the runner. The first error is Run's.
func (r *Runner) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failLocked(err)
}

func (r *Runner) failLocked(err error) {
	r.err = cmp.Or(r.err, err)
	r.stop()
}
