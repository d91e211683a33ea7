package broker

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
)

// DeleteBefore moves the start on every in-sync replica. Eligible ones may yet lead without having heard of it, so
// for them the metadata keeps it.
func (s *Slot) DeleteBefore(ctx context.Context, offset int64) error {
	for {
		epoch := s.state.Load().Epoch
		if err := s.Partition.DeleteBefore(ctx, offset); err != nil {
			return err
		}
		p := s.state.Load()
		stands := p.Epoch == epoch
		if stands && len(p.Eligible) > 0 && p.Start < offset {
			err := s.topic.fleet.Registry.Submit(ctx, func(e *registry.Edit) error {
				t := e.Topics[s.key.Topic]
				if stands = t != nil && t.ID == s.key.TopicID && t.Partitions[s.key.Number].Epoch == epoch; stands {
					p := *t.Partitions[s.key.Number]
					p.Start = max(p.Start, offset)
					e.SetPartition(t.Name, s.key.Number, p)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		if stands {
			return nil
		}
	}
}

// takeStart has a new leader drop what was deleted while it was out of the ISR.
func (h *hosted) takeStart(p *election.Partition) error {
	first, end := h.Log().Offsets()
	start := min(p.Start, end)
	if start <= first || h.condition() != election.Healthy {
		return nil
	}
	h.Log().Commit(start)
	return h.Log().DeleteBefore(start)
}
