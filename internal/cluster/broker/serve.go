package broker

import (
	"errors"
	"math"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

// serve opens the folder's replica, reports its condition, and gives it the role that the controller has chosen.
func (f *folder) serve() error {
	b, p := f.broker, f.partition
	state, r := p.State(), f.replica.Load()
	if r != nil && r.since != state.Since[b.ID] { // it was moved away and back before this worker looked
		f.closeReplica()
		r = nil
	}
	awaited := slices.Contains(state.ISR, b.ID) || state.Leader == election.NoLeader && state.ReliesOn(b.ID) // by the controller
	if r != nil && f.closeIfStopped(r, state, awaited) {
		r = nil
	}
	if r == nil && !awaited {
		if failure := b.DiskFailure(); failure != nil {
			f.setFailure(failure)
			return nil
		} else if f.waitsUntil(f.reopening.due) {
			return nil
		}
	}
	if r == nil {
		// While the others count on what this replica held, it must not start again empty.
		mayCreate := !state.ReliesOn(b.ID) || state.Epoch == 0 || state.Forced && state.Leader == b.ID
		var err error
		if r, err = f.open(state, mayCreate); r == nil {
			return err
		}
		state = p.State() // an epoch that ended before the replica was open has not fenced it
		if r.condition() == election.Stopped {
			f.schedule()
		}
	}
	defer b.set.OnServe(r)
	if err := f.withTimeout(r.configure); err != nil && r.condition() == election.Healthy {
		return err
	}
	inSync := slices.Contains(state.ISR, b.ID)
	r.unclean = r.unclean && (!inSync || state.Leader == election.NoLeader || state.Judged[b.ID].Incarnation != r.incarnation)
	report := r.report(state)
	b.session.Report(p.Key, report)
	switch {
	case state.Judged[b.ID] != report.Opening || state.Leader == election.NoLeader: // the controller decides first
		return nil
	case state.Leader == b.ID:
		return r.lead(state)
	case report.Condition == election.Damaged && !inSync && !r.rebuilding:
		// It is about to be emptied, so nothing that it has told a leader may count any more.
		r.incarnation, r.rebuilding = b.set.incarnations.Add(1), true
		b.session.Report(p.Key, r.report(state))
		return nil
	case report.Condition == election.Healthy || r.rebuilding:
		if follows, err := r.dropIfOutdated(state); !follows {
			return err
		}
		return ignoreFenced(r.follow(state, inSync))
	}
	return nil
}

func (r *Replica) report(state *election.Partition) election.Report {
	condition := r.condition()
	if was := election.Condition(r.reported.Swap(uint32(condition))); was != condition && condition != election.Healthy {
		r.Broker.set.Logger.Error("replica is unhealthy", "replica", r.String(), "error", errors.Join(r.Log().Health().Damage, r.stopped()))
	}
	r.rebuilding = !r.healed.Swap(false) && r.rebuilding && condition == election.Damaged
	report := election.Report{Opening: election.Opening{Incarnation: r.incarnation, Condition: condition}, Since: r.since, Unclean: r.unclean}
	if state.Leader == election.NoLeader {
		highWatermark, known := r.Partition.lastHighWatermark() // its lock orders this after the fence
		_, report.End = r.Log().Offsets()
		report.AsOf, report.LastEpoch = state.Epoch, lineage.EpochAt(r.Log().Epochs(), report.End-1)
		report.Committed = max(r.Log().Committed(), r.Log().Cleaned())
		report.Short = known && report.End < highWatermark
	}
	return report
}

func (p *Partition) lastHighWatermark() (offset int64, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.highWatermark, p.handover
}

func (r *Replica) lead(state *election.Partition) error {
	p, settings := r.Partition, r.Partition.Settings()
	role := replica.Leadership{
		Epoch: state.Epoch, Replicas: state.Replicas, ISR: state.ISR, Version: state.Version,
		MinISR: settings.MinISR, MaxLagTime: settings.MaxLagTime, MaxLagRecords: settings.MaxLagRecords, Sync: settings.Sync,
	}
	if role.Committed, role.Handover = p.lastHighWatermark(); !role.Handover {
		role.Committed, role.Handover = r.heldByAll(state)
	}
	err := r.folder.withTimeout(func() error {
		if err := r.applyStart(state); err != nil {
			return err
		}
		return r.Lead(role)
	})
	r.folder.setFailure(ignoreFenced(err))
	p.mu.Lock()
	if err == nil && r.Status().Leading {
		p.leader.Store(r)
	}
	p.mu.Unlock()
	p.wake()
	return ignoreFenced(err)
}

// heldByAll works out the high watermark after a restart, without waiting for followers that may be unable to write.
// Every member and eligible replica has all that was committed, and what enough replicas all have may be committed.
func (r *Replica) heldByAll(state *election.Partition) (offset int64, known bool) {
	brokers, history := slices.Concat(state.ISR, state.Eligible), r.Log().Epochs()
	offset = math.MaxInt64
	for _, id := range brokers {
		other := r.Partition.Replica(id)
		if other == nil || other.condition() != election.Healthy {
			return 0, false
		}
		first, _ := other.Log().Offsets()
		offset = min(offset, max(first, lineage.Shared(other.Log().Epochs(), other.Log().Synced(), history)))
	}
	return offset, len(brokers) >= r.Partition.Settings().MinISR
}

// applyStart has a new leader drop what was deleted while it was out of the ISR.
func (r *Replica) applyStart(state *election.Partition) error {
	first, end := r.Log().Offsets()
	start := min(state.Start, end)
	if start <= first || r.condition() != election.Healthy {
		return nil
	}
	r.Log().Commit(start)
	return r.Log().DeleteBefore(start)
}

func (r *Replica) follow(state *election.Partition, inSync bool) error {
	settings := r.Partition.Settings()
	role := replica.Following{
		Epoch: state.Epoch, Leader: state.Leader, Source: &fetcher{follower: r.Broker, partition: r.Partition},
		Incarnation: r.incarnation, LossEpoch: state.LossEpoch, Rebuild: r.rebuilding, Compacted: settings.Compact || r.Partition.Topic().WasCompacted,
	}
	if !inSync {
		role.Patience = max(settings.MaxLagTime, replica.DefaultMaxLagTime)
	}
	r.folder.setFailure(nil)
	r.followed = true
	return r.Follow(role)
}

// ignoreFenced is for a role that came too late: the worker has been told of the newer one already.
func ignoreFenced(err error) error {
	if errors.Is(err, log.ErrFenced) {
		return nil
	}
	return err
}
