package replica

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/isr"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// DefaultMaxLagTime is for how long a follower may be behind, unless its topic says otherwise.
const DefaultMaxLagTime = 10 * time.Second

// Leadership makes a replica the leader for one epoch.
type Leadership struct {
	Epoch         int32 // from 1, and given to no other leader, nor to this one after it was reopened
	Replicas, ISR []int // brokers, this one included
	Version       int32 // of the ISR; each accepted Proposal adds 1

	MinISR        int            // 0: 1
	MaxLagTime    time.Duration  // 0: DefaultMaxLagTime
	MaxLagRecords int64          // 0: no limit
	Sync          log.SyncPolicy // the log's, if it has changed since Open

	// With Handover, Committed is the fenced former leader's high watermark, and readers need not wait for the followers.
	Handover  bool
	Committed int64
}

// A term is the state of one epoch of leading.
type term struct {
	Leadership
	isr    *isr.Machine
	ctx    context.Context
	cancel context.CancelFunc

	announced   int64 // the high watermark that is worth a reply by itself
	announcedAt time.Time
	announcer   *time.Timer // nil unless one is held back

	timer     *time.Timer
	timerAt   time.Time // zero while it is not armed
	waitedAt  time.Time // since when an append has gone unanswered; zero while there is none
	answered  int64     // how far the disk had got then
	appending int
	refusals  int // proposals refused in a row
	deleting  int // callers that wait for the followers' starts
}

func (t *term) end() {
	t.cancel()
	for _, timer := range []*time.Timer{t.timer, t.announcer} {
		if timer != nil {
			timer.Stop()
		}
	}
}

// now spares a leader with no followers the clock.
func (t *term) now() time.Time {
	if t.isr.Alone() {
		return time.Time{}
	}
	return time.Now()
}

// Lead opens an epoch with this replica as its leader. Called again with the same epoch, it updates the rest.
func (r *Replica) Lead(l Leadership) error {
	if l.Epoch < 1 || !slices.Contains(l.ISR, r.cfg.Broker) ||
		slices.ContainsFunc(l.ISR, func(b int) bool { return !slices.Contains(l.Replicas, b) }) {
		return fmt.Errorf("%s: %w: a leader needs an epoch from 1 and a place in an ISR of replicas; got epoch %d, ISR %v, replicas %v",
			r, record.ErrInvalid, l.Epoch, l.ISR, l.Replicas)
	}
	l.MaxLagTime, l.Sync = cmp.Or(l.MaxLagTime, DefaultMaxLagTime), cmp.Or(l.Sync, r.cfg.Log.Sync)
	if err := r.beginTerm(l); err != nil {
		return err
	}
	r.update(func(t *term, _ time.Time) {
		t.Leadership = l
		t.isr.Appended(r.progress(), time.Now())
		l.configure(t.isr)
		r.news.Broadcast()
		r.commits.Broadcast()
	})
	r.notify()
	return nil
}

func (l Leadership) configure(m *isr.Machine) {
	rules := isr.Rules{MinISR: l.MinISR, MaxLagTime: l.MaxLagTime, MaxLagRecords: l.MaxLagRecords, Lazy: l.Sync.Lazy()}
	m.SetMembers(l.Replicas, l.ISR, l.Version, rules, time.Now())
}

func (r *Replica) beginTerm(l Leadership) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leads(l.Epoch) == nil {
		return nil
	}
	if err := r.enter(l.Epoch); err != nil {
		return err
	}
	if err := r.awaitQuiet(context.Background()); err != nil {
		return err
	}
	r.mu.Unlock()
	err := r.log.BeginEpoch(l.Epoch)
	if l.Handover {
		r.log.Commit(l.Committed)
	}
	history := r.log.Epochs()
	r.mu.Lock()
	if err == nil {
		err = r.enter(l.Epoch) // it may have been fenced meanwhile
	}
	if err != nil {
		r.log.EndEpoch()
		return err
	}
	t := &term{Leadership: l}
	if r.stalled { // this term watches for the answer that the last one did not get
		t.waitedAt, t.answered = time.Now(), r.log.Synced()
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.isr = isr.New(r.cfg.Broker, r.progress(), r.log.Committed())
	t.isr.InheritDurable()
	l.configure(t.isr)
	if r.awaitsOwnSync(t) {
		r.writer.SyncSoon()
	}
	r.log.Commit(t.isr.HighWatermark())
	r.term, r.history, r.settled = t, history, l.Handover || t.isr.ReachedEpoch()
	return nil
}

// ISR returns the brokers that a leader counts as in sync, or nil if the replica does not lead.
func (r *Replica) ISR() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.term == nil {
		return nil
	}
	return slices.Clone(r.term.isr.Members())
}

// Epochs returns the log's epoch history as it was when the replica last began to lead. The caller must not change it.
func (r *Replica) Epochs() []log.Epoch {
	if r.cfg.Log.ReadOnly {
		return r.log.Epochs()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history
}

func (r *Replica) leads(epoch int32) error {
	if r.term != nil && r.term.Epoch == epoch {
		return nil
	}
	if r.cfg.Log.ReadOnly {
		return fmt.Errorf("%s: %w: it is open read-only", r, record.ErrInvalid)
	}
	return fmt.Errorf("%s: %w: it does not lead epoch %d", r, log.ErrFenced, epoch)
}

func (r *Replica) progress() isr.Progress {
	first, end := r.log.Offsets()
	return isr.Progress{First: first, End: end, Synced: r.log.Synced()}
}

func (r *Replica) logChanged() {
	notified := r.update(func(t *term, now time.Time) {
		t.isr.Appended(r.progress(), now)
		r.news.Broadcast()
		if !t.waitedAt.IsZero() {
			r.watchDisk(t, now)
		}
		if r.log.Health().Stopped != nil { // the journal may have failed under those who wait
			r.commits.Broadcast()
		}
	})
	if !notified {
		r.notify()
	}
}

// update feeds the leader's state machine an event, and acts on what follows from it. It reports whether it notified.
func (r *Replica) update(event func(t *term, now time.Time)) bool {
	r.mu.Lock()
	t := r.term
	if t == nil {
		r.stalled = r.stalled && (r.writing > 0 || r.writer.Busy())
		r.mu.Unlock()
		return false
	}
	now, before, stalled := t.now(), t.isr.HighWatermark(), r.stalled || r.reads.stalled
	event(t, now)
	committed := t.isr.HighWatermark()
	if committed > before {
		r.log.Commit(committed)
		r.settled = r.settled || t.isr.ReachedEpoch()
		r.commits.Broadcast()
	}
	if t.isr.Alone() {
		t.timerAt = time.Time{}
	} else {
		r.announce(t, now)
		r.watchLag(t)
	}
	changed := committed > before || stalled != (r.stalled || r.reads.stalled)
	r.mu.Unlock()
	if changed {
		r.notify()
	}
	return changed
}
