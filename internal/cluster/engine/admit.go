package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Admit reserves room in the budget for a batch and some extra bytes, and returns the cost to settle once they are written.
func (p *Partition) Admit(ctx context.Context, b record.Batch, extra int, drains bool) (cost int64, err error) {
	e, t := p.Topic.engine, p.Topic.State()
	if t.Internal {
		p.awaitCleaner(ctx)
	}
	if t.Internal || e.Budget == nil {
		return 0, nil
	}
	cost = budget.Cost(len(b)+extra, len(p.Replicas.State().Replicas), p.Replicas.SegmentBytes())
	write := budget.Write{
		Cost: cost, Drains: drains,
		MakeRoom: func() {
			e.Brokers.AwaitJournals(ctx)
			e.Cleanup.MakeRoom(ctx, e.Brokers.Partitions(""))
		},
		DeletesKeys: func() bool { return t.Settings.Compact && onlyTombstones(b, &e.Codecs) },
	}
	if err := e.Budget.Admit(ctx, write); errors.Is(err, vfs.ErrDiskFull) {
		return 0, cmp.Or(p.Topic.Err(), fmt.Errorf("%s: %w", p, err))
	} else if err != nil {
		return 0, err
	}
	return cost, nil
}

// awaitCleaner comes before a write to an internal topic, which is never refused: the budget keeps room for it. While
// room is short, it keeps the writes from outrunning the topic's cleaner.
func (p *Partition) awaitCleaner(ctx context.Context) {
	e := p.Topic.engine
	allowed := e.Budget.DirtyBytes()
	if e.Headroom.Spent() {
		allowed = min(allowed, e.Headroom.Bytes()/4)
	} else if e.Budget == nil {
		return
	}
	for _, r := range p.Replicas.Replicas() {
		clean := budget.Replica{Segments: r.Log().Segments(), CleanedTo: r.CleanedTo()}.CleanBytes()
		if r.Broker.Context().Err() == nil && !r.Broker.Stalled() && r.Log().Bytes()-clean > allowed {
			e.Cleanup.MakeRoom(ctx, []*broker.Partition{p.Replicas})
			return
		}
	}
}

func onlyTombstones(batch record.Batch, codecs *record.Codecs) bool {
	var d record.Decoder
	if d.Reset(batch, codecs) != nil {
		return false
	}
	for r := new(record.Record); d.Next(r); {
		if r.Value != nil {
			return false
		}
	}
	return d.Err() == nil
}
