package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

const (
	defaultSegmentBytes   = 256 << 20
	compactedSegmentBytes = 64 << 20 // the cleaner cannot touch the active segment, and copies a whole one at a time
	leastSegmentBytes     = 4 << 10
	segmentsPerLimit      = 8 // retention drops whole segments, so a size limit should hold several
)

// hosted is an open replica at its site.
type hosted struct {
	*replica.Replica
	site     *site
	slot     *Slot
	reported atomic.Uint32 // the election.Condition that the controller was last told
	healed   atomic.Bool   // a rebuild has emptied it, even if it has been damaged again since
	since    int32         // the version of the partition that assigned it
	chores   chores

	// These belong to the site's worker.
	config      log.Config
	incarnation int64
	unclean     bool
	rebuilding  bool

	stall   sync.Mutex
	stalled bool // it has cost the broker its registration
}

var errWiped = fmt.Errorf("%w: the replica's files are gone", record.ErrCorrupt)

// open opens the site's replica, or tells the controller why it cannot.
func (s *site) open(p *election.Partition, mayCreate bool) (*hosted, error) {
	b, f := s.broker, s.broker.fleet
	h := &hosted{site: s, slot: s.slot, since: p.Since[b.id], config: s.slot.logConfig(), incarnation: f.incarnations.Add(1)}
	if p.Forced && p.Leader == b.id && s.missing.Incarnation != 0 { // it was elected as it is, with nothing
		h.incarnation = s.missing.Incarnation
	}
	dir := filepath.Join(b.dir, s.slot.String())
	err := s.onDisk(func() error { return h.claim(dir, p, mayCreate) })
	if err == nil {
		s.missing = election.Opening{}
		s.setTrouble(nil)
		f.mu.Lock()
		s.hosted.Store(h)
		s.slot.remember(h)
		f.budget.noteChange()
		if b.ctx.Err() != nil || s.want != s.slot { // it missed the fence
			h.Fence(lastEpoch)
		}
		f.mu.Unlock()
		return h, nil
	}
	if h.Replica != nil {
		_ = h.Close() // it would only repeat the cause
	}
	s.missing = election.Opening{Incarnation: cmp.Or(s.missing.Incarnation, h.incarnation), Condition: election.Unopened}
	s.setTrouble(fmt.Errorf("%s: %w", dir, err))
	if errors.Is(err, errWiped) {
		f.Logger.Error("replica is wiped", "broker", b.id, "folder", dir)
		s.missing.Condition, err = election.Wiped, nil
	}
	b.session.Report(s.slot.key, election.Report{Opening: s.missing, Since: h.since, AsOf: p.Epoch})
	return nil, err
}

// claim lets a replica that holds records use the headroom, and makes a new one only within the budget.
func (h *hosted) claim(dir string, p *election.Partition, mayCreate bool) error {
	b, f := h.site.broker, h.site.broker.fleet
	if !mayCreate || p.Forced && p.Leader == b.id {
		defer f.Headroom.Recovering(dir)()
	}
	if f.budget != nil && mayCreate && (p.Epoch == 0 || h.since > 0) && h.slot.key.Topic != registry.OffsetsTopic {
		first, err := firstSegment(f.FS, dir)
		if err == nil && first == "" {
			err = f.budget.admitReplica()
		}
		if err != nil {
			return err
		}
	}
	return b.claim(dir, h.slot, p, mayCreate, func() error { return h.open(dir) })
}

func (h *hosted) open(dir string) (err error) {
	b, key := h.site.broker, h.slot.key
	h.Replica, err = replica.Open(dir, replica.Config{
		Topic: key.Topic, TopicID: key.TopicID, Partition: key.Number, Broker: b.id,
		Log: h.config, Replicator: b.fleet.Replicator, Propose: h.propose, Notify: h.changed,
	})
	if err == nil {
		h.unclean = h.Log().Health().Unclean
	}
	return err
}

func (s *Slot) segmentBytes() int64 {
	settings, budget := s.settings(), s.topic.fleet.budget
	size := int64(defaultSegmentBytes)
	if settings.Compact {
		size = compactedSegmentBytes
	}
	if settings.MaxBytes > 0 {
		size = min(size, max(settings.MaxBytes/segmentsPerLimit, leastSegmentBytes))
	}
	size = cmp.Or(settings.SegmentBytes, size)
	if settings.MaxBytes > 0 { // a fast writer outruns retention's own roll, and a larger segment would go whole
		size = min(size, max(settings.MaxBytes/2, leastSegmentBytes))
	}
	switch {
	case budget == nil:
		return size
	case s.key.Topic == registry.OffsetsTopic:
		return min(size, budget.commitBytes()/2)
	}
	return min(size, budget.segmentLimit.Load())
}

func (s *Slot) logConfig() log.Config {
	f, settings := s.topic.fleet, s.settings()
	return log.Config{
		SegmentBytes: s.segmentBytes(), NoPreallocate: f.budget != nil, Sync: settings.Sync,
		Compression: settings.Compression, MaxBatchBytes: settings.MaxBatchBytes,
		FS: f.FS, Logger: f.Logger, Codecs: &f.Codecs, Replicated: true, SkipLock: true,
	}
}

func (h *hosted) configure() error {
	config := h.slot.logConfig()
	if config == h.config {
		return nil
	}
	err := h.Log().Configure(config)
	if err == nil {
		h.config = config
	}
	return err
}

func (h *hosted) condition() election.Condition {
	switch health := h.Log().Health(); {
	case health.Damage != nil:
		return election.Damaged
	case health.Stopped != nil:
		return election.Stopped
	}
	return election.Healthy
}

// changed runs after every append and fetch, so it is cheap while all is well.
func (h *hosted) changed() {
	if h.slot.serving.Load() == h {
		h.slot.Wake()
	}
	h.checkAlarm()
	if now := h.condition(); uint32(now) != h.reported.Load() {
		if now == election.Healthy {
			h.healed.Store(true)
		}
		h.site.lockAndPoke()
	}
	if len(h.slot.state.Load().Replicas) > 1 {
		h.noteStall()
	}
}

// noteStall costs the broker its registration for as long as its disk leaves an append unanswered.
func (h *hosted) noteStall() {
	h.stall.Lock()
	was := h.stalled
	now := h.Status().Stalled
	h.stalled = now
	h.stall.Unlock()
	if now && !was {
		h.site.broker.suspend("its disk does not answer")
	} else if was && !now {
		h.site.broker.session.Resume()
	}
}

// propose is asked only once a follower has lagged or caught up, so a leader that is frozen then is overdue already.
func (h *hosted) propose(ctx context.Context, p replica.Proposal) error {
	if err := h.site.broker.pass(ctx, 0); err != nil {
		return err
	}
	return h.site.broker.session.Propose(ctx, h.slot.key, p)
}

func (h *hosted) close() error {
	h.closing()
	err := h.Close()
	h.noteStall()
	return err
}
