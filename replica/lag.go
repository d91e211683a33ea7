package replica

import (
	"context"
	"errors"
	"time"

	"github.com/partlog/partlog/internal/cluster/isr"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
)

const (
	firstRetry   = 2 * time.Millisecond
	longestRetry = 500 * time.Millisecond
)

// A Proposal is a leader's wish to replace one version of the ISR.
type Proposal struct {
	Epoch, Version int32
	ISR            []int
	Joining        map[int]int64 // the incarnation in which each new member caught up
}

// followerReads are the leader's disk reads for its followers. They outlast a term, as a hung call does.
type followerReads struct {
	count    int
	waitedAt time.Time // since when none has been answered; zero while there is none
	stalled  bool
}

// countRead notes that a read begins, with 1, or has ended, with -1.
func (r *Replica) countRead(change int) {
	r.mu.Lock()
	reads, wasStalled := &r.reads, r.reads.stalled
	if reads.count += change; reads.count == 0 {
		*reads = followerReads{}
	} else if change < 0 || reads.count == 1 {
		reads.waitedAt, reads.stalled = time.Now(), false
	}
	if t := r.term; t != nil && !t.isr.Alone() {
		r.watchLag(t)
	}
	changed := wasStalled != reads.stalled
	r.mu.Unlock()
	if changed {
		r.notify()
	}
}

// forgivePause counts the time by which the timer is late against nobody: the whole process stood still, as under SIGSTOP.
func (r *Replica) forgivePause(t *term, now time.Time) {
	if t.timerAt.IsZero() || now.Before(t.timerAt) {
		return
	}
	due, late := t.timerAt, now.Sub(t.timerAt)
	postpone := func(since *time.Time) {
		if !since.IsZero() && since.Before(due) {
			*since = since.Add(late)
		}
	}
	t.timerAt = time.Time{}
	t.isr.EditTimes(postpone)
	postpone(&t.waitedAt)
	postpone(&r.reads.waitedAt)
}

// watchLag proposes the ISR change that is due, and keeps a timer armed only while a follower or the disk is behind.
func (r *Replica) watchLag(t *term) {
	now := time.Now()
	r.forgivePause(t, now)
	var at time.Time
	// Followers that wait for the leader's own disk are not to blame.
	if since := r.reads.waitedAt; since.IsZero() || now.Sub(since) < t.MaxLagTime/2 {
		if change, due := t.isr.Propose(now); due {
			go r.propose(t.ctx, t, t.Epoch, change)
		}
		at = t.isr.Deadline()
	}
	watchDisk := func(since time.Time, stalled *bool) {
		if due := since.Add(t.MaxLagTime); since.IsZero() || *stalled {
			return
		} else if !now.Before(due) {
			*stalled = true
		} else if at.IsZero() || due.Before(at) {
			at = due
		}
	}
	watchDisk(t.waitedAt, &r.stalled)
	watchDisk(r.reads.waitedAt, &r.reads.stalled)
	// A pause shows only from when the timer was due, so the timer takes short steps.
	if step := now.Add(max(t.MaxLagTime/4, time.Millisecond)); at.After(step) {
		at = step
	}
	switch {
	case at.IsZero() && !t.timerAt.IsZero():
		t.timer.Stop()
		t.timerAt = time.Time{}
	case at.IsZero() || !t.timerAt.IsZero() && !at.Before(t.timerAt): // an early timer only looks again
	case t.timer == nil:
		t.timerAt, t.timer = at, time.AfterFunc(at.Sub(now), func() {
			r.update(func(*term, time.Time) {})
			r.notify() // of a stall that another call saw first
		})
	default:
		t.timerAt = at
		t.timer.Reset(at.Sub(now))
	}
}

// propose asks until it has an answer: while the outcome is unknown, commits wait for both sets.
func (r *Replica) propose(ctx context.Context, t *term, epoch int32, change isr.Change) {
	for pending := true; pending; {
		var err error
		if r.cfg.Propose != nil {
			err = r.cfg.Propose(ctx, Proposal{epoch, change.Version, change.Members, change.Joining})
		}
		if err != nil {
			r.mu.Lock()
			pause := wake.Backoff(t.refusals, firstRetry, longestRetry)
			t.refusals++
			r.mu.Unlock()
			if wake.Sleep(ctx, pause) != nil {
				return
			}
		}
		pending = false
		r.update(func(current *term, now time.Time) {
			switch {
			case current != t:
				return
			case err == nil:
				t.refusals = 0
				t.isr.Accepted(change.Version, now)
			case errors.Is(err, log.ErrFenced):
				t.isr.Rejected(change.Version, now)
			default:
				pending = t.isr.Pending(change.Version)
			}
			r.news.Broadcast()
			r.commits.Broadcast()
		})
	}
}
