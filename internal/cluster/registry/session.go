package registry

import (
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

// TaskTimeout is how long a broker may leave the controller's work undone before it loses its registration.
const TaskTimeout = 10 * time.Second

// A Session is a broker's registration, from its start to its stop.
type Session struct {
	registry *Registry
	broker   int
	ready    func()

	// The registry's lock guards these.
	reports  map[topicpart.Key]election.Report
	suspends int
	leaving  bool
	failed   bool // its disk takes no writes
	called   bool // a goroutine is on its way to take the controller's turn
	overdue  bool // and was too slow
}

// Join registers brokers together, so that no election sees only some. Each one's ready returns once it can work.
// changed is called, under no lock, whenever a broker gains or loses its registration, or the registry gets Stuck.
func (r *Registry) Join(brokers []int, ready []func(), changed func()) []*Session {
	var joined []*Session
	r.changeLiveness(func() {
		r.onLiveness = changed
		for i, b := range brokers {
			r.sessions[b] = &Session{registry: r, broker: b, ready: ready[i], reports: map[topicpart.Key]election.Report{}}
			joined = append(joined, r.sessions[b])
		}
	})
	return joined
}

// ControllerID returns the broker that is the controller, or -1.
func (r *Registry) ControllerID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active == nil {
		return -1
	}
	return r.active.broker
}

// Registered reports whether the broker is live to the controller.
func (s *Session) Registered() bool {
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	return s.registered()
}

func (s *Session) registered() bool {
	return s != nil && s.registry.sessions[s.broker] == s && s.suspends == 0 && !s.overdue
}

// changeLiveness makes another broker the active controller if that one is gone, and has every partition looked at.
func (r *Registry) changeLiveness(change func()) {
	r.mu.Lock()
	change()
	before := r.active
	if !r.active.registered() && r.closed() == nil {
		r.active = nil
		r.stopWatchdog()
		for _, s := range r.sessions {
			if r.active == nil && s.registered() {
				r.active = s
				r.activeEpoch++
			}
		}
	}
	r.failTasks(r.nobodyRuns())
	r.allChanged = true
	r.callController()
	active, epoch, changed := r.active, r.activeEpoch, r.onLiveness
	r.mu.Unlock()
	changed()
	if active != before && active != nil {
		r.cfg.Logger.Info("controller elected", "broker", active.broker, "epoch", epoch)
	}
}

func (r *Registry) nobodyRuns() error {
	for _, s := range r.sessions {
		if s != nil {
			return nil
		}
	}
	return fmt.Errorf("%w: no broker is running", replica.ErrNotEnoughReplicas)
}

// Suspend takes the broker's registration, until each Suspend has had its Resume.
func (s *Session) Suspend() { s.registry.changeLiveness(func() { s.suspends++ }) }

// Resume undoes one Suspend.
func (s *Session) Resume() { s.registry.changeLiveness(func() { s.suspends-- }) }

// SetDiskFailed keeps new replicas off the broker for as long as others can take them.
func (s *Session) SetDiskFailed(failed bool) {
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	s.failed = failed
}

// Drain hands over each leadership that another replica can take. The broker may remain the controller, since it may be the last.
func (s *Session) Drain(ctx context.Context) error {
	s.registry.changeLiveness(func() { s.leaving = true })
	err := s.registry.Flush(ctx)
	if err != nil {
		s.registry.changeLiveness(func() { s.leaving = false })
	}
	return err
}

// Leave ends the session.
func (s *Session) Leave() {
	s.registry.changeLiveness(func() {
		if s.registry.sessions[s.broker] == s {
			s.registry.sessions[s.broker] = nil
		}
	})
}

// Report says how a replica is. The zero Report withdraws what was said.
func (s *Session) Report(k topicpart.Key, report election.Report) {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.reports[k] == report {
		return
	}
	if s.reports[k] = report; report.Condition == election.Unknown {
		delete(s.reports, k)
	}
	r.unsettled[k] = struct{}{}
	r.callController()
}

// Propose asks for a change of a partition's ISR in this broker's name.
func (s *Session) Propose(ctx context.Context, k topicpart.Key, c replica.Proposal) error {
	return s.registry.Submit(ctx, func(e *Edit) error {
		t := e.Find(k)
		if t == nil || s.registry.sessions[s.broker] != s {
			return fmt.Errorf("%s-%d: %w: the topic or the broker is gone", k.Topic, k.Partition, log.ErrFenced)
		}
		p, err := election.Propose(*t.Partitions[k.Partition], e.World(t, k.Partition), s.broker, c)
		if err == nil {
			e.SetPartition(t.Name, k.Partition, p)
		}
		return err
	})
}
