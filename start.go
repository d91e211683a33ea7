package partlog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
)

// A Start says where reading begins. The zero Start is Earliest.
type Start struct{ hiddenStart }

type hiddenStart = hidden.Field[feed.Start]

func startAt(s feed.Start) Start { return Start{hidden.New(s)} }

// Earliest starts at each partition's first record.
func Earliest() Start { return Start{} }

// Latest starts after each partition's last record.
func Latest() Start { return startAt(feed.Start{Latest: true}) }

// AtTime starts at each partition's first record whose Time is not before t, or else at its end. Times are compared
// in whole milliseconds, as they are stored.
func AtTime(t time.Time) Start { return startAt(feed.Start{Time: &t}) }

// AtOffset starts at an offset. It is refused where several partitions are read.
func AtOffset(offset int64) Start { return startAt(feed.Start{Offset: &offset}) }

// From starts at the given positions, inclusive. Partitions that are not listed start at their earliest.
func From(next ...Position) Start { return startAt(feed.Start{Positions: slices.Clone(next)}) }

// resolve returns a position for each partition of the topics, in order.
func (s Start) resolve(ctx context.Context, topics ...*Topic) ([]Position, error) {
	var partitions []*partition.Partition
	for _, t := range topics {
		partitions = append(partitions, t.topic.Readers()...)
	}
	return s.resolveIn(ctx, topics, partitions)
}

// resolveIn is resolve for some of the topics' partitions.
func (s Start) resolveIn(ctx context.Context, topics []*Topic, partitions []*partition.Partition) ([]Position, error) {
	from := hidden.Of(&s)
	if from.Offset != nil && len(partitions) != 1 {
		return nil, fmt.Errorf("%w: AtOffset needs one partition, and %d are read; use From", ErrInvalid, len(partitions))
	}
	listed, err := s.listed(topics)
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(partitions))
	for i, p := range partitions {
		given, ok := listed[topicpart.Key{Topic: p.Config().Topic, Partition: p.Config().Number}]
		switch {
		case ok:
			positions[i] = given
		case from.Latest:
			_, positions[i], err = p.Bounds(ctx)
		case from.Time != nil:
			positions[i], err = p.AtTime(ctx, *from.Time)
		case from.Offset != nil:
			positions[i], err = p.At(ctx, *from.Offset)
		default:
			positions[i], _, err = p.Bounds(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// listed checks the positions of a From, and fills in their topics.
func (s Start) listed(topics []*Topic) (map[topicpart.Key]Position, error) {
	listed := map[topicpart.Key]Position{}
	for _, at := range hidden.Of(&s).Positions {
		i := slices.IndexFunc(topics, func(t *Topic) bool { return t.Name() == at.Topic || at.Topic == "" && len(topics) == 1 })
		if at.Offset < 0 || i < 0 {
			return nil, fmt.Errorf("%w: From(%s): it needs an offset from 0 and a topic that is read", ErrInvalid, at)
		}
		t := topics[i]
		if at.Topic = t.Name(); at.TopicID == 0 {
			at.TopicID = t.topic.ID
		}
		if err := t.topic.State().CheckPartition(at.Partition); err != nil && at.TopicID != t.topic.ID {
			return nil, fmt.Errorf("topic %q has been recreated: %w", at.Topic, ErrDiverged)
		} else if err != nil {
			return nil, err
		}
		key := topicpart.Key{Topic: at.Topic, Partition: at.Partition} // with any id
		if other, twice := listed[key]; twice && other != at {
			return nil, fmt.Errorf("%w: From has two positions for %s-%d", ErrInvalid, at.Topic, at.Partition)
		}
		listed[key] = at
	}
	return listed, nil
}
