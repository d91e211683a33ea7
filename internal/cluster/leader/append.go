package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// Target is partition.Target.
type Target struct {
	Offset      int64
	Exact, Skip bool
}

// An Append is one batch on its way to being committed. Start writes it and Await waits for the commit, so one
// goroutine can have many in flight. It is for one goroutine at a time.
//
// A write tells its caller its (epoch, offset), and that pair never names another batch. After a failover, Await looks
// for each pair in the new leader's epoch history, and writes the batch again only if none is there.
type Append struct {
	// Before, if it is set before Start, is asked before each write to the leader of an epoch, and may refuse it.
	Before func(ctx context.Context, epoch int32) error
	// Durable, if it is set before Start, keeps the batch from being committed until every in-sync replica has synced it.
	Durable bool

	tracker *Tracker
	batch   record.Batch
	target  Target

	leader  Leader    // of the latest try
	live    attempt   // in that leader's log; first is -1 if there is none
	earlier []attempt // an attempt that one leader lacks may be back with the next, so all are kept
	pending bool      // the latest try has been written or refused, and not yet awaited
	over    bool
	err     error
}

// An attempt is a write that may have survived.
type attempt struct {
	epoch int32
	first int64
}

// Start writes a batch to the partition's leader, if it has one now. The batch's header is stamped in place, and its
// memory is in use until Await returns.
func (a *Append) Start(ctx context.Context, t *Tracker, b record.Batch, target Target) {
	*a = Append{Before: a.Before, Durable: a.Durable, tracker: t, batch: b, target: target, live: attempt{first: -1}}
	if len(b) < record.HeaderSize || target.Offset < 0 {
		a.end(fmt.Errorf("%s: %w: a batch of %d bytes at offset %d", t.Key, record.ErrInvalid, len(b), target.Offset))
	} else if l, _ := t.Current(false); l.Replica != nil && ctx.Err() == nil { // Await meets the error again
		a.write(ctx, l)
	}
}

// Restart is Start again, after an error that left nothing written.
func (a *Append) Restart(ctx context.Context) { a.Start(ctx, a.tracker, a.batch, a.target) }

// Flush has the journal of the leader that Start wrote to begin its sync.
func (a *Append) Flush() {
	if a.pending {
		hidden.Of(a.leader.Log()).Flush()
	}
}

// AwaitLeader waits for the leader that Start wrote to. It reports false if Await would have to wait for another.
func (a *Append) AwaitLeader(ctx context.Context) bool {
	if !a.pending {
		return a.over
	}
	a.pending = false
	l := a.leader
	if a.err == nil {
		a.err = l.AwaitCommit(ctx, l.Epoch, a.live.first+a.batch.Next()-a.batch.Base())
	} else if errors.Is(a.err, log.ErrConflict) {
		// The caller may take the record that is in the way for its own earlier write, so that must be committed.
		a.err = cmp.Or(l.AwaitCommit(ctx, l.Epoch, min(a.target.Offset+1, l.Replica.Status().End)), a.err)
	}
	if a.err == nil && !a.batch.IsControl() {
		a.tracker.RecordsIn.Add(int64(a.batch.Count()))
		a.tracker.BytesIn.Add(int64(len(a.batch)))
	}
	// An unknown outcome with no offset cannot be looked up after a failover.
	a.over = a.err == nil || a.live.first < 0 && errors.Is(a.err, log.ErrUnknownOutcome)
	return a.over
}

// Await returns the first record's location once the batch is committed. On an error the offset is -1, and the batch
// may still appear only if the error is [log.ErrUnknownOutcome]. Batches of one partition keep their order through a
// failover if each is started after the last was awaited.
func (a *Append) Await(ctx context.Context) (record.Location, error) {
	for !a.AwaitLeader(ctx) {
		if ctx.Err() != nil {
			a.giveUp(ctx, a.err)
		} else if l, err := a.tracker.await(ctx, false); err != nil {
			a.giveUp(ctx, err)
		} else if l.same(a.leader) { // nobody takes over, so its error stands
			a.giveUp(ctx, a.err)
		} else {
			a.write(ctx, l)
		}
	}
	at := a.tracker.Key.Unwritten()
	if a.err == nil {
		at.Offset, at.Epoch = a.live.first, a.live.epoch
	}
	return at, a.err
}

// write gives the batch to a leader, unless an earlier attempt is in its log.
func (a *Append) write(ctx context.Context, l Leader) {
	if a.live.first >= 0 && !slices.Contains(a.earlier, a.live) {
		a.earlier = append(a.earlier, a.live)
	}
	live, found, forgotten := survivor(l, a.earlier)
	if forgotten {
		a.giveUp(ctx, errors.New("the log no longer has the history to find an earlier attempt by"))
		return
	}
	a.leader, a.live, a.pending, a.err = l, live, true, nil
	if !found {
		to := log.Target{Epoch: l.Epoch, Offset: log.AnyOffset, Skip: a.target.Skip}
		if a.target.Exact || a.target.Skip {
			to.Offset = a.target.Offset
		}
		a.live.epoch = l.Epoch
		a.live.first, a.err = a.appendTo(ctx, l, to)
	}
}

// survivor finds the attempt that is in the leader's log. There is one at most: each was made on a log without the others.
func survivor(l Leader, attempts []attempt) (live attempt, found, forgotten bool) {
	if len(attempts) == 0 {
		return attempt{}, false, false
	}
	// If l is deposed meanwhile this may be wrong, but then it takes no write and commits nothing.
	history := l.Epochs()
	for _, a := range attempts {
		if start, end, ok := lineage.Range(history, a.epoch); ok && start <= a.first && a.first < end {
			return a, true, false
		}
		// A log that is reopened drops the epochs that retention has passed.
		forgotten = forgotten || len(history) > 0 && a.first < history[0].Start
	}
	return attempt{}, false, forgotten
}

func (a *Append) end(err error) { a.over, a.err = true, err }

// giveUp ends with an error that says whether the batch may still appear.
func (a *Append) giveUp(ctx context.Context, err error) {
	if !errors.Is(err, ctx.Err()) {
		err = errors.Join(err, ctx.Err())
	}
	switch {
	case a.live.first < 0 && len(a.earlier) == 0:
	case errors.Is(err, replica.ErrNotEnoughReplicas), errors.Is(err, log.ErrConflict):
		// Callers take these two to mean "not written", so they must not match.
		err = fmt.Errorf("%s: %w: %s", a.tracker.Key, log.ErrUnknownOutcome, err.Error())
	case !errors.Is(err, log.ErrUnknownOutcome):
		err = fmt.Errorf("%s: %w: %w", a.tracker.Key, log.ErrUnknownOutcome, err)
	}
	a.end(err)
}
