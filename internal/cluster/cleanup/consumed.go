package cleanup

import (
	"math"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/record"
)

// Commits gives a group's durable position in a partition. It must not block.
type Commits func(group, topic string, topicID int64, partition int) (record.Position, bool)

// UseCommits lets the topics that keep records until they are consumed begin to drop them.
func (s *Scheduler) UseCommits(commits Commits) {
	s.commits.Store(&commits)
	for group := range *s.queues.Load() {
		s.CommitsMoved(group)
	}
}

// Apply follows a change of the metadata.
func (s *Scheduler) Apply(topics map[string][]*broker.Partition) {
	queues := map[string][]*broker.Partition{}
	for _, partitions := range topics {
		for _, group := range partitions[0].Settings().UntilConsumedBy {
			queues[group] = append(queues[group], partitions...)
		}
	}
	s.queues.Store(&queues)
}

// CommitsMoved says that a group's commits have changed. It does not block.
func (s *Scheduler) CommitsMoved(group string) {
	for _, p := range (*s.queues.Load())[group] {
		s.budget.NoteChange()
		if leader := p.Leader(); leader != nil {
			if first, _ := leader.Log().Offsets(); s.consumed(leader, p.Settings().UntilConsumedBy) > first {
				s.wake(leader)
			}
		}
	}
}

// consumed is the offset below which all the groups have read the leader's records.
func (s *Scheduler) consumed(leader *broker.Replica, groups []string) int64 {
	commits, key := s.commits.Load(), leader.Partition.Key
	if commits == nil || len(groups) == 0 {
		return 0
	}
	least := int64(math.MaxInt64)
	for _, group := range groups {
		at, ok := (*commits)(group, key.Topic, key.TopicID, key.Partition)
		if !ok {
			return 0
		}
		if at.Epoch != 0 { // the records that it read may have been lost, and their offsets used again
			at.Offset = lineage.Resume(leader.Epochs(), at.Epoch, at.Offset)
		}
		least = min(least, at.Offset)
	}
	return least
}
