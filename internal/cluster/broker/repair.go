package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/replica"
)

// Repair mends what Verify would find on the running brokers, and returns the offsets that no replica had intact.
func (f *Fleet) Repair(ctx context.Context) (lost []partition.Gap, err error) {
	if err := errors.Join(f.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	done, err := f.repairTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := f.Registry.Rewrite(ctx); err != nil {
		return nil, err
	}
	for _, s := range f.sortedSlots() {
		ranges, failed := s.repair(ctx)
		for s.closedUnder(failed) {
			var more []log.Range
			more, failed = s.repair(ctx)
			ranges = append(ranges, more...)
		}
		for _, r := range ranges {
			lost = append(lost, partition.Gap{Topic: s.key.Topic, Partition: s.key.Number, From: r.From, To: r.To})
		}
		if failed != nil && !s.topic.deleted.Load() { // the other partitions are still worth mending
			err = errors.Join(err, fmt.Errorf("repair %s: %w", s, failed))
		}
		if ctx.Err() != nil || f.Err() != nil {
			break
		}
	}
	return lost, err
}

// repairTurn keeps two repairs from writing one file.
func (f *Fleet) repairTurn(ctx context.Context) (done func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.await(ctx, func() bool { return !f.repairing }); err != nil {
		return nil, err
	}
	f.repairing = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.repairing = false
		f.broadcast()
	}, nil
}

func (s *Slot) repair(ctx context.Context) ([]log.Range, error) {
	f := s.topic.fleet
	// Finding damage is enough to move the lead to a healthy replica, if there is one in sync.
	found, err := s.verify(ctx)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	if found, err = s.reopenVanished(ctx, found); err != nil {
		return nil, err
	}
	if err := f.Settle(ctx, s.key.Topic); err != nil {
		return nil, err
	}
	if err := errors.Join(f.Registry.Flush(ctx), f.Settle(ctx, s.key.Topic)); err != nil {
		return nil, err
	}
	lost, err := s.abandonWipedCommits(ctx)
	if err != nil {
		return lost, err
	}
	gone, err := s.mend(ctx, found)
	if lost = append(lost, gone...); err != nil {
		return lost, err
	}
	if err := s.awaitRebuilds(ctx, found); err != nil {
		return lost, err
	}
	if found, err = s.verify(ctx); err == nil && len(found) > 0 {
		err = fmt.Errorf("broker %d is stopped, or its replica cannot be told from the right one: %w", found[0].Broker, found[0].Err)
	}
	return lost, err
}

// reopenVanished restarts the brokers whose files were removed under them. They then find them missing, as at any open.
func (s *Slot) reopenVanished(ctx context.Context, found []Damage) ([]Damage, error) {
	var restarted []int
	for _, d := range found {
		if errors.Is(d.Err, errVanished) && !slices.Contains(restarted, d.Broker) {
			if err := s.topic.fleet.restart(ctx, d.Broker); err != nil {
				return nil, err
			}
			restarted = append(restarted, d.Broker)
		}
	}
	if restarted == nil {
		return found, nil
	}
	more, err := s.verify(ctx)
	return append(found, more...), err
}

// abandonWipedCommits does for the groups' commits what ElectUnclean, which cannot name their topic, does for others.
// It goes on from the longest replica once all that could lead are wiped. Nothing tells how much is lost, so the range is empty.
func (s *Slot) abandonWipedCommits(ctx context.Context) (lost []log.Range, err error) {
	f, p := s.topic.fleet, s.state.Load()
	if s.key.Topic != registry.OffsetsTopic || p.Leader != election.NoLeader {
		return nil, nil
	}
	copies, _, err := s.copies()
	if err != nil {
		return nil, err
	}
	heir, end := p.Replicas[0], int64(0)
	for _, c := range copies {
		if _, next := c.Offsets(); next > end {
			heir, end = c.broker, next
		}
	}
	if err := closeCopies(copies); err != nil {
		return nil, err
	}
	var forced bool
	err = f.Registry.Submit(ctx, func(e *registry.Edit) error {
		t := e.Topics[s.key.Topic]
		p, world := t.Partitions[s.key.Number], e.World(t, s.key.Number)
		mayLead := func(broker int) bool {
			m := world.Member(broker)
			return m.Presence != election.Live || m.Condition != election.Wiped
		}
		if p.Leader != election.NoLeader || slices.ContainsFunc(slices.Concat(p.ISR, p.Eligible), mayLead) {
			return nil
		}
		next, err := election.Force(*p, world, heir)
		if forced = err == nil; forced {
			e.SetPartition(s.key.Topic, s.key.Number, next)
		}
		return err
	})
	if err != nil || !forced {
		return nil, err
	}
	return []log.Range{{From: end, To: end}}, f.Settle(ctx, s.key.Topic)
}

// mend repairs the leader from the other replicas, and everybody's side files. Damaged followers are rebuilt from it.
func (s *Slot) mend(ctx context.Context, found []Damage) (lost []log.Range, err error) {
	f, p := s.topic.fleet, s.state.Load()
	if p.Leader == election.NoLeader {
		f.mu.Lock()
		defer f.mu.Unlock()
		if s.key.Topic == registry.OffsetsTopic {
			return nil, errors.Join(s.offline(), errors.New("it has no leader: start its brokers, and repair again"))
		}
		return nil, errors.Join(s.offline(), errors.New("it has no leader: ElectUnclean chooses a replica to go on from"))
	}
	copies, _, err := s.copies()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeCopies(copies)) }()
	for _, c := range copies {
		faulty := slices.ContainsFunc(found, func(d Damage) bool { return d.Broker == c.broker })
		if !faulty || c.hosted == nil || c.broker != p.Leader && c.Health().Damage != nil {
			continue
		}
		var spares []*log.Log
		for _, other := range copies {
			if other.broker != c.broker {
				spares = append(spares, other.Log)
			}
		}
		ranges, err := c.Repair(ctx, spares...)
		lost = append(lost, ranges...)
		if err == nil {
			err = writeMarker(f.FS, s.dirOn(c.broker), marker{s.key.TopicID, int32(s.key.Number), p.Since[c.broker]})
		}
		if err != nil {
			return lost, err
		}
	}
	return lost, nil
}

// rebuildPatience is how long Repair waits for a replica that copies nothing, as on a full or stalled disk.
const rebuildPatience = time.Minute

// awaitRebuilds waits until each damaged replica that runs is healthy and in sync again.
func (s *Slot) awaitRebuilds(ctx context.Context, found []Damage) error {
	f := s.topic.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	for ends := map[int]int64{}; ; {
		patience, cancel := context.WithTimeout(ctx, rebuildPatience)
		err := f.await(patience, func() bool {
			return s.topic.deleted.Load() || s.state.Load().Offline || s.serving.Load() != nil && f.quiet(s.key.Topic) && s.unwell(found) == nil
		})
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		behind, progress := s.unwell(found), false
		for _, h := range s.replicas() {
			id := h.site.broker.id
			if _, end := h.Log().Offsets(); slices.Contains(behind, id) && end > ends[id] {
				ends[id], progress = end, true
			}
		}
		if !progress {
			return fmt.Errorf("%w: the rebuild on brokers %v has copied nothing for %v: it goes on once their disks have room and answer",
				replica.ErrNotEnoughReplicas, behind, rebuildPatience)
		}
	}
}

// unwell returns the running brokers whose damaged replicas are not back yet. The caller holds the fleet's lock.
func (s *Slot) unwell(found []Damage) (brokers []int) {
	p := s.state.Load()
	for _, d := range found {
		site := s.siteOn(d.Broker)
		well := p.Judged[d.Broker].Condition == election.Healthy && slices.Contains(p.ISR, d.Broker)
		if site != nil && site.trouble == nil && !well && !slices.Contains(brokers, d.Broker) {
			brokers = append(brokers, d.Broker)
		}
	}
	return brokers
}
