package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/compaction"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/retention"
	"github.com/partlog/partlog/vfs"
)

const (
	// trimWorkers bounds the replicas that one broker rolls or deletes from at a time.
	trimWorkers = 4
	// trimPause spaces out moves of the start that free no sealed segment. Each costs a sync, and commits may be many.
	trimPause = 100 * time.Millisecond
	// offsetsMapBytes is so little that the groups' commits need not wait for the one key map.
	offsetsMapBytes = 1 << 20
)

// A round is one look at a replica: it does what is due, and notes what will make more.
type round struct {
	*hosted
	orders    []*order // those left at the end are not done yet
	hasKeyMap bool

	settings *registry.Settings
	facts    retention.Facts
	alarm    alarm
	again    time.Time
	repeat   bool // the log has changed, and with it what to wait for
}

func expires(s *registry.Settings) bool {
	return s.MaxAge > 0 || s.MaxBytes > 0 || len(s.UntilConsumedBy) > 0
}

func (r *round) run(ctx context.Context) {
	l, leads := r.Log(), r.slot.serving.Load() == r.hosted
	r.chores.alarm.Store(nil)
	r.settings, r.alarm, r.facts = r.slot.settings(), newAlarm(l), retention.FactsOf(l)
	trims := leads && expires(r.settings)
	if r.settings.Compact || trims && (r.settings.MaxAge > 0 || r.settings.MaxBytes > 0) {
		r.alarm.onSegments(r.facts, r.slot.segmentBytes())
	}

	// An unhealthy replica is set aside: its site comes back to it when that changes.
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
		r.finishOrders(err)
	}
	if r.settings.Compact {
		r.announceCleaned()
	}
	if r.settings.Compact || trims {
		r.chores.alarm.Store(new(r.alarm))
		r.checkAlarm()
	}
}

func (r *round) wakeAt(t time.Time) {
	if !t.IsZero() && (r.again.IsZero() || t.Before(r.again)) {
		r.again = t
	}
}

// trim is the leader's retention. Followers take its start and its rolls from their fetches.
func (r *round) trim(ctx context.Context) error {
	policy := retention.Policy{MaxAge: r.settings.MaxAge, MaxBytes: r.settings.MaxBytes, Consumed: r.consumed(r.settings.UntilConsumedBy)}
	d := policy.Decide(r.facts, time.Now())
	r.watchLimits(policy, d)
	oldest := r.facts.Segments[0]
	if d.Start == r.facts.First && !d.Roll || r.pausing(&r.chores.trimming) {
		return nil
	}
	if rest := trimPause - time.Since(r.chores.trimmedAt); rest > 0 && d.Start == policy.Consumed && !d.Roll &&
		len(r.orders) == 0 && (!oldest.Sealed || d.Start < oldest.Next) {
		r.wakeAt(time.Now().Add(rest))
		return nil
	}
	b := r.site.broker
	if err := b.trimmers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.trimmers.Release(1)
	r.chores.trimmedAt = time.Now()
	var err error
	if d.Start > r.facts.First { // first, since on a full disk it makes the room for a roll
		err = r.moveStart(d.Start)
	}
	if d.Roll && err == nil {
		err = r.Log().Roll()
	}
	return r.conclude(ctx, &r.chores.trimming, "retention", err)
}

func (r *round) watchLimits(policy retention.Policy, d retention.Decision) {
	r.wakeAt(d.Again)
	active := r.facts.Segments[len(r.facts.Segments)-1]
	if policy.Consumed > r.facts.Committed {
		r.alarm.onCommit(r.facts.Committed + 1)
	} else if d.Blocked && active.Next > r.facts.Committed {
		r.alarm.onCommit(active.Next)
	}
	for _, room := range []int64{policy.MaxBytes - r.alarm.bytes, policy.MaxBytes/2 - active.Bytes} {
		if policy.MaxBytes > 0 && room >= 0 {
			r.alarm.onGrowth(min(room, r.slot.segmentBytes()) + 1)
		}
	}
}

// moveStart is fenced like any write of a leader's, but does not wait for the followers.
func (r *round) moveStart(offset int64) error {
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	err := r.DeleteBefore(impatient, r.Status().Epoch, offset)
	if first, _ := r.Log().Offsets(); first >= offset {
		r.site.broker.fleet.Counters.OffsetsExpired.Add(offset - r.facts.First)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return ignoreFenced(err)
}

// clean compacts the replica's own log. It reports false if the orders have to wait.
func (r *round) clean(ctx context.Context) (done bool, err error) {
	f, l, internal := r.site.broker.fleet, r.Log(), r.slot.key.Topic == registry.OffsetsTopic
	policy := compaction.Policy{
		TombstoneAge: r.settings.TombstoneAge, MaxAge: r.settings.MaxAge, SegmentBytes: r.slot.segmentBytes(),
		Replicated: true, LeastCleaned: r.slot.leastCleaned(), Codecs: &f.Codecs,
	}
	plan := policy.Plan(l)
	r.wakeAt(plan.Again)
	if r.awaitsCommit() {
		return false, nil
	}
	everything := slices.ContainsFunc(r.orders, func(o *order) bool { return o.through > r.cleanedTo() })
	if !plan.Due && !everything || r.pausing(&r.chores.cleaning) {
		return true, nil
	}
	if internal {
		policy.MapBytes = offsetsMapBytes
	} else if r.hasKeyMap = f.upkeep.takeKeyMap(r.hosted); r.hasKeyMap {
		policy.MaxExtraBytes = f.budget.roomToClean()
	} else {
		return false, nil
	}

	bytes, cleaned := l.Bytes(), l.Cleaned()
	if everything {
		err = policy.Compact(ctx, l)
	} else if plan, err = policy.Apply(ctx, l); err == nil && plan.Due && l.Bytes() == bytes && l.Cleaned() == cleaned {
		err = fmt.Errorf("%w: a pass changed nothing", log.ErrConflict)
	}
	if err == nil {
		f.Counters.Compactions.Add(1)
	}
	// The log was cut or trimmed under it. A start that moves is progress too, and may do so any number of times.
	if first, _ := l.Offsets(); errors.Is(err, log.ErrConflict) && (first > r.facts.First || r.chores.cleaning.conflicts < 3) {
		if first <= r.facts.First {
			r.chores.cleaning.conflicts++
		}
		r.repeat = true
		return false, nil
	}
	return true, r.conclude(ctx, &r.chores.cleaning, "compaction", err)
}

// A setback keeps a job that fails from being tried at every write. Nothing tells of a disk that has been mended or
// cleared from outside, so it is tried again in time.
type setback struct {
	failures, conflicts int
	until               time.Time
}

func (r *round) pausing(s *setback) bool {
	if !time.Now().Before(s.until) || slices.ContainsFunc(r.orders, func(o *order) bool { return o.insist }) {
		return false
	}
	r.wakeAt(s.until)
	return true
}

func (r *round) conclude(ctx context.Context, s *setback, job string, err error) error {
	if r.repeat = true; err == nil {
		*s = setback{}
	} else if ctx.Err() == nil {
		f := r.site.broker.fleet
		f.Counters.CleanupFailures.Add(1)
		if s.failures == 0 && errors.Is(err, vfs.ErrDiskFull) {
			f.Logger.Warn(job+" has no room", "replica", r.String(), "error", err)
		} else if s.failures == 0 {
			f.Logger.Error(job+" failed, and the replica is set aside", "replica", r.String(), "error", err)
		}
		s.until = time.Now().Add(wake.Backoff(s.failures, time.Second, longestSleep))
		s.failures++
	}
	return err
}
