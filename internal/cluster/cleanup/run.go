package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/compaction"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/retention"
	"github.com/partlog/partlog/vfs"
)

const (
	// trimPause spaces out moves of the start that free no sealed segment. Each costs a sync, and commits may be many.
	trimPause = 100 * time.Millisecond
	// internalMapBytes is so little that internal topics need not wait for the one key map.
	internalMapBytes = 1 << 20
)

// A run is one look at a replica: it does what is due, and notes what will make more.
type run struct {
	*task
	serving   []*request // those left at the end are not done yet
	hasKeyMap bool

	settings *registry.Settings
	facts    retention.Facts
	next     trigger // for the task, once the run has ended
	again    time.Time
	repeat   bool // the log has changed, and with it what to wait for
}

func (r *run) do(ctx context.Context) {
	l, leads := r.Log(), r.Leads()
	r.trigger.Store(nil)
	r.settings, r.next, r.facts = r.Partition.Settings(), newTrigger(l), retention.FactsOf(l)
	r.boundAges(time.Now())
	trims := leads && expires(r.settings)
	if r.settings.Compact || trims && (r.settings.MaxAge > 0 || r.settings.MaxBytes > 0) {
		r.next.onSegments(r.facts, r.Partition.SegmentBytes())
	}

	// An unhealthy replica is left alone: Served wakes the task when that changes.
	health, done := l.Health(), true
	var err error
	if trims && health.Stopped == nil {
		err = r.trim(ctx)
	}
	unfit := health.Stopped
	if r.settings.Compact {
		unfit = errors.Join(unfit, health.Damage)
	}
	if r.settings.Compact && unfit == nil {
		var failed error
		done, failed = r.clean(ctx)
		err = errors.Join(err, failed)
	} else if leads {
		err = errors.Join(err, unfit)
	}
	if done && ctx.Err() == nil {
		r.finishRequests(err)
	}
	if r.settings.Compact {
		r.announceCleaned()
	}
	if r.settings.Compact || trims {
		r.trigger.Store(new(r.next))
		r.checkTrigger()
	}
}

func (r *run) againAt(t time.Time) {
	if !t.IsZero() && (r.again.IsZero() || t.Before(r.again)) {
		r.again = t
	}
}

// trim is the leader's retention. Followers take its start and its rolls from their fetches.
func (r *run) trim(ctx context.Context) error {
	policy := retention.Policy{MaxAge: r.settings.MaxAge, MaxBytes: r.settings.MaxBytes, Consumed: r.scheduler.consumed(r.Replica, r.settings.UntilConsumedBy)}
	d := policy.Decide(r.facts, time.Now())
	r.watchLimits(policy, d)
	oldest := r.facts.Segments[0]
	if d.Start == r.facts.First && !d.Roll || r.pausing(&r.trimming) {
		return nil
	}
	if rest := trimPause - time.Since(r.trimmedAt); rest > 0 && d.Start == policy.Consumed && !d.Roll &&
		len(r.serving) == 0 && (!oldest.Sealed || d.Start < oldest.Next) {
		r.againAt(time.Now().Add(rest))
		return nil
	}
	trimmers := r.scheduler.trimmers[r.Broker.ID]
	if err := trimmers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer trimmers.Release(1)
	r.trimmedAt = time.Now()
	var err error
	if d.Start > r.facts.First { // first, since on a full disk it makes the room for a roll
		err = r.moveStart(d.Start)
	}
	if d.Roll && err == nil {
		err = r.Log().Roll()
	}
	return r.conclude(ctx, &r.trimming, "retention", err)
}

func (r *run) watchLimits(policy retention.Policy, d retention.Decision) {
	r.againAt(d.Again)
	active := r.facts.Segments[len(r.facts.Segments)-1]
	if policy.Consumed > r.facts.Committed {
		r.next.onCommit(r.facts.Committed + 1)
	} else if d.Blocked && active.Next > r.facts.Committed {
		r.next.onCommit(active.Next)
	}
	for _, room := range []int64{policy.MaxBytes - r.next.bytes, policy.MaxBytes/2 - active.Bytes} {
		if policy.MaxBytes > 0 && room >= 0 {
			r.next.onGrowth(min(room, r.Partition.SegmentBytes()) + 1)
		}
	}
}

// moveStart is fenced like any write of a leader's, but does not wait for the followers.
func (r *run) moveStart(offset int64) error {
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	err := r.DeleteBefore(impatient, r.Status().Epoch, offset)
	if first, _ := r.Log().Offsets(); first >= offset {
		r.scheduler.OffsetsExpired.Add(offset - r.facts.First)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, log.ErrFenced) { // the next leader decides afresh
		return nil
	}
	return err
}

// clean compacts the replica's own log. It reports false if the requests have to wait.
func (r *run) clean(ctx context.Context) (done bool, err error) {
	s, l, internal := r.scheduler, r.Log(), r.Partition.Topic().Internal
	policy := compaction.Policy{
		TombstoneAge: r.settings.TombstoneAge, MaxAge: r.settings.MaxAge, SegmentBytes: r.Partition.SegmentBytes(),
		Replicated: true, LeastCleaned: leastCleaned(r.Partition), Codecs: s.codecs,
	}
	if r.churnsTombstones() {
		policy.TombstoneAge, policy.MaxDelay = briefTombstoneAge, r.settings.TombstoneAge
	}
	plan := policy.Plan(l)
	r.againAt(plan.Again)
	if r.awaitsHighWatermark() {
		return false, nil
	}
	everything := slices.ContainsFunc(r.serving, func(req *request) bool { return req.through > r.CleanedTo() })
	if !plan.Due && !everything || r.pausing(&r.cleaning) {
		return true, nil
	}
	if internal {
		policy.MapBytes = internalMapBytes
	} else if r.hasKeyMap = s.takeKeyMap(r.task); r.hasKeyMap {
		policy.MaxExtraBytes = s.budget.RoomToClean()
	} else {
		return false, nil
	}

	defer r.UseHeadroomToClean()()
	bytes, cleaned := l.Bytes(), l.Cleaned()
	if everything {
		err = policy.Compact(ctx, l)
	} else if plan, err = policy.Apply(ctx, l); err == nil && plan.Due && l.Bytes() == bytes && l.Cleaned() == cleaned {
		err = fmt.Errorf("%w: a pass changed nothing", log.ErrConflict)
	}
	if err == nil {
		s.Compactions.Add(1)
	}
	// The log was cut or trimmed under it. A start that moves is progress too, and may do so any number of times.
	if first, _ := l.Offsets(); errors.Is(err, log.ErrConflict) && (first > r.facts.First || r.cleaning.conflicts < 3) {
		if first <= r.facts.First {
			r.cleaning.conflicts++
		}
		r.repeat = true
		return false, nil
	}
	return true, r.conclude(ctx, &r.cleaning, "compaction", err)
}

// A backoff keeps a job that fails from being tried at every write. Nothing tells of a disk that has been mended or
// cleared from outside, so it is tried again in time.
type backoff struct {
	failures, conflicts int
	until               time.Time
}

func (r *run) pausing(b *backoff) bool {
	if !time.Now().Before(b.until) || slices.ContainsFunc(r.serving, func(req *request) bool { return req.insist }) {
		return false
	}
	r.againAt(b.until)
	return true
}

func (r *run) conclude(ctx context.Context, b *backoff, job string, err error) error {
	if r.repeat = true; err == nil {
		*b = backoff{}
	} else if ctx.Err() == nil {
		r.scheduler.Failures.Add(1)
		if b.failures == 0 && errors.Is(err, vfs.ErrDiskFull) {
			r.scheduler.logger.Warn(job+" has no room", "replica", r.String(), "error", err)
		} else if b.failures == 0 && logdir.InUse(err) {
			r.scheduler.logger.Warn(job+" is put off, since a file is in use", "replica", r.String(), "error", err)
		} else if b.failures == 0 {
			r.scheduler.logger.Error(job+" failed, and the replica is set aside", "replica", r.String(), "error", err)
		}
		b.until = time.Now().Add(wake.Backoff(b.failures, time.Second, longestSleep))
		b.failures++
	}
	return err
}
