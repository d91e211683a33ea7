// Package cleanup schedules retention and compaction. Packages retention and compaction have the rules for one log.
//
// Each replica of a topic with a policy has a task, whose worker runs only while there is something to look at. A task
// is woken by a change of its log (trigger.go), by time (timer.go), by a group's commit (consumed.go), by another
// replica's compaction (tombstones.go), by new metadata, or by a request (maintain.go).
package cleanup

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// trimWorkers bounds the replicas that one broker rolls or deletes from at a time.
const trimWorkers = 4

// A Scheduler is safe for concurrent use.
type Scheduler struct {
	OffsetsExpired        atomic.Int64 // by retention, once for all replicas
	Compactions, Failures atomic.Int64 // on any replica

	budget   *budget.Budget
	codecs   *record.Codecs
	logger   *slog.Logger
	trimmers []*semaphore.Weighted // by broker
	commits  atomic.Pointer[Commits]
	queues   atomic.Pointer[map[string][]*broker.Partition] // by each group that they wait for

	mu      sync.Mutex
	tasks   map[*broker.Replica]*task
	timed   taskHeap
	timer   *time.Timer
	clock   time.Time          // the wall clock, when the timer was last set
	rested  wake.Signal        // a worker has ended
	parked  map[*task]struct{} // woken during a Hold, or while its broker was stalled
	holds   int
	cleaner *task   // may use the one key map
	waiting []*task // for the key map, in order
}

// A task is the clean-up of one replica.
type task struct {
	*broker.Replica
	scheduler *Scheduler
	trigger   atomic.Pointer[trigger] // nil once it has fired, or if no change of the log can make work

	// The scheduler's lock guards these.
	dirty, working, waiting, closed bool
	cancel                          context.CancelFunc // of the run that is under way
	requests                        []*request
	due                             time.Time // zero unless it is in the heap,
	index                           int       // at this index

	// These belong to the worker.
	trimming, cleaning backoff
	trimmedAt          time.Time
	ahead              map[span]time.Time // when each segment with a time from the future was found
	announced          int64              // how far the other replicas know it to be cleaned
}

// New returns a scheduler with nothing to do.
func New(brokers int, b *budget.Budget, codecs *record.Codecs, logger *slog.Logger) *Scheduler {
	s := &Scheduler{budget: b, codecs: codecs, logger: logger, tasks: map[*broker.Replica]*task{}, parked: map[*task]struct{}{}}
	for range brokers {
		s.trimmers = append(s.trimmers, semaphore.NewWeighted(trimWorkers))
	}
	return s
}

func expires(s *registry.Settings) bool {
	return s.MaxAge > 0 || s.MaxBytes > 0 || len(s.UntilConsumedBy) > 0
}

func hasPolicy(s *registry.Settings) bool { return s.Compact || expires(s) }

// Served looks at a replica that has been given its role and settings. One that never has a policy costs nothing.
func (s *Scheduler) Served(r *broker.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks[r] == nil && hasPolicy(r.Partition.Settings()) {
		t := &task{Replica: r, scheduler: s}
		s.tasks[r] = t
		r.Watch(t.checkTrigger)
	}
	s.tasks[r].wakeLocked()
}

// Closing ends a replica's clean-up, and waits for its worker.
func (s *Scheduler) Closing(r *broker.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tasks[r]
	if t == nil {
		return
	}
	if t.closed = true; t.cancel != nil {
		t.cancel()
	}
	for t.working {
		_ = s.rested.Wait(context.Background(), &s.mu) // only a context fails it
	}
	t.trigger.Store(nil)
	t.dismissRequests()
	s.wakeAt(t, time.Time{})
	delete(s.tasks, r)
	delete(s.parked, t)
	if t.waiting {
		s.waiting = slices.DeleteFunc(s.waiting, func(other *task) bool { return other == t })
	}
}

// Hold ends the runs that are under way, and starts none until release. A copy of the logs needs it: otherwise a
// record might go because of a newer value or commit that the copy does not have.
func (s *Scheduler) Hold() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds++
	for _, t := range s.tasks {
		if t.cancel != nil {
			t.cancel()
			t.dirty = true
		}
	}
	return func() {
		s.mu.Lock()
		s.holds--
		s.mu.Unlock()
		s.Resume()
	}
}

// Resume follows the end of a Hold or of a broker's stall.
func (s *Scheduler) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.parked {
		delete(s.parked, t)
		t.wakeLocked()
	}
}

// Frozen follows the start or end of a hang of a broker's whole disk. A run that hangs gives up the key map.
func (s *Scheduler) Frozen(b *broker.Broker) {
	if !b.Frozen() {
		s.Resume()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cleaner != nil && s.cleaner.Broker == b {
		s.passKeyMap()
	}
}

func (s *Scheduler) wake(r *broker.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[r].wakeLocked()
}

// wakeLocked reports whether a worker will look at the replica. t may be nil.
func (t *task) wakeLocked() bool {
	if t == nil || t.closed || t.Broker.Context().Err() != nil {
		return false
	}
	if t.dirty = true; !t.working {
		t.working = true
		go t.work()
	}
	return true
}

func (t *task) work() {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	for t.dirty && !t.closed && t.Broker.Context().Err() == nil {
		if stalled := t.Broker.Stalled() || t.Broker.Frozen(); stalled || s.holds > 0 {
			if s.parked[t] = struct{}{}; stalled {
				t.dismissRequests()
			}
			break
		}
		ctx, cancel := context.WithCancel(t.Broker.Context())
		r := run{task: t, serving: t.requests, hasKeyMap: s.cleaner == t}
		t.dirty, t.requests, t.cancel = false, nil, cancel
		s.mu.Unlock()
		r.do(ctx)
		cancel()
		s.mu.Lock()
		t.dirty, t.requests, t.cancel = t.dirty || r.repeat, append(r.serving, t.requests...), nil
		s.wakeAt(t, r.again)
		if r.hasKeyMap && s.cleaner == t {
			s.passKeyMap()
		}
	}
	if s.cleaner == t {
		s.passKeyMap()
	}
	t.working = false
	s.rested.Broadcast()
}

// takeKeyMap never waits, so that the replica's retention goes on meanwhile: it is woken when its turn comes.
func (s *Scheduler) takeKeyMap(t *task) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cleaner == nil {
		s.cleaner = t
	} else if s.cleaner != t && !t.waiting {
		t.waiting, s.waiting = true, append(s.waiting, t)
	}
	return s.cleaner == t
}

func (s *Scheduler) passKeyMap() {
	for s.cleaner = nil; s.cleaner == nil && len(s.waiting) > 0; {
		next := s.waiting[0]
		s.waiting[0], s.waiting, next.waiting = nil, s.waiting[1:], false
		if next.wakeLocked() {
			s.cleaner = next
		}
	}
}
