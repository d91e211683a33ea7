package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// writer is what a replica needs from behind its log.
type writer interface {
	AppendDetached(ctx context.Context, b record.Batch, to log.Target) (first int64, err error)
	Flush()
	SyncSoon()
	Busy() bool
	AwaitWrites()
}

// Append writes a batch to the leader's log, as [log.Log.AppendBatch] does. It is not committed until AwaitCommit
// says so. Below MinISR nothing is written.
func (r *Replica) Append(ctx context.Context, b record.Batch, to log.Target) (first int64, err error) {
	t, alone, err := r.admit(to.Epoch)
	if err != nil {
		return -1, err
	}
	if alone {
		first, err = r.log.AppendBatch(ctx, b, to)
	} else { // if its disk hangs, the caller must be free to go on with the next leader
		first, err = r.writer.AppendDetached(ctx, b, to)
	}
	r.mu.Lock()
	stalled := r.stalled
	r.doneWriting()
	if t.appending--; r.term == t && !t.waitedAt.IsZero() {
		r.watchDisk(t, time.Now())
		r.watchLag(t)
	}
	changed := stalled != r.stalled
	r.mu.Unlock()
	if changed {
		r.notify()
	}
	return first, err
}

func (r *Replica) admit(epoch int32) (t *term, alone bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.takesWrites(epoch); err != nil {
		return nil, false, err
	}
	t = r.term
	r.writing++
	t.appending++
	if !t.isr.Alone() && t.waitedAt.IsZero() {
		t.waitedAt = time.Now()
		r.watchLag(t)
	}
	return t, t.isr.Alone(), nil
}

// watchDisk restarts the wait for the leader's own disk whenever that has answered, and ends it when nothing is left.
func (r *Replica) watchDisk(t *term, now time.Time) {
	answered, syncing := r.log.Synced(), r.awaitsOwnSync(t)
	if t.Sync.Lazy() && !syncing {
		_, answered = r.log.Offsets()
	}
	if t.appending == 0 && !syncing && !r.writer.Busy() {
		t.waitedAt, r.stalled = time.Time{}, false
	} else if answered > t.answered && !t.waitedAt.IsZero() {
		t.waitedAt, r.stalled = now, false
	}
	t.answered = answered
}

func (r *Replica) takesWrites(epoch int32) error {
	if err := r.leads(epoch); err != nil {
		return err
	}
	if t := r.term; !t.isr.Enough() {
		return fmt.Errorf("%s: %w: the ISR is %v and MinISR is %d", r, ErrNotEnoughReplicas, t.isr.Members(), t.MinISR)
	}
	return nil
}

// AwaitCommit waits until this leader has committed everything before next. It gives [log.ErrFenced] if the epoch
// ends first and ErrNotEnoughReplicas if the ISR falls below MinISR; either way the records may yet be committed.
func (r *Replica) AwaitCommit(ctx context.Context, epoch int32, next int64) error {
	if r.log.Committed() < next {
		r.writer.Flush()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.term == nil || r.term.Epoch != epoch || r.term.isr.HighWatermark() < next {
		if err := r.takesWrites(epoch); err != nil {
			return err
		}
		if stopped := r.log.Health().Stopped; stopped != nil && (!r.term.Sync.Lazy() || r.awaitsOwnSync(r.term)) && r.log.Synced() < next {
			return stopped
		}
		if err := r.commits.Wait(ctx, &r.mu); err != nil {
			return err
		}
	}
	return nil
}

// DeleteBefore moves the start of the leader's log to offset, and waits until every in-sync replica has done so.
func (r *Replica) DeleteBefore(ctx context.Context, epoch int32, offset int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.leads(epoch); err != nil {
		return err
	}
	t := r.term
	r.writing++
	t.deleting++
	defer func() { t.deleting-- }()
	r.mu.Unlock()
	err := r.log.DeleteBefore(offset)
	r.mu.Lock()
	r.doneWriting()
	r.mu.Unlock()
	r.logChanged()
	r.mu.Lock()
	for err == nil {
		if err = r.leads(epoch); err != nil || t.isr.LeastFirst() >= offset {
			break
		}
		err = r.commits.Wait(ctx, &r.mu)
	}
	return err
}
