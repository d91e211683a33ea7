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

// watchLag proposes the ISR change that is due, and keeps a timer armed only while a follower or the disk is behind.
func (r *Replica) watchLag(t *term) {
	now := time.Now()
	if change, due := t.isr.Propose(now); due {
		go r.propose(t.ctx, t, t.Epoch, change)
	}
	at := t.isr.Deadline()
	if !t.waitedAt.IsZero() && !r.stalled {
		if due := t.waitedAt.Add(t.MaxLagTime); !now.Before(due) {
			r.stalled = true
		} else if at.IsZero() || due.Before(at) {
			at = due
		}
	}
	switch {
	case at.IsZero() && !t.timerAt.IsZero():
		t.timer.Stop()
		t.timerAt = time.Time{}
	case at.IsZero() || !t.timerAt.IsZero() && !at.Before(t.timerAt): // an early timer only looks again
	case t.timer == nil:
		t.timerAt, t.timer = at, time.AfterFunc(at.Sub(now), func() {
			r.update(func(t *term, _ time.Time) { t.timerAt = time.Time{} })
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
