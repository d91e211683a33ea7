package registry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
)

type task struct {
	change func(*Edit) error
	err    error
	done   chan struct{}
}

// Submit has the controller make a change, and returns once it is saved and in force. Changes that wait together
// share one save. change runs under the registry's lock, so it must call nothing of the application's.
func (r *Registry) Submit(ctx context.Context, change func(*Edit) error) error {
	t := &task{change: change, done: make(chan struct{})}
	r.mu.Lock()
	err := errors.Join(r.closed(), ctx.Err())
	if err == nil && r.cfg.ReadOnly {
		err = ErrReadOnly
	}
	if err == nil {
		err = r.nobodyRuns()
	}
	if err != nil {
		r.mu.Unlock()
		return err
	}
	r.tasks = append(r.tasks, t)
	r.callController()
	r.mu.Unlock()

	select {
	case <-t.done:
		return t.err
	case <-r.ctx.Done():
		return r.closed()
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tasks = slices.DeleteFunc(r.tasks, func(queued *task) bool { return queued == t })
		return ctx.Err()
	}
}

// Flush returns once the controller has acted on all that it has been told.
func (r *Registry) Flush(ctx context.Context) error {
	return r.Submit(ctx, func(*Edit) error { return nil })
}

func (r *Registry) failTasks(err error) {
	if err != nil {
		answer(r.tasks, err)
		r.tasks = nil
	}
}

func answer(tasks []*task, err error) {
	for _, t := range tasks {
		if err != nil {
			t.err = err
		}
		close(t.done)
	}
}

// callController has the active controller take a turn if there is work. If it does not begin in time, it is replaced.
func (r *Registry) callController() {
	s := r.active
	unsettled := (r.allChanged || len(r.unsettled) > 0) && r.retry == nil
	if s == nil || r.deciding || len(r.tasks) == 0 && !unsettled {
		return
	}
	if !s.called {
		s.called = true
		go r.takeTurn(s)
	}
	if r.watchdog == nil {
		r.watchdog = wake.After(TaskTimeout, func() {
			r.changeLiveness(func() { s.overdue = s.overdue || s.called })
		})
	}
}

// takeTurn decides, saves and publishes one change of the metadata. Its view is the registry's, so a successor just carries on.
func (r *Registry) takeTurn(s *Session) {
	s.ready()
	r.mu.Lock()
	s.called = false
	if r.active != s || r.deciding { // a deposed controller changes nothing
		overdue := s.overdue
		r.mu.Unlock()
		if overdue {
			r.changeLiveness(func() { s.overdue = false })
		}
		return
	}
	r.stopWatchdog()
	r.deciding = true
	before, tasks := r.View(), r.tasks
	r.tasks = nil
	e := r.decide(before, tasks)
	r.mu.Unlock()

	var err error
	after := new(e.View)
	if e.unsaved {
		err = r.save(r.ctx, after)
	}
	if err == nil && e.owned != nil {
		r.view.Store(after)
		r.watchers.Call()
		r.logChanges(before, after)
	} else if err != nil && r.closed() == nil {
		r.cfg.Logger.Error("the controller could not save a change", "error", err)
	}
	answer(tasks, err)
	if changed := r.endTurn(err); changed != nil {
		changed()
	}
}

func (r *Registry) decide(before *View, tasks []*task) *Edit {
	// After a failed save the store may hold what was never in force, so no answer is final until one succeeds.
	e := &Edit{View: *before, registry: r, unsaved: r.failedSaves > 0}
	for _, t := range tasks {
		t.err = t.change(e)
	}
	if r.allChanged {
		for _, name := range slices.Sorted(maps.Keys(e.Topics)) {
			for n := range e.Topics[name].Partitions {
				e.settle(name, n)
			}
		}
	} else {
		for k := range r.unsettled {
			if e.Find(k) != nil {
				e.settle(k.Topic, k.Partition)
			}
		}
	}
	r.allChanged, r.unsettled = false, map[topicpart.Key]struct{}{}
	return e
}

// stuckSaves is how many saves fail in a row, over about two seconds, before callers stop waiting for an election.
const stuckSaves = 9

// Stuck reports whether the store keeps failing, so that no election is to be expected.
func (r *Registry) Stuck() bool { return r.stuck.Load() }

// endTurn returns whom to tell if the registry has just got stuck.
func (r *Registry) endTurn(saveErr error) (changed func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deciding = false
	stop(&r.retry)
	if saveErr == nil {
		r.failedSaves = 0
	} else if r.closed() == nil {
		r.allChanged = true
		r.retry = time.AfterFunc(wake.Backoff(r.failedSaves, 10*time.Millisecond, 5*time.Second), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			stop(&r.retry)
			r.callController()
		})
		r.failedSaves++
	}
	if stuck := r.failedSaves >= stuckSaves; !r.stuck.Swap(stuck) && stuck {
		changed = r.onLiveness
	}
	r.changed.Broadcast()
	r.callController()
	return changed
}

func (r *Registry) logChanges(before, after *View) {
	for name, t := range after.Topics {
		old := before.Topics[name]
		if old == t || old == nil || old.ID != t.ID {
			continue
		}
		for n, was := range old.Partitions {
			switch p := t.Partitions[n]; {
			case p.Offline && !was.Offline:
				r.cfg.Logger.Warn("partition offline", "topic", name, "partition", n, "isr", p.ISR)
			case p.Epoch != was.Epoch && p.Leader != election.NoLeader:
				r.cfg.Logger.Info("leader elected", "topic", name, "partition", n, "leader", p.Leader, "epoch", p.Epoch, "unclean", p.Forced)
			}
			if p := t.Partitions[n]; !slices.Equal(p.ISR, was.ISR) {
				r.cfg.Logger.Info("ISR changed", "topic", name, "partition", n, "from", was.ISR, "to", p.ISR)
			}
		}
	}
}
