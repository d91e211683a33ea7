package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
)

// patience is how long a write waits for clean-up to make room, and a request for a follower to learn the high watermark.
const patience = time.Second

// A request asks a replica for a run now.
type request struct {
	through  int64     // compact up to here, whether that is due or not
	deadline time.Time // after which the replica's own high watermark will do
	insist   bool      // even if the last try failed

	broker *broker.Broker
	done   chan struct{}
	err    error
}

// dismissRequests is for a replica that will do nothing for now.
func (t *task) dismissRequests() {
	for _, req := range t.requests {
		close(req.done)
	}
	t.requests = nil
}

func (r *run) finishRequests(err error) {
	for _, req := range r.serving {
		if err != nil {
			req.err = fmt.Errorf("clean up %s: %w", r.Replica, err)
		}
		close(req.done)
	}
	r.serving = nil
}

// awaitsHighWatermark is for a follower, which learns that a record is committed only after its producer does.
func (r *run) awaitsHighWatermark() bool {
	if len(r.serving) == 0 {
		return false
	}
	oldest := r.serving[0]
	if oldest.through <= r.facts.Committed || !time.Now().Before(oldest.deadline) {
		return false
	}
	r.next.onCommit(oldest.through)
	r.againAt(oldest.deadline)
	return true
}

// Maintain runs retention and compaction on the partitions' running replicas, and waits for them.
func (s *Scheduler) Maintain(ctx context.Context, partitions []*broker.Partition) error {
	err := s.runNow(ctx, partitions, true, true)
	if ctx.Err() == nil { // tombstones that waited for another replica's compaction can go now
		_ = s.runNow(ctx, partitions, false, false) // any failure is one of the first run's again
	}
	return errors.Join(err, awaitFollowers(ctx, partitions))
}

// MakeRoom is Maintain for a write that does not fit. What takes longer than a second goes on in the background.
func (s *Scheduler) MakeRoom(ctx context.Context, partitions []*broker.Partition) {
	s.mu.Lock()
	held := s.holds > 0
	s.mu.Unlock()
	if held {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = s.runNow(ctx, partitions, true, false) // failures are logged, and the write finds out by itself
	_ = awaitFollowers(ctx, partitions)
}

// runNow requests a run of each replica that has a policy, and waits for them.
func (s *Scheduler) runNow(ctx context.Context, partitions []*broker.Partition, everything, insist bool) (err error) {
	var requests []*request
	for _, p := range partitions {
		if hasPolicy(p.Settings()) {
			requests = append(requests, s.request(p, everything, insist)...)
		}
	}
	for _, req := range requests {
		if err = errors.Join(err, req.await(ctx)); ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	return err
}

// await gives nil for a run that hangs on its disk, or that outlasts ctx.
func (req *request) await(ctx context.Context) error {
	answering, release := req.broker.WhileAnswering(ctx)
	defer release()
	select {
	case <-req.done:
		return req.err
	case <-answering.Done():
		return nil
	}
}

// Full has a compacted replica that found no room cleaned now: its next roll, which would make that due, may never come.
func (s *Scheduler) Full(r *broker.Replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tasks[r]; r.Partition.Settings().Compact && t != nil && len(t.requests) == 0 && t.wakeLocked() {
		t.requests = append(t.requests, &request{through: r.Log().Committed(), done: make(chan struct{})})
	}
}

func (s *Scheduler) request(p *broker.Partition, everything, insist bool) (requests []*request) {
	leader, inSync := p.Leader(), p.State().ISR
	for _, r := range p.Replicas() {
		req := &request{deadline: time.Now().Add(patience), insist: insist, broker: r.Broker, done: make(chan struct{})}
		if everything && leader != nil && slices.Contains(inSync, r.Broker.ID) {
			req.through = stable(leader.Log())
		} else if everything {
			req.through = stable(r.Log())
		}
		s.mu.Lock()
		if t := s.tasks[r]; t.wakeLocked() {
			t.requests, requests = append(t.requests, req), append(requests, req)
		}
		s.mu.Unlock()
	}
	return requests
}

// awaitFollowers waits until the in-sync followers have deleted what their leaders have.
func awaitFollowers(ctx context.Context, partitions []*broker.Partition) error {
	stalled := func(r *broker.Replica) bool { return r.Broker.Stalled() || r.Broker.Hung() }
	for _, p := range partitions {
		if leader := p.Leader(); leader != nil && expires(p.Settings()) && !slices.ContainsFunc(p.Replicas(), stalled) {
			status := leader.Status()
			_ = leader.Broker.Try(ctx, func() error { return leader.DeleteBefore(ctx, status.Epoch, status.First) }) // the next leader decides afresh
		}
	}
	return ctx.Err()
}
