package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/isr"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const announceInterval = time.Millisecond

// A Source is a partition's leader, as its followers see it. Fetch waits until it has something new to say.
type Source interface {
	Fetch(ctx context.Context, r FetchRequest) (FetchReply, error)
}

// A Replicator carries a follower's fetches to its leader, and has no say in what is committed. It may delay, repeat
// or fail them: the follower retries with backoff. It is called from many goroutines, and should return when ctx ends.
type Replicator interface {
	Fetch(ctx context.Context, leader Source, r FetchRequest) (FetchReply, error)
}

// A FetchRequest asks for the batches from Offset, and so tells the leader that the follower has those before it.
// It is plain data that survives encoding/json.
type FetchRequest struct {
	Topic                       string
	TopicID                     int64
	Partition, Leader, Follower int
	Epoch                       int32 // the leader epoch that the follower expects
	Incarnation                 int64

	Offset                       int64
	First, Synced, HighWatermark int64 // the follower's own
	MaxBytes                     int   // 0: wait as usual, but send no batches

	Reconcile bool // send only the epoch history: the follower's log may have diverged, so Offset proves nothing
	Verify    bool // with Reconcile: answer only if the whole log is intact, since the follower will drop its own
}

// A FetchReply is plain data that survives encoding/json.
type FetchReply struct {
	Epoch  int32 // the request's, as is Offset
	Offset int64
	// Request is what it answers, so that a reply to another topic, partition or fetch is ignored. A Replicator with
	// an encoding of its own that leaves it out must never give a reply to another fetch.
	Request FetchRequest

	First, Synced, HighWatermark, End int64       // the leader's
	History                           []log.Epoch // only for Reconcile
	Chunk                             log.Chunk
	MustSync                          bool // commits wait for the follower to sync what it has, whatever its own policy
}

// answers reports whether the reply was made for that request.
func (reply *FetchReply) answers(req FetchRequest) bool {
	asked, unnamed := reply.Request, reply.Request == FetchRequest{}
	asked.MaxBytes = req.MaxBytes // whoever carries a request may lower it
	return (unnamed || asked == req) && reply.Epoch == req.Epoch && reply.Offset == req.Offset && req.Reconcile == (len(reply.History) > 0)
}

// Fetch serves a follower. A request from an earlier epoch is [log.ErrFenced]; one from a later epoch waits for it.
func (r *Replica) Fetch(ctx context.Context, req FetchRequest) (FetchReply, error) {
	reply, err := r.awaitNews(ctx, req)
	switch {
	case err != nil:
		return FetchReply{}, err
	case req.Reconcile:
		reply.History = r.log.Epochs()
		if req.Verify {
			err = r.verify(ctx)
		}
	case req.MaxBytes > 0 && reply.First <= req.Offset && req.Offset < reply.End:
		r.countRead(1)
		reply.Chunk, err = r.log.ReadBatches(log.Span{From: req.Offset, To: reply.End, MaxBytes: req.MaxBytes, Strict: true})
		r.countRead(-1)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	// Only a repair or an election ends damage, and both open an epoch. Till then a retry would be a poll.
	for errors.Is(err, record.ErrCorrupt) && r.leads(req.Epoch) == nil {
		if r.news.Wait(ctx, &r.mu) != nil {
			break
		}
	}
	if err == nil { // a deposed leader may have truncated under the read
		err = r.leads(req.Epoch)
	}
	if err != nil {
		return FetchReply{}, err
	}
	return reply, nil
}

// awaitNews counts the follower's progress, and waits until the leader is ahead of it in some way.
func (r *Replica) awaitNews(ctx context.Context, req FetchRequest) (FetchReply, error) {
	if req.TopicID != r.cfg.TopicID || req.Topic != r.cfg.Topic || req.Partition != r.cfg.Partition {
		return FetchReply{}, fmt.Errorf("%s: %w: the fetch is for %q-%d with id %d", r, log.ErrFenced, req.Topic, req.Partition, req.TopicID)
	}
	if err := r.awaitRole(ctx, req); err != nil {
		return FetchReply{}, err
	}
	if !req.Reconcile {
		r.countFetch(req)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if err := r.leads(req.Epoch); err != nil {
			return FetchReply{}, err
		}
		reply := FetchReply{Epoch: req.Epoch, Offset: req.Offset, Request: req, Synced: r.log.Synced(), HighWatermark: r.term.isr.HighWatermark()}
		reply.First, reply.End = r.log.Offsets()
		reply.MustSync = r.term.isr.MustSync(isr.Progress{End: req.Offset, Synced: req.Synced})
		heard := r.term.isr.Heard(req.Follower)
		switch {
		case req.Reconcile:
			return reply, nil
		case req.Offset > reply.End:
			return FetchReply{}, fmt.Errorf("%s: %w: broker %d fetches at %d, past the end %d", r, log.ErrOutOfRange, req.Follower, req.Offset, reply.End)
		case !heard || reply.MustSync || reply.End > req.Offset || reply.First > req.First || r.term.announced > req.HighWatermark:
			return reply, nil
		}
		if err := r.news.Wait(ctx, &r.mu); err != nil {
			return FetchReply{}, err
		}
	}
}

// awaitRole waits while the follower knows more than the leader: of an epoch, or that it has become a replica.
func (r *Replica) awaitRole(ctx context.Context, req FetchRequest) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.closed && req.Epoch >= r.epoch {
		if req.Epoch == r.epoch && (r.following != nil || r.term != nil && slices.Contains(r.term.Replicas, req.Follower)) {
			break
		}
		if err := r.news.Wait(ctx, &r.mu); err != nil {
			return err
		}
	}
	return nil
}

// announce wakes the followers for a new high watermark, but only so often: under load the next batch carries it anyway.
func (r *Replica) announce(t *term, now time.Time) {
	committed, since := t.isr.HighWatermark(), now.Sub(t.announcedAt)
	switch {
	case committed == t.announced || t.announcer != nil:
	case since > 0 && since < announceInterval: // a clock that stands still shows no load
		t.announcer = time.AfterFunc(announceInterval-since, func() {
			r.update(func(*term, time.Time) { t.announcer = nil })
		})
	default:
		t.announced, t.announcedAt = committed, now
		r.news.Broadcast()
	}
}

func (r *Replica) countFetch(req FetchRequest) {
	r.update(func(t *term, now time.Time) {
		if _, end := r.log.Offsets(); t.Epoch != req.Epoch || req.Offset > end {
			return
		}
		progress := isr.Progress{First: req.First, End: req.Offset, Synced: req.Synced}
		if t.isr.Fetched(req.Follower, req.Incarnation, progress, now) && t.deleting > 0 {
			r.commits.Broadcast()
		}
	})
}

func (r *Replica) verify(ctx context.Context) error {
	for from, end := r.log.Offsets(); from < end; {
		chunk, err := r.log.ReadBatches(log.Span{From: from, To: end, MaxBytes: fetchBytes})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		from = chunk.Next
	}
	return r.log.Health().Damage
}
