package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/storage/datadir"
)

// Usage describes what the replicas take on the disk. It makes no disk call and takes no lock.
func (s *Set) Usage() budget.Snapshot {
	usage := budget.Snapshot{Brokers: len(s.running), HeadroomBytes: s.Headroom.Bytes()}
	for _, partitions := range s.Topics() {
		for _, p := range partitions {
			usage.Partitions = append(usage.Partitions, p.usage())
		}
	}
	return usage
}

func (p *Partition) usage() budget.Partition {
	t, leader := p.Topic(), p.Leader()
	usage := budget.Partition{Key: p.Key, Internal: t.Internal, Compact: t.Settings.Compact, SegmentBytes: p.SegmentBytes()}
	usage.Queue = len(t.Settings.UntilConsumedBy) > 0
	for _, r := range p.Replicas() {
		usage.Replicas = append(usage.Replicas, budget.Replica{Segments: r.Log().Segments(), CleanedTo: r.CleanedTo(), Leads: r == leader})
	}
	if leader != nil { // it is read last, so that it is ahead of the others
		usage.Leader = leader.Log().Segments()
	}
	usage.Assigned = len(p.State().Replicas)
	return usage
}

// measure adds up the cluster's files. It leaves out what cannot be read of a broker that is down and not starting.
func (s *Set) measure(ctx context.Context, starting []int) (int64, error) {
	total, err := datadir.MeasureMetadata(s.FS, s.Dir)
	for id := range s.running {
		size, failed := Try(ctx, s, func() (int64, error) { return datadir.MeasureBroker(s.FS, datadir.Broker(s.Dir, id)) }, id)
		if total += size; s.running[id].Load() != nil || slices.Contains(starting, id) {
			err = errors.Join(err, failed)
		}
	}
	return total, err
}
