package broker

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

// A link is one follower's way to its leader. Fetches wait while either broker is frozen, and their bytes count
// against the follower's broker until it comes back for more, or its role ends.
type link struct {
	follower *broker
	slot     *Slot
	held     atomic.Pointer[lease]
}

type lease struct {
	bytes int64
	stop  func() bool // false if the role's end has released it
}

func (l *link) Fetch(ctx context.Context, req replica.FetchRequest) (replica.FetchReply, error) {
	l.hold(nil)
	leader, err := l.find(ctx, req)
	if err != nil {
		return replica.FetchReply{}, err
	}
	// Waiting for news takes no buffer.
	wait := req
	wait.MaxBytes = 0
	reply, err := l.ask(ctx, leader, wait)
	if err != nil || req.Reconcile || req.MaxBytes <= 0 || req.Offset < reply.First || req.Offset >= reply.End {
		return reply, err
	}

	buffers := l.follower.buffers
	reserved := min(int64(req.MaxBytes), l.follower.buffersBytes)
	if err := buffers.Acquire(ctx, reserved); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err = l.ask(ctx, leader, req)
	used := min(int64(cap(reply.Chunk.Batches)), reserved)
	buffers.Release(reserved - used)
	l.hold(&lease{used, context.AfterFunc(ctx, func() { buffers.Release(used) })})
	return reply, err
}

func (l *link) hold(next *lease) {
	if last := l.held.Swap(next); last != nil && last.stop() {
		l.follower.buffers.Release(last.bytes)
	}
}

func (l *link) ask(ctx context.Context, leader *hosted, req replica.FetchRequest) (replica.FetchReply, error) {
	if err := l.pass(ctx, leader); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err := leader.Fetch(ctx, req)
	if err == nil {
		err = l.pass(ctx, leader)
	}
	return reply, err
}

func (l *link) pass(ctx context.Context, leader *hosted) error {
	if err := l.follower.pass(ctx, noDemand); err != nil {
		return err
	}
	return leader.site.broker.pass(ctx, noDemand)
}

// find waits for the replica that leads the request's epoch.
func (l *link) find(ctx context.Context, req replica.FetchRequest) (*hosted, error) {
	var woken chan struct{}
	for {
		h := l.slot.serving.Load()
		if p := l.slot.state.Load(); p.Epoch != req.Epoch || l.slot.topic.Err() != nil {
			return nil, fmt.Errorf("%s: %w: epoch %d is over", l.slot, log.ErrFenced, req.Epoch)
		}
		if h != nil {
			return h, nil
		}
		if woken == nil {
			woken = make(chan struct{}, 1)
			defer l.slot.Watch(offerTo(woken))()
			continue
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func offerTo(tokens chan struct{}) func() { return func() { wake.Offer(tokens) } }
