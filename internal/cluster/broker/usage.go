package broker

import (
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

func (s *Set) measure() (int64, error) { return datadir.Measure(s.FS, s.Dir, len(s.running)) }
