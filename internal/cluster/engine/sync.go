package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/wake"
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
			var syncs []replicaSync
			for _, id := range p.Replicas.State().ISR {
				if r := p.Replicas.Replica(id); r != nil && !asked[r.Log()] {
					if _, end := r.Log().Offsets(); r.Log().Synced() < min(next, end) {
						syncs, asked[r.Log()] = append(syncs, startSync(id, r.Log())), true
					}
				}
			}
			if syncs == nil {
				return nil
			}
			for _, s := range syncs {
				if err := p.awaitSync(ctx, s); err != nil {
					return err
				}
			}
		}
	})
}

// A replicaSync runs on if its caller leaves.
type replicaSync struct {
	broker int
	log    *log.Log
	result chan error
}

func startSync(broker int, l *log.Log) replicaSync {
	s := replicaSync{broker, l, make(chan error, 1)}
	go func() { s.result <- l.Sync() }()
	return s
}

// awaitSync also ends when the replica leaves the ISR, as one does whose disk hangs or fails while there are others.
func (p *Partition) awaitSync(ctx context.Context, s replicaSync) (failed error) {
	changed := make(chan struct{}, 1)
	defer p.Replicas.Watch(func() { wake.Offer(changed) })()
	for {
		members, r := p.Replicas.State().ISR, p.Replicas.Replica(s.broker)
		if failed != nil && (len(members) == 1 && members[0] == s.broker || s.log.Health().Stopped == nil) {
			return failed
		} else if !slices.Contains(members, s.broker) || r != nil && r.Log() != s.log {
			return nil
		} else if err := p.Topic.Err(); err != nil {
			return err
		}
		select {
		case failed = <-s.result:
			if failed == nil || errors.Is(failed, record.ErrClosed) { // its broker has gone, and it is leaving the ISR
				return nil
			}
		case <-changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), failed)
		}
	}
}
