package cleanup

import (
	"math"

	"github.com/partlog/partlog/internal/cluster/broker"
)

// leastCleaned is the limit for dropping tombstones: above it, some replica could bring a deleted key back.
func leastCleaned(p *broker.Partition) int64 {
	replicas := p.Replicas()
	if len(replicas) == 0 || len(replicas) < len(p.State().Replicas) {
		return 0
	}
	least := int64(math.MaxInt64)
	for _, r := range replicas {
		least = min(least, surelyCleaned(r))
	}
	p.NoteTombstonesMayGo(least)
	return least
}

// surelyCleaned is 0 for a damaged replica, which a repair may fill from one that is cleaned less far.
func surelyCleaned(r *broker.Replica) int64 {
	if r.Log().Health().Damage != nil {
		return 0
	}
	return r.CleanedTo()
}

// announceCleaned wakes the other replicas, whose tombstones may have waited for this one.
func (t *task) announceCleaned() {
	cleaned := surelyCleaned(t.Replica)
	if cleaned == t.announced {
		return
	}
	t.announced = cleaned
	for _, other := range t.Partition.Replicas() {
		if other != t.Replica {
			t.scheduler.wake(other)
		}
	}
}
