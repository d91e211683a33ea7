package broker

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

// A fetcher is one follower's way to its leader. The bytes of a fetch count against the follower's broker until it
// comes back for more, or its role ends.
type fetcher struct {
	follower  *Broker
	partition *Partition
	held      atomic.Pointer[reservation]
}

type reservation struct {
	bytes int64
	stop  func() bool // false if the role's end has released it
}

// Fetch asks the leader twice: first to wait for news, which takes no buffer, and then for the batches.
func (f *fetcher) Fetch(ctx context.Context, req replica.FetchRequest) (replica.FetchReply, error) {
	f.hold(nil)
	leader, err := f.awaitLeader(ctx, req.Epoch)
	if err != nil {
		return replica.FetchReply{}, err
	}
	wait := req
	wait.MaxBytes = 0
	reply, err := f.ask(ctx, leader, wait)
	if err != nil || req.Reconcile || req.MaxBytes <= 0 || req.Offset < reply.First || req.Offset >= reply.End {
		return reply, err
	}
	if !f.partition.Settings().Sync.Lazy() {
		runtime.Gosched() // a sync releases many writers at once, and one fetch can take all their batches
	}
	buffers := f.follower.buffers
	reserved := min(int64(req.MaxBytes), f.follower.buffersBytes)
	if err := buffers.Acquire(ctx, reserved); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err = f.ask(ctx, leader, req)
	used := min(int64(cap(reply.Chunk.Batches)), reserved)
	buffers.Release(reserved - used)
	f.hold(&reservation{used, context.AfterFunc(ctx, func() { buffers.Release(used) })})
	return reply, err
}

func (f *fetcher) hold(next *reservation) {
	if last := f.held.Swap(next); last != nil && last.stop() {
		f.follower.buffers.Release(last.bytes)
	}
}

func (f *fetcher) ask(ctx context.Context, leader *Replica, req replica.FetchRequest) (replica.FetchReply, error) {
	if err := f.bothReady(ctx, leader); err != nil {
		return replica.FetchReply{}, err
	}
	reply, err := leader.Fetch(ctx, req)
	if err == nil {
		err = f.bothReady(ctx, leader)
	}
	return reply, err
}

func (f *fetcher) bothReady(ctx context.Context, leader *Replica) error {
	if err := f.follower.ready(ctx, NoTimeout); err != nil {
		return err
	}
	return leader.Broker.ready(ctx, NoTimeout)
}

// awaitLeader waits for the replica that leads an epoch.
func (f *fetcher) awaitLeader(ctx context.Context, epoch int32) (leader *Replica, err error) {
	p, over := f.partition, false
	err = p.watchers.Await(ctx, func() bool {
		leader = p.Leader()
		over = p.State().Epoch != epoch || p.Deleted() || p.set.closed.Load()
		return leader != nil || over
	})
	if over {
		return nil, fmt.Errorf("%s: %w: epoch %d is over", p, log.ErrFenced, epoch)
	}
	return leader, err
}
