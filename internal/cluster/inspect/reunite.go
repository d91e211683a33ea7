package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Replicas that were copied at different times, or put back, may hold committed records that the leader lacks. Such a
// replica refuses to follow. The code here finds that, and has all go on from the greatest log.

// A logEnd is what decides which of two logs is the greater, and what they share.
type logEnd struct {
	broker                int
	first, end, committed int64
	history               []log.Epoch
}

func endOf(r *broker.Replica) logEnd {
	e := logEnd{broker: r.Broker.ID, committed: r.Log().Committed(), history: r.Log().Epochs()}
	e.first, e.end = r.Log().Offsets()
	return e
}

func (e logEnd) lastEpoch() int32 { return lineage.EpochAt(e.history, e.end-1) }

// beyond returns the committed offsets that e has and the other lacks. It is empty if there are none.
func (e logEnd) beyond(other logEnd) log.Range {
	from := max(lineage.Shared(e.history, e.end, other.history), e.first, other.first)
	return log.Range{From: min(from, max(other.end, e.first)), To: e.committed}
}

// refusers returns the running replicas that will not follow the leader, as damage of each.
func refusers(p *broker.Partition) (found []Damage) {
	state, leader := p.State(), p.Leader()
	for _, id := range state.Replicas {
		r := p.Replica(id)
		if leader == nil || r == nil || slices.Contains(state.ISR, id) {
			continue
		}
		own := endOf(r) // before the leader's, which only grows
		if ahead := own.beyond(endOf(leader)); ahead.From < ahead.To && own.lastEpoch() >= state.LossEpoch && p.State() == state && leader.Leads() {
			err := fmt.Errorf("%s: %w: %w: offsets %d to %d", p.Dir(id), record.ErrCorrupt, errAheadOfLeader, ahead.From, ahead.To-1)
			found = append(found, Damage{p.Key.Topic, p.Key.Partition, id, p.Dir(id), -1, ahead.From, err})
		}
	}
	return found
}

var errAheadOfLeader = errors.New("it holds committed records that the leader lacks")

// reunite makes the greatest log lead if a replica refuses to follow, and returns what the others lose by that.
func (in *Inspector) reunite(ctx context.Context, p *broker.Partition) (lost []log.Range, err error) {
	refusing := refusers(p)
	if len(refusing) == 0 {
		return nil, nil
	}
	// Over a hole, a history that was copied too early may name the wrong epoch, so it proves no divergence.
	unproven := map[int]bool{}
	for _, d := range refusing {
		if r := p.Replica(d.Broker); r != nil {
			_, err := r.Log().ReadBatches(log.Span{From: d.Offset, To: d.Offset + 1})
			unproven[d.Broker] = errors.Is(err, record.ErrCorrupt)
		}
	}
	err = in.registry.Submit(ctx, func(e *registry.Edit) error {
		t, n := e.Find(p.Key), p.Key.Partition
		var ends []logEnd
		for _, id := range p.State().Replicas {
			if r := p.Replica(id); r != nil && e.Live(id) {
				ends = append(ends, endOf(r))
			}
		}
		if t == nil || len(ends) == 0 {
			return nil
		}
		best := slices.MaxFunc(ends, func(a, b logEnd) int {
			return cmp.Or(cmp.Compare(a.lastEpoch(), b.lastEpoch()), cmp.Compare(a.end, b.end))
		})
		state := *t.Partitions[n]
		state.Epoch = max(state.Epoch, best.lastEpoch())
		e.SetPartition(t.Name, n, election.GoOnFrom(state, e.World(t, n), best.broker))
		for _, other := range ends {
			ahead := other.beyond(best)
			if unproven[other.broker] {
				ahead.From = max(ahead.From, best.end)
			}
			if ahead.From < ahead.To && !slices.Contains(lost, ahead) {
				lost = append(lost, ahead)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return lost, in.brokers.Settle(ctx, p.Key.Topic)
}
