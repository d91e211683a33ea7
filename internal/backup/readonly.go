package backup

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// copyBesideWriter starts again if the writer's transactions have spoilt the copy.
func (b *backup) copyBesideWriter(ctx context.Context) (err error) {
	for range mostTries {
		if err = b.copyInTurn(ctx); !errors.Is(err, errOvertaken) {
			break
		}
		b.cutoff = nil
		for _, t := range b.topics {
			if err := b.dropTopic(t); err != nil {
				return err
			}
		}
	}
	return err
}

// copyInTurn copies another process's cluster. The commits go first, so that none is past the records, or past what
// its group's handlers wrote. Queues are next, because their groups' commits may have to be raised.
func (b *backup) copyInTurn(ctx context.Context) error {
	if err := b.copyDecisions(ctx); err != nil {
		return err
	}
	for _, due := range []func(*engine.TopicState) bool{
		func(t *engine.TopicState) bool { return t.Internal },
		func(t *engine.TopicState) bool { return len(t.Settings.UntilConsumedBy) > 0 },
		func(t *engine.TopicState) bool { return !t.Internal },
	} {
		if err := b.engine.Registry.Refresh(); err != nil {
			return err
		}
		topics := b.engine.Topics()
		for _, name := range slices.Sorted(maps.Keys(topics)) {
			if t := topics[name].State(); due(t) && !t.Staged && b.topics[name] == nil {
				if err := b.copyTopic(ctx, topics[name], t); err != nil {
					return err
				}
			}
		}
	}
	if err := b.confirmCutoff(ctx); err != nil {
		return err
	}
	if err := b.endTransactions(ctx); err != nil {
		return err
	}
	return b.raiseCommits(ctx)
}

// copyTopic leaves out a topic that is deleted meanwhile.
func (b *backup) copyTopic(ctx context.Context, topic *engine.Topic, t *engine.TopicState) error {
	b.topics[t.Name] = t
	for n := range t.Partitions {
		c, err := b.copyOf(t, n)
		if err == nil {
			err = c.write(func(to *log.Log) error {
				if err := c.copyPresent(ctx, to); err != nil {
					return err
				}
				return b.cutoff.apply(ctx, c, to)
			})
		}
		if err != nil && errors.Is(topic.Err(), log.ErrNotFound) {
			return b.dropTopic(t)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// copyPresent starts again if the writer takes back what was copied: a read-only cluster also sees records that are not
// committed.
func (c *partitionCopy) copyPresent(ctx context.Context, to *log.Log) (err error) {
	for range mostTries {
		if err = c.copyBesideCleanUp(ctx, to); !errors.Is(err, partition.ErrDiverged) && !errors.Is(err, feed.ErrTombstonesMissed) {
			break
		}
	}
	return err
}

func (c *partitionCopy) copyBesideCleanUp(ctx context.Context, to *log.Log) error {
	first, end, err := feed.Bounds(ctx, c.source.Reader)
	c.restartAt(first)
	for more := true; more && err == nil; {
		if err = c.copyTo(ctx, to, end.Position, end); errors.Is(err, errDeleted) {
			if first, _, err = c.source.Reader.Bounds(ctx); first.Offset > end.Offset {
				end.Position = first
			}
			c.restartAt(first)
		} else if err == nil {
			more, err = end.Extend(ctx)
		}
	}
	if err != nil {
		return err
	}
	return end.CheckTombstones(c.source.Replicas.Settings().TombstoneAge)
}

// raiseCommits is for records that a group handled, and retention deleted, after the commits were copied. The group
// must not be told that it has missed them.
func (b *backup) raiseCommits(ctx context.Context) error {
	t := b.topics[registry.OffsetsTopic]
	if t == nil {
		return nil
	}
	c := b.copies[t.Partitions[0].Key]
	store := new(offsets.Store)
	raised, err := b.overtakenCommits(ctx, c, store)
	if len(raised) == 0 || err != nil {
		return err
	}
	if b.cutoff != nil && b.cutoff.cut { // what the groups wrote for those records may have been cut off
		return errOvertaken
	}
	return c.write(func(to *log.Log) (err error) {
		store.Append = func(_ context.Context, b offsets.Batch) error {
			return appendTo(to, b.Commits)
		}
		for group, positions := range raised {
			err = errors.Join(err, store.Advance(ctx, group, positions))
		}
		return err
	})
}

// overtakenCommits finds the commits that lie before their partition's copy, and moves each as far as its group has
// come since, up to the copy's start. It loads the copy's commits into store.
func (b *backup) overtakenCommits(ctx context.Context, commits *partitionCopy, store *offsets.Store) (map[string][]record.Position, error) {
	copied, err := commits.loadCopied(ctx, store)
	if err != nil {
		return nil, err
	}
	var present map[string][]record.Position
	raised := map[string][]record.Position{}
	for group, positions := range copied {
		behind := map[topicpart.Key]record.Position{}
		for _, at := range positions {
			if c := b.copies[topicpart.Of(at)]; c != nil && at.Offset < c.bounds.First.Offset {
				behind[topicpart.Of(at)] = c.bounds.First
			}
		}
		if len(behind) > 0 && present == nil {
			if present, err = loadCommits(ctx, commits.source.Reader, new(offsets.Store)); err != nil {
				return nil, err
			}
		}
		for _, at := range present[group] {
			if first, ok := behind[topicpart.Of(at)]; ok && at.Offset >= first.Offset {
				raised[group] = append(raised[group], first)
			} else if ok {
				raised[group] = append(raised[group], at)
			}
		}
	}
	return raised, nil
}

// loadCopied reads the commits in a copy of the offsets topic.
func (c *partitionCopy) loadCopied(ctx context.Context, store *offsets.Store) (commits map[string][]record.Position, err error) {
	err = c.read(func(p *partition.Partition) error {
		commits, err = loadCommits(ctx, p, store)
		return err
	})
	return commits, err
}

func loadCommits(ctx context.Context, p *partition.Partition, store *offsets.Store) (map[string][]record.Position, error) {
	store.Exists, store.Partition = anyTopic, func(context.Context) (*partition.Partition, error) { return p, nil }
	return store.Load(ctx)
}

func anyTopic(string, int64) bool { return true }
