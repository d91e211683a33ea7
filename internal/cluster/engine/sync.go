package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Sync returns once the committed offsets below next are durable on every in-sync replica, whatever the topic's
// sync policy.
func (p *Partition) Sync(ctx context.Context, next int64) error {
	if !p.Replicas.Topic().EverLazy { // committed means synced
		return nil
	}
	return p.leaders.Do(ctx, func(leader.Leader) error {
		for asked := map[*log.Log]bool{}; ; {
			var behind []*log.Log
			for _, id := range p.Replicas.State().ISR {
				if r := p.Replicas.Replica(id); r != nil && !asked[r.Log()] {
					if _, end := r.Log().Offsets(); r.Log().Synced() < min(next, end) {
						behind, asked[r.Log()] = append(behind, r.Log()), true
					}
				}
			}
			if err := syncAll(ctx, behind); err != nil || behind == nil {
				return err
			}
		}
	})
}

// syncAll leaves the syncs to run on if ctx ends.
func syncAll(ctx context.Context, logs []*log.Log) (err error) {
	results := make(chan error, len(logs))
	for _, l := range logs {
		go func() { results <- l.Sync() }()
	}
	for range logs {
		select {
		case failed := <-results:
			if !errors.Is(failed, record.ErrClosed) { // its broker has gone, and it is leaving the ISR
				err = cmp.Or(err, failed)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}
