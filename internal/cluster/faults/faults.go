// Package faults stalls a cluster's brokers and loses its acknowledgements, for partlogtest. The root package does
// not link it.
package faults

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// An Injector is one cluster's [broker.Faults].
type Injector struct {
	engine *engine.Engine

	mu       sync.Mutex
	stalls   map[*broker.Broker]*stall
	lostAcks map[int64]bool // by topic id
	resumed  wake.Signal
}

type stall struct {
	count     int         // Stall calls that have not been resumed
	timer     *time.Timer // armed while a request waits for the broker
	deadline  time.Time
	suspended bool
}

// New gives a cluster faults, none of which is on yet.
func New(e *engine.Engine) *Injector {
	in := &Injector{engine: e, stalls: map[*broker.Broker]*stall{}, lostAcks: map[int64]bool{}}
	e.Brokers.Inject(in)
	return in
}

// Stall makes a running broker serve nobody, fetch nothing and do no controller's work, until resume.
func (in *Injector) Stall(id int) (resume func(), err error) {
	if err := in.engine.Registry.View().CheckBroker(id); err != nil {
		return nil, err
	}
	for _, b := range in.engine.Brokers.Running() {
		if b.ID == id {
			in.count(b, 1)
			stop := context.AfterFunc(b.Context(), func() { in.count(b, 0) })
			return sync.OnceFunc(func() {
				stop()
				in.count(b, -1)
			}), nil
		}
	}
	return nil, fmt.Errorf("%w: broker %d is not running", record.ErrInvalid, id)
}

// count changes how often a broker is stalled. One that has stopped is not stalled at all.
func (in *Injector) count(b *broker.Broker, by int) {
	in.mu.Lock()
	s := cmp.Or(in.stalls[b], &stall{})
	s.count += by
	in.stalls[b] = s
	resumes := false
	if s.count <= 0 || b.Context().Err() != nil {
		delete(in.stalls, b)
		s.disarm()
		resumes = s.suspended && b.Context().Err() == nil
		in.resumed.Broadcast()
	}
	in.mu.Unlock()
	if resumes {
		b.Resume()
	}
	in.engine.Cleanup.Resume()
	in.engine.Brokers.Recheck()
}

func (s *stall) disarm() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// Stalled implements [broker.Faults].
func (in *Injector) Stalled(b *broker.Broker, timeout time.Duration) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := in.stalls[b]
	if s == nil || timeout == broker.NoTimeout || s.suspended {
		return s != nil
	}
	if deadline := time.Now().Add(timeout); s.timer == nil || deadline.Before(s.deadline) {
		s.disarm()
		s.deadline, s.timer = deadline, time.AfterFunc(timeout, func() { in.suspend(b, s) })
	}
	return true
}

func (in *Injector) suspend(b *broker.Broker, s *stall) {
	in.mu.Lock()
	due := s.timer != nil
	s.suspended = s.suspended || due
	s.disarm()
	in.mu.Unlock()
	if due {
		b.Suspend("it does not answer")
	}
}

// AwaitResume implements [broker.Faults].
func (in *Injector) AwaitResume(ctx context.Context, b *broker.Broker) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.stalls[b] != nil {
		if err := in.resumed.Wait(ctx, &in.mu); err != nil {
			return err
		}
	}
	return nil
}

// LoseNextAck makes the topic's next committed write report an unknown outcome.
func (in *Injector) LoseNextAck(topic string) error {
	t, err := in.engine.Topic(topic)
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lostAcks[t.ID] = true
	return nil
}

// LosesAck implements [broker.Faults].
func (in *Injector) LosesAck(key topicpart.Key) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer delete(in.lostAcks, key.TopicID)
	return in.lostAcks[key.TopicID]
}
