// Package replica gives a log a role. A leader takes appends and says what is committed; followers fetch from it and
// copy its bytes. Roles come from outside, each under a new leader epoch, so two replicas work without a controller.
//
// A record is committed once every in-sync replica (the ISR) has it, synced if the policy is SyncAlways. Logs that
// have diverged are reconciled by leader epoch, never by high watermark.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// ErrNotEnoughReplicas means that fewer replicas are in sync than the topic asks for.
var ErrNotEnoughReplicas = errors.New("not enough replicas in sync")

// Config says which replica this is, and how it reaches the others.
type Config struct {
	Topic             string
	TopicID           int64
	Partition, Broker int

	Log        log.Config // Replicated is implied
	Replicator Replicator // nil: call the leader directly

	// Propose asks for a change of the ISR, and gives nil once it is durable. An error that matches [log.ErrFenced]
	// rejects it; after any other the outcome is unknown, and it is asked again. nil: the leader decides alone.
	Propose func(context.Context, Proposal) error
	// Notify is called, under no lock, when Status or the log's health may have changed. It must not block.
	Notify func()
}

// Status is a replica's state at one moment.
type Status struct {
	Epoch   int32 // the newest that it has heard of
	Leading bool
	// Settled means that HighWatermark covers all that any leader has committed, so that readers may rely on it.
	Settled bool
	// Enough means that it leads with at least MinISR members. Without that, one that is not settled stays so.
	Enough bool
	// Stalled means that the leader's own disk has left an append, or a read for a follower, unanswered for MaxLagTime.
	Stalled                   bool
	First, HighWatermark, End int64
}

// A Replica is one copy of a partition. It is safe for concurrent use, but Lead, Follow and Close go one at a time.
type Replica struct {
	hiddenInside

	cfg       Config
	log       *log.Log
	writer    writer
	logger    *slog.Logger
	unwatch   func()
	fetchLoop sync.WaitGroup

	mu        sync.Mutex
	epoch     int32
	term      *term       // nil unless it leads
	following *following  // nil unless it follows
	history   []log.Epoch // as of its last term
	settled   bool        // kept when the term ends, for the next leader
	writing   int         // calls that are changing the log under some role
	stalled   bool        // kept when the term ends, until the disk answers
	reads     followerReads
	closed    bool

	news    wake.Signal // for followers' fetches
	commits wake.Signal // for producers
	quiet   wake.Signal // writing reached 0
}

// Open opens the log in dir as a replica with no role. A read-only one needs none: to readers it is a leader, all of
// whose records are committed.
func Open(dir string, c Config) (*Replica, error) {
	c.Log.Replicated = true
	l, err := log.Open(dir, c.Log)
	if err != nil {
		return nil, err
	}
	r := &Replica{cfg: c, log: l, writer: hidden.Of(l), logger: c.Log.Logger}
	r.hiddenInside = hidden.New(inside{r})
	if r.logger == nil {
		r.logger = slog.New(slog.DiscardHandler)
	}
	r.unwatch = l.Watch(r.logChanged)
	return r, nil
}

func (r *Replica) String() string {
	return fmt.Sprintf("%s-%d on broker %d", r.cfg.Topic, r.cfg.Partition, r.cfg.Broker)
}

// Log returns the replica's log, to read it and clean it up. Only the replica may append to it or close it.
func (r *Replica) Log() *log.Log { return r.log }

// Status returns the replica's role and offsets.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Status{Epoch: r.epoch, Leading: r.term != nil, Settled: r.settled, Stalled: r.stalled || r.reads.stalled, HighWatermark: r.log.Committed()}
	s.Enough = s.Leading && r.term.isr.Enough()
	s.First, s.End = r.log.Offsets()
	if r.cfg.Log.ReadOnly {
		s.Leading, s.Settled, s.HighWatermark = !r.closed, true, s.End
	}
	s.HighWatermark = max(s.HighWatermark, s.First)
	return s
}

// Fence tells the replica that an epoch has begun, which ends any role from an earlier one. It never blocks, even on
// a stalled disk. From then on a deposed leader commits nothing, and its waiting callers get [log.ErrFenced].
func (r *Replica) Fence(epoch int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if epoch > r.epoch {
		r.epoch = epoch
		r.endRole()
	}
}

func (r *Replica) endRole() {
	if r.term != nil {
		r.log.EndEpoch()
		r.term.end()
		r.term = nil
	}
	if r.following != nil {
		r.following.cancel()
		r.following = nil
	}
	r.news.Broadcast()
	r.commits.Broadcast()
}

// enter ends the present role for one in that epoch.
func (r *Replica) enter(epoch int32) error {
	switch {
	case r.closed:
		return fmt.Errorf("%s: %w", r, record.ErrClosed)
	case epoch < r.epoch:
		return fmt.Errorf("%s: %w: epoch %d is before %d", r, log.ErrFenced, epoch, r.epoch)
	}
	r.epoch, r.settled = epoch, false
	r.endRole()
	return nil
}

// awaitQuiet waits until no call from an ended role is left in the log.
func (r *Replica) awaitQuiet(ctx context.Context) error {
	for r.writing > 0 {
		if err := r.quiet.Wait(ctx, &r.mu); err != nil {
			return err
		}
	}
	return nil
}

func (r *Replica) doneWriting() {
	if r.writing--; r.writing == 0 {
		r.stalled = r.stalled && r.writer.Busy()
		r.quiet.Broadcast()
	}
}

func (r *Replica) notify() {
	if r.cfg.Notify != nil {
		r.cfg.Notify()
	}
}

// Close ends the replica's role and closes its log. It waits for disk calls, but not for a Replicator or Propose.
func (r *Replica) Close() error {
	r.mu.Lock()
	r.closed = true
	r.endRole()
	err := r.awaitQuiet(context.Background())
	r.mu.Unlock()
	if r.cfg.Replicator == nil {
		r.fetchLoop.Wait()
	}
	r.unwatch()
	err = errors.Join(err, r.log.Close())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalled = false // the log has waited for its appends, and nobody watched it
	return err
}
