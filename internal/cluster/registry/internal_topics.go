package registry

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

const (
	offsetsReplicas     = 3
	offsetsSegmentBytes = 256 << 10 // small, so that the cleaner leaves little for Open to read
)

// EnsureOffsetsTopic creates the topic of the groups' commits, or spreads it over brokers that have been added.
func (r *Registry) EnsureOffsetsTopic(ctx context.Context) error {
	return r.Submit(ctx, func(e *Edit) error {
		replicas := min(offsetsReplicas, e.Brokers)
		if t := e.Topics[OffsetsTopic]; t != nil {
			if t.Settings.Replicas < replicas {
				e.Resize(OffsetsTopic, replicas)
				e.Alter(OffsetsTopic, func(t *Topic) { t.Settings.Replicas = replicas })
			}
			return nil
		}
		brokers := e.extend(nil, replicas, e.Holdings())
		e.Create(OffsetsTopic)
		e.Alter(OffsetsTopic, func(t *Topic) {
			t.Router = partition.Murmur2()
			t.Partitions = []*election.Partition{new(election.New(brokers))}
			// Commits are always synced, so one replica may take them: a group goes on while any of its topics can.
			t.Settings = Settings{
				Partitioner: t.Router.Name(), Replicas: replicas, MinISR: 1, MaxLagTime: replica.DefaultMaxLagTime,
				Sync: log.SyncAlways(), MaxBatchBytes: record.MaxBatchBytes, SegmentBytes: offsetsSegmentBytes,
				MaxAge: -1, Compact: true, TombstoneAge: time.Hour,
			}
		})
		return nil
	})
}

// Holdings returns how many replicas each broker holds.
func (e *Edit) Holdings() []int {
	held := make([]int, e.Brokers)
	for _, t := range e.Topics {
		for _, p := range t.Partitions {
			for _, b := range p.Replicas {
				held[b]++
			}
		}
	}
	return held
}

// Resize starts moving each of a topic's partitions to that many replicas, keeping those that it has.
func (e *Edit) Resize(name string, replicas int) {
	held := e.Holdings()
	for n, p := range e.Topics[name].Partitions {
		e.SetPartition(name, n, election.Move(*p, e.extend(p.Replicas, replicas, held)))
	}
}

// extend cuts or fills brokers to a size, preferring live ones, and among new ones the least loaded.
func (e *Edit) extend(brokers []int, size int, held []int) []int {
	all := slices.Clone(brokers)
	for b := range e.Brokers {
		if !slices.Contains(brokers, b) {
			all = append(all, b)
		}
	}
	down := func(b int) int {
		if e.Live(b) {
			return 0
		}
		return 1
	}
	had := len(brokers)
	slices.SortStableFunc(all[:had], func(a, b int) int { return down(a) - down(b) })
	slices.SortStableFunc(all[had:], func(a, b int) int { return cmp.Or(down(a)-down(b), held[a]-held[b]) })
	for _, b := range all[min(had, size):size] {
		held[b]++
	}
	return all[:size]
}

type stagingKey struct{}

// WithStaging makes a topic that is created under ctx hidden, until EndStaging.
func WithStaging(ctx context.Context) context.Context {
	return context.WithValue(ctx, stagingKey{}, true)
}

// Staging reports whether ctx is from WithStaging.
func Staging(ctx context.Context) bool { return ctx.Value(stagingKey{}) != nil }

// EndStaging shows a staged topic, or drops it.
func (r *Registry) EndStaging(ctx context.Context, name string, publish bool) error {
	return r.Submit(ctx, func(e *Edit) error {
		switch t := e.Topics[name]; {
		case t == nil || !t.Staged:
		case publish:
			e.Alter(name, func(t *Topic) { t.Staged = false })
		default:
			e.Delete(name)
		}
		return nil
	})
}

// ReadOnly reports whether every change is refused.
func (r *Registry) ReadOnly() bool { return r.cfg.ReadOnly }
