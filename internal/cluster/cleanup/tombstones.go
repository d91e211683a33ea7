package cleanup

import (
	"math"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/registry"
)

const (
	// briefTombstoneAge is still far longer than a load of the groups' commits takes.
	briefTombstoneAge = time.Minute
	// fewCommitBytes is what the commits' topic may hold before its tombstones matter, if no budget says less.
	fewCommitBytes = 1 << 20
)

// churnsTombstones reports whether this is the topic of the groups' commits, and large. Groups whose records wait or
// overtake each other leave a tombstone for every 32 offsets, and an hour of those would fill a budget and slow Open.
func (r *run) churnsTombstones() bool {
	return r.Partition.Key.Topic == registry.OffsetsTopic && r.Log().Bytes()/2 > min(fewCommitBytes/2, r.scheduler.budget.DirtyBytes())
}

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
