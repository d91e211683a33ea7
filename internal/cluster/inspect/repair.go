package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/replica"
)

// rebuildPatience is how long Repair waits for a replica that copies nothing, as on a full or stalled disk.
const rebuildPatience = time.Minute

// Repair mends what Verify would find on the running brokers, and returns the offsets that no replica had intact.
func (in *Inspector) Repair(ctx context.Context) (lost []partition.Gap, err error) {
	if err := errors.Join(in.engine.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	if err := in.repairing.LockContext(ctx); err != nil {
		return nil, err
	}
	defer in.repairing.Unlock()
	if err := in.registry.Rewrite(ctx); err != nil {
		return nil, err
	}
	for _, p := range in.brokers.Partitions("") {
		failed := in.retry(p, 1, func() error {
			ranges, err := in.repair(ctx, p)
			for _, r := range ranges {
				lost = append(lost, partition.Gap{Topic: p.Key.Topic, Partition: p.Key.Partition, From: r.From, To: r.To})
			}
			return err
		})
		if failed != nil && !p.Deleted() { // the other partitions are still worth mending
			err = errors.Join(err, fmt.Errorf("repair %s: %w", p, failed))
		}
		if ctx.Err() != nil || in.engine.Err() != nil {
			break
		}
	}
	return lost, err
}

func (in *Inspector) repair(ctx context.Context, p *broker.Partition) ([]log.Range, error) {
	// Finding damage is enough to move the lead to a healthy replica, if there is one in sync.
	found, err := in.verify(ctx, p)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	bad := slices.DeleteFunc(slices.Clone(found), func(d Damage) bool { return !onBadDisk(d) })
	found = slices.DeleteFunc(found, onBadDisk) // the last check reports them
	if found, err = in.reopenVanished(ctx, p, found); err != nil {
		return nil, err
	}
	if err := in.brokers.Settle(ctx, p.Key.Topic); err != nil {
		return nil, err
	}
	if err := errors.Join(in.registry.Flush(ctx), in.brokers.Settle(ctx, p.Key.Topic)); err != nil {
		return nil, err
	}
	lost, err := in.electWipedInternal(ctx, p)
	if err != nil {
		return lost, err
	}
	gone, err := in.reunite(ctx, p)
	if lost = append(lost, gone...); err != nil {
		return lost, err
	}
	gone, err = in.mendAround(ctx, p, found, bad)
	if lost = append(lost, gone...); err != nil {
		return lost, err
	}
	if err := in.awaitRebuilds(ctx, p, found); err != nil {
		return lost, err
	}
	if found, err = in.verify(ctx, p); err == nil && len(found) > 0 && onBadDisk(found[0]) {
		err = found[0].Err
	} else if err == nil && len(found) > 0 {
		err = fmt.Errorf("broker %d is stopped, or its replica cannot be told from the right one: %w", found[0].Broker, found[0].Err)
	}
	return lost, err
}

// reopenVanished restarts the brokers whose files were removed under them. They then find them missing, as at any open.
func (in *Inspector) reopenVanished(ctx context.Context, p *broker.Partition, found []Damage) ([]Damage, error) {
	var restarted []int
	for _, d := range found {
		if errors.Is(d.Err, errVanished) && !slices.Contains(restarted, d.Broker) {
			if err := in.brokers.Restart(ctx, d.Broker); err != nil {
				return nil, err
			}
			restarted = append(restarted, d.Broker)
		}
	}
	if restarted == nil {
		return found, nil
	}
	more, err := in.verify(ctx, p)
	return append(found, more...), err
}

// electWipedInternal is ElectUnclean for an internal topic, which users cannot name. Once all replicas that could lead
// are wiped, it goes on from the longest of the rest. Nothing tells how much is lost, so the range is empty.
func (in *Inspector) electWipedInternal(ctx context.Context, p *broker.Partition) (lost []log.Range, err error) {
	if !p.Topic().Internal || p.State().Leader != election.NoLeader {
		return nil, nil
	}
	logs, _, err := in.openLogs(p, nil)
	if err != nil {
		return nil, err
	}
	longest, end := p.State().Replicas[0], int64(0)
	for _, l := range logs {
		if _, next := l.Offsets(); next > end {
			longest, end = l.broker, next
		}
	}
	if err := closeLogs(logs); err != nil {
		return nil, err
	}
	var forced bool
	err = in.registry.Submit(ctx, func(e *registry.Edit) error {
		t, n := e.Find(p.Key), p.Key.Partition
		state, world := t.Partitions[n], e.World(t, n)
		mayLead := func(id int) bool {
			m := world.Member(id)
			return m.Presence != election.Live || m.Condition != election.Wiped
		}
		if state.Leader != election.NoLeader || slices.ContainsFunc(slices.Concat(state.ISR, state.Eligible), mayLead) {
			return nil
		}
		next, err := election.Force(*state, world, longest)
		if forced = err == nil; forced {
			e.SetPartition(t.Name, n, next)
		}
		return err
	})
	if err != nil || !forced {
		return nil, err
	}
	return []log.Range{{From: end, To: end}}, in.brokers.Settle(ctx, p.Key.Topic)
}

// mendAround is mend without the replicas on bad disks.
func (in *Inspector) mendAround(ctx context.Context, p *broker.Partition, found, bad []Damage) ([]log.Range, error) {
	if leader := p.Leader(); len(bad) > 0 && leader != nil && leader.Log().Health().Damage != nil {
		return nil, fmt.Errorf("the leader's damaged records may be intact on another disk; mend or replace that first: %w", bad[0].Err)
	}
	var without []int
	for _, d := range bad {
		without = append(without, d.Broker)
	}
	usable := slices.DeleteFunc(slices.Clone(p.State().Replicas), func(id int) bool { return slices.Contains(without, id) })
	// Only a hung disk ends the wait: the caller must learn what was given up before ctx ended.
	return broker.Try(context.WithoutCancel(ctx), in.brokers, func() ([]log.Range, error) { return in.mend(ctx, p, found, without) }, usable...)
}

// mend repairs the leader from the other replicas, and everybody's side files. Damaged followers are rebuilt from it.
func (in *Inspector) mend(ctx context.Context, p *broker.Partition, found []Damage, without []int) (lost []log.Range, err error) {
	state := p.State()
	if state.Leader == election.NoLeader && p.Topic().Internal {
		return nil, errors.Join(p.Offline(), errors.New("it has no leader: start its brokers, and repair again"))
	} else if state.Leader == election.NoLeader {
		return nil, errors.Join(p.Offline(), errors.New("it has no leader: ElectUnclean chooses a replica to go on from"))
	}
	logs, _, err := in.openLogs(p, without)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeLogs(logs)) }()
	for _, l := range logs {
		faulty := slices.ContainsFunc(found, func(d Damage) bool { return d.Broker == l.broker })
		if !faulty || !l.running || l.broker != state.Leader && l.Health().Damage != nil {
			continue
		}
		var spares []*log.Log
		for _, other := range logs {
			if other.broker != l.broker {
				spares = append(spares, other.Log)
			}
		}
		ranges, err := l.Repair(ctx, spares...)
		if lost = append(lost, ranges...); err == nil {
			err = datadir.WriteMarker(in.engine.FS, p.Dir(l.broker), datadir.NewMarker(p.Key, state.Since[l.broker]))
		}
		if err != nil {
			return lost, err
		}
	}
	return lost, nil
}

// awaitRebuilds waits until each damaged replica that runs is healthy and in sync again.
func (in *Inspector) awaitRebuilds(ctx context.Context, p *broker.Partition, found []Damage) error {
	for ends := map[int]int64{}; ; {
		patience, cancel := context.WithTimeout(ctx, rebuildPatience)
		err := in.brokers.Await(patience, func() bool {
			return p.Deleted() || p.State().Offline || p.Leader() != nil && in.brokers.Idle(p.Key.Topic) && rebuilding(p, found) == nil
		})
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		behind, progress := rebuilding(p, found), false
		for _, r := range p.Replicas() {
			if _, end := r.Log().Offsets(); slices.Contains(behind, r.Broker.ID) && end > ends[r.Broker.ID] {
				ends[r.Broker.ID], progress = end, true
			}
		}
		if !progress {
			return fmt.Errorf("%w: the rebuild on brokers %v has copied nothing for %v: it goes on once their disks have room and answer",
				replica.ErrNotEnoughReplicas, behind, rebuildPatience)
		}
	}
}

// rebuilding returns the running brokers whose damaged replicas are not back in sync yet.
func rebuilding(p *broker.Partition, found []Damage) (brokers []int) {
	state := p.State()
	for _, d := range found {
		running, failure := p.Failure(d.Broker)
		back := state.Judged[d.Broker].Condition == election.Healthy && slices.Contains(state.ISR, d.Broker)
		if running && failure == nil && !back && !slices.Contains(brokers, d.Broker) {
			brokers = append(brokers, d.Broker)
		}
	}
	return brokers
}
