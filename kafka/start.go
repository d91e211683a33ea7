package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
)

// prepare checks a group's topics, makes its dead-letter topic and stores its Start. It returns the start offsets of the
// topics in which the group had no commit.
func (c *Client) prepare(ctx context.Context, g partlog.GroupConfig) (map[topicpart.Key]int64, error) {
	partitions := map[string]int{}
	for _, topic := range g.Topics {
		var err error
		if partitions[topic], err = c.partitions(ctx, topic); err != nil {
			return nil, err
		}
	}
	if g.DeadLetter != "" {
		if err := c.ensureDeadLetter(ctx, g.DeadLetter); err != nil {
			return nil, fmt.Errorf("DeadLetter: %w", err)
		}
	}
	commits, err := c.admin.FetchOffsets(ctx, g.Name)
	if err == nil {
		err = commits.Error()
	}
	if err != nil && !isAny(err, kerr.GroupIDNotFound) {
		return nil, translate(err)
	}
	fresh := slices.DeleteFunc(slices.Sorted(maps.Keys(partitions)), func(topic string) bool { return len(commits[topic]) > 0 })
	if len(fresh) == 0 {
		return nil, nil
	}
	from := *hidden.Of(&g.Start)
	given, err := givenStarts(from, partitions)
	if err != nil {
		return nil, err
	}
	starts, err := c.resolve(ctx, from, fresh)
	if err != nil {
		return nil, err
	}
	for topic, count := range partitions {
		for n := range int32(count) {
			p := keyOf(topic, n)
			if _, ok := starts[p]; !ok && slices.Contains(fresh, topic) {
				return nil, fmt.Errorf("%s is not served yet", p)
			}
		}
	}
	if err := c.override(ctx, starts, given, g.OnGap != nil); err != nil {
		return nil, err
	}
	return starts, c.store(ctx, g.Name, starts)
}

// givenStarts checks the offsets of an AtOffset or a From. Topic ids and epochs are partlog's own, and are ignored.
func givenStarts(from feed.Start, partitions map[string]int) (map[topicpart.Key]int64, error) {
	topics := slices.Collect(maps.Keys(partitions))
	if from.Offset != nil {
		if len(topics) != 1 || partitions[topics[0]] != 1 {
			return nil, fmt.Errorf("%w: AtOffset needs one partition, and several are read; use From", partlog.ErrInvalid)
		}
		from.Positions = []partlog.Position{{Offset: *from.Offset}}
	}
	given := map[topicpart.Key]int64{}
	for _, at := range from.Positions {
		if at.Topic == "" && len(topics) == 1 {
			at.Topic = topics[0]
		}
		if at.Offset < 0 || at.Partition < 0 || at.Partition >= partitions[at.Topic] {
			return nil, fmt.Errorf("%w: From(%s): it needs an offset from 0 and a partition that is read", partlog.ErrInvalid, at)
		}
		if other, twice := given[keyOf(at.Topic, at.Partition)]; twice && other != at.Offset {
			return nil, fmt.Errorf("%w: From has two positions for %s", partlog.ErrInvalid, keyOf(at.Topic, at.Partition))
		}
		given[keyOf(at.Topic, at.Partition)] = at.Offset
	}
	return given, nil
}

func (c *Client) resolve(ctx context.Context, from feed.Start, topics []string) (map[topicpart.Key]int64, error) {
	switch {
	case from.Latest: // before any open transaction, whose records would otherwise be missed
		return listed(c.admin.ListCommittedOffsets(ctx, topics...))
	case from.Time != nil: // negative times have special meanings to Kafka
		return listed(c.admin.ListOffsetsAfterMilli(ctx, max(from.Time.UnixMilli(), 0), topics...))
	}
	return listed(c.admin.ListStartOffsets(ctx, topics...))
}

// override puts given offsets in place of the first ones. A mistaken one would stay with the group, so those outside
// the log are refused, unless there is an OnGap to tell.
func (c *Client) override(ctx context.Context, firsts, given map[topicpart.Key]int64, allowGaps bool) error {
	ends := map[topicpart.Key]int64{}
	for p, offset := range given {
		first, fresh := firsts[p]
		if !fresh {
			continue
		}
		if _, known := ends[p]; !known {
			more, err := listed(c.admin.ListEndOffsets(ctx, p.Topic))
			if err != nil {
				return err
			}
			maps.Copy(ends, more)
		}
		if nearest := min(max(offset, first), ends[p]); nearest != offset && !allowGaps {
			return gapIn(p, partlog.ErrOutOfRange, offset, nearest)
		}
		firsts[p] = offset
	}
	return nil
}

// store commits from outside the group. Kafka allows that only while the group has no members, so it cannot undo
// their work. If it has some, each start is stored by the member that gets its partition.
func (c *Client) store(ctx context.Context, group string, starts map[topicpart.Key]int64) error {
	var offsets kadm.Offsets
	for p, offset := range starts {
		offsets.AddOffset(p.Topic, int32(p.Partition), offset, noEpoch)
	}
	replies, err := c.admin.CommitOffsets(ctx, group, offsets)
	if err == nil {
		err = replies.Error()
	}
	if isRebalance(err) {
		return nil
	}
	return err
}
