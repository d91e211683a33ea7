package broker

import (
	"math"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/record"
)

// Commits gives a group's durable position in a partition. It must not block.
type Commits func(group, topic string, topicID int64, partition int) (record.Position, bool)

// UseCommits lets the topics that keep records until they are consumed begin to drop them.
func (f *Fleet) UseCommits(commits Commits) {
	f.upkeep.commits.Store(&commits)
	for group := range *f.upkeep.queues.Load() {
		f.CommitsMoved(group)
	}
}

// CommitsMoved says that a group's commits have changed. It does not block.
func (f *Fleet) CommitsMoved(group string) {
	for _, t := range (*f.upkeep.queues.Load())[group] {
		f.budget.noteChange()
		state := t.State()
		for _, s := range state.Slots {
			if h := s.serving.Load(); h != nil {
				if first, _ := h.Log().Offsets(); h.consumed(state.Settings.UntilConsumedBy) > first {
					h.poke()
				}
			}
		}
	}
}

func (u *upkeep) indexQueues(topics map[string]*Topic) {
	queues := map[string][]*Topic{}
	for _, t := range topics {
		for _, group := range t.State().Settings.UntilConsumedBy {
			queues[group] = append(queues[group], t)
		}
	}
	u.queues.Store(&queues)
}

// consumed is the offset below which all the groups have read the leader's records.
func (h *hosted) consumed(groups []string) int64 {
	commits, key := h.upkeep().commits.Load(), h.slot.key
	if commits == nil || len(groups) == 0 {
		return 0
	}
	least := int64(math.MaxInt64)
	for _, group := range groups {
		at, ok := (*commits)(group, key.Topic, key.TopicID, key.Number)
		if !ok {
			return 0
		}
		if at.Epoch != 0 { // the records that it read may have been lost, and their offsets used again
			at.Offset = lineage.Resume(h.Epochs(), at.Epoch, at.Offset)
		}
		least = min(least, at.Offset)
	}
	return least
}
