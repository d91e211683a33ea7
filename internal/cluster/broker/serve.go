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

// serve opens the site's replica, reports how it is, and gives it the role that the controller has chosen.
func (s *site) serve() error {
	b, p := s.broker, s.slot.state.Load()
	// The others may still count on what this replica held. Until they do not, it must not start afresh.
	relied := slices.Contains(p.ISR, b.id) || slices.Contains(p.Eligible, b.id)
	h := s.hosted.Load()
	if h != nil && h.since != p.Since[b.id] { // it was moved away and back before this worker looked
		s.closeReplica()
		h = nil
	}
	if h != nil && h.condition() == election.Stopped && !slices.Contains(p.ISR, b.id) {
		s.closeReplica()
		return errors.Join(h.Log().Health().Stopped, errors.New("the log stopped, and must be opened again"))
	}
	if h == nil {
		var err error
		if h, err = s.open(p, !relied || p.Epoch == 0 || p.Forced && p.Leader == b.id); h == nil {
			return err
		}
		p = s.slot.state.Load() // one from before it was open would not have been fenced
	}
	defer h.served()
	if err := s.watched(h.configure); err != nil && h.condition() == election.Healthy {
		return err
	}

	inSync := slices.Contains(p.ISR, b.id)
	h.unclean = h.unclean && (!inSync || p.Leader == election.NoLeader || p.Judged[b.id].Incarnation != h.incarnation)
	report := h.report(p)
	b.session.Report(s.slot.key, report)
	switch {
	case p.Judged[b.id] != report.Opening || p.Leader == election.NoLeader:
		return nil
	case p.Leader == b.id:
		return s.lead(h, p)
	case report.Condition == election.Damaged && !inSync && !h.rebuilding:
		// It is about to be emptied, so nothing that it has told a leader may count any more.
		h.incarnation, h.rebuilding = b.fleet.incarnations.Add(1), true
		b.session.Report(s.slot.key, h.report(p))
		return nil
	case report.Condition == election.Healthy || h.rebuilding:
		return ignoreFenced(h.follow(p, inSync))
	}
	return nil
}

func (h *hosted) report(p *election.Partition) election.Report {
	condition := h.condition()
	if was := election.Condition(h.reported.Swap(uint32(condition))); was != condition && condition != election.Healthy {
		health := h.Log().Health()
		h.site.broker.fleet.Logger.Error("replica is unhealthy", "replica", h.String(), "error", errors.Join(health.Damage, health.Stopped))
	}
	h.rebuilding = !h.healed.Swap(false) && h.rebuilding && condition == election.Damaged
	r := election.Report{Opening: election.Opening{Incarnation: h.incarnation, Condition: condition}, Since: h.since, Unclean: h.unclean}
	if p.Leader == election.NoLeader {
		_, r.End = h.Log().Offsets()
		r.AsOf, r.LastEpoch = p.Epoch, lineage.EpochAt(h.Log().Epochs(), r.End-1)
		f := h.site.broker.fleet
		f.mu.Lock()
		r.Short = h.slot.handover && r.End < h.slot.committed
		f.mu.Unlock()
	}
	return r
}

func (s *site) lead(h *hosted, p *election.Partition) error {
	f, slot, settings := s.broker.fleet, s.slot, s.slot.settings()
	role := replica.Leadership{
		Epoch: p.Epoch, Replicas: p.Replicas, ISR: p.ISR, Version: p.Version,
		MinISR: settings.MinISR, MaxLagTime: settings.MaxLagTime, MaxLagRecords: settings.MaxLagRecords, Sync: settings.Sync,
	}
	f.mu.Lock()
	role.Handover, role.Committed = slot.handover, slot.committed
	if !role.Handover {
		role.Committed, role.Handover = slot.heldByAll(h, p)
	}
	f.mu.Unlock()
	err := s.watched(func() error {
		if err := h.takeStart(p); err != nil {
			return err
		}
		return h.Lead(role)
	})
	s.setTrouble(ignoreFenced(err))

	f.mu.Lock()
	if err == nil && h.Status().Leading {
		slot.serving.Store(h)
	}
	f.mu.Unlock()
	slot.Wake()
	return ignoreFenced(err)
}

// heldByAll works out the high watermark after a restart, without waiting for followers that may be unable to write.
// Every member and eligible replica has all that was committed, and what enough replicas all have may be committed.
func (s *Slot) heldByAll(leader *hosted, p *election.Partition) (offset int64, known bool) {
	pool, history := slices.Concat(p.ISR, p.Eligible), leader.Log().Epochs()
	offset = math.MaxInt64
	for _, b := range pool {
		var h *hosted
		if site := s.siteOn(b); site != nil {
			h = site.hosted.Load()
		}
		if h == nil || h.slot != s || h.condition() != election.Healthy {
			return 0, false
		}
		first, _ := h.Log().Offsets()
		offset = min(offset, max(first, lineage.Shared(h.Log().Epochs(), h.Log().Synced(), history)))
	}
	return offset, len(pool) >= s.settings().MinISR
}

func (h *hosted) follow(p *election.Partition, inSync bool) error {
	role := replica.Following{
		Epoch: p.Epoch, Leader: p.Leader, Source: &link{follower: h.site.broker, slot: h.slot},
		Incarnation: h.incarnation, LossEpoch: p.LossEpoch, Rebuild: h.rebuilding, Compacted: h.slot.settings().Compact,
	}
	if !inSync {
		role.Patience = max(h.slot.settings().MaxLagTime, replica.DefaultMaxLagTime)
	}
	h.site.setTrouble(nil)
	return h.Follow(role)
}

// ignoreFenced is for a role that came too late: the newer one has poked the site already.
func ignoreFenced(err error) error {
	if errors.Is(err, log.ErrFenced) {
		return nil
	}
	return err
}
