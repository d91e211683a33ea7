package partlog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/groups/consumer"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
)

// GroupOffset is how far a group has got in one partition. Its lag is End - max(Committed, First).
type GroupOffset struct {
	Topic     string
	Partition int
	First     int64 // the oldest offset that the partition still has
	Committed int64 // the next that the group will read
	End       int64 // the high watermark
}

// GroupOffsets lists every partition of the topics that a group reads, in order. A group that does not exist has none.
func (c *Cluster) GroupOffsets(ctx context.Context, group string) ([]GroupOffset, error) {
	if err := c.groups.refresh(ctx); err != nil {
		return nil, err
	}
	commits, err := c.groups.Offsets.Commits(ctx, group)
	if err != nil {
		return nil, err
	}
	var all []GroupOffset
	for len(commits) > 0 {
		first := commits[0]
		n := slices.IndexFunc(commits, func(p Position) bool { return p.Topic != first.Topic })
		if n < 0 {
			n = len(commits)
		}
		inTopic, err := c.offsetsIn(ctx, commits[:n])
		if err != nil && !errors.Is(err, ErrNotFound) { // a topic may be deleted meanwhile
			return nil, err
		}
		all, commits = append(all, inTopic...), commits[n:]
	}
	return all, nil
}

// offsetsIn describes the one topic that the commits are in.
func (c *Cluster) offsetsIn(ctx context.Context, commits []Position) ([]GroupOffset, error) {
	t, err := c.Topic(commits[0].Topic)
	if err != nil || t.topic.ID != commits[0].TopicID {
		return nil, err
	}
	var all []GroupOffset
	for n, p := range t.topic.Readers() {
		first, end, err := p.Bounds(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, GroupOffset{Topic: t.Name(), Partition: n, First: first.Offset, End: end.Offset})
	}
	for _, commit := range commits {
		all[commit.Partition].Committed = commit.Offset
	}
	return all, nil
}

// SeekGroup moves a group's commits in every partition of a topic, forwards or backwards, and creates the group if
// it is missing. The group forgets which later records were finished or waiting. It is ErrConflict while the group has members.
func (c *Cluster) SeekGroup(ctx context.Context, group, topic string, to Start) error {
	if err := c.groups.writable(group); err != nil {
		return err
	}
	positions, err := c.groupStart(ctx, to, []string{topic}, false)
	if err != nil {
		return fmt.Errorf("group %q: %w", group, err)
	}
	return c.groups.Seek(ctx, group, positions)
}

// DeleteGroup forgets a group's commits. It is ErrConflict while the group has members, and ErrNotFound if there is none.
func (c *Cluster) DeleteGroup(ctx context.Context, group string) error {
	if err := c.groups.writable(group); err != nil {
		return err
	}
	return c.groups.Delete(ctx, group)
}

// groupStart resolves positions for a group to store. A mistaken one would stay with the group, so those
// that cannot be read are refused, unless there is an OnGap to tell.
func (c *Cluster) groupStart(ctx context.Context, start Start, names []string, allowGaps bool) ([]Position, error) {
	var topics []*Topic
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		t, err := c.Topic(name)
		if err != nil {
			return nil, err
		}
		topics = append(topics, t)
	}
	positions, err := start.resolve(ctx, topics...)
	if err != nil || len(hidden.Of(&start).Positions) == 0 {
		return positions, err
	}
	if given := hidden.Of(&start); given.OnlyListed {
		positions = slices.DeleteFunc(positions, func(at Position) bool {
			return !slices.ContainsFunc(given.Positions, func(p Position) bool { return p.Partition == at.Partition })
		})
	}
	for i, at := range positions {
		p := c.groups.partition(at)
		if p == nil {
			return nil, fmt.Errorf("topic %q has been recreated: %w", at.Topic, ErrDiverged)
		}
		exact, err := p.At(ctx, at.Offset)
		if _, gap := errors.AsType[*GapError](err); at.Epoch != 0 && (err == nil || gap) {
			_, err = p.Fetch(at, at.Offset, 0) // reads nothing, but checks the epoch too
		} else if err == nil {
			positions[i] = exact
		}
		if _, gap := errors.AsType[*GapError](err); err != nil && (!gap || !allowGaps) {
			return nil, err
		}
	}
	return positions, nil
}

// groups is the coordinator's session with this cluster.
type groups struct {
	*membership.Session
	engine       *engine.Engine
	transactions *txn.Coordinator
	outputs      output.Router
	monitor      consumer.Monitor
	unwatch      func()
}

func (c *Cluster) openGroups(ctx context.Context, coordinator *group.Coordinator) (err error) {
	if coordinator == nil {
		coordinator = new(group.Coordinator)
	}
	g := &groups{engine: c.engine, transactions: c.transactions, outputs: output.Router{Engine: c.engine}}
	store := &offsets.Store{Append: g.appendOffsets, Partition: g.offsetsPartition, Exists: g.topicExists, Budget: c.engine.Budget, Logger: c.engine.Logger}
	host := membership.Host{Topic: g.topic, Offsets: store, Logger: c.engine.Logger, BeforeLoad: func(commits *offsets.Table) {
		c.transactions.Watch(func(e txn.Ended) {
			if e.Partition.Topic == registry.OffsetsTopic {
				commits.EndTransaction(e.Producer, e.Committed)
			}
		})
	}}
	if g.Session, err = membership.Open(ctx, coordinator, host); err != nil {
		return err
	}
	g.unwatch = c.engine.Watch(func() {
		g.TopicsChanged()
		store.TopicsChanged()
	})
	c.groups = g
	hidden.Shelve(&c.engine.Above, g.Session)
	return nil
}

// appendOffsets writes groups' commits. It creates their topic, so that a cluster with no groups never has one.
func (g *groups) appendOffsets(ctx context.Context, b offsets.Batch) error {
	if b.NeedsFormat2 {
		if err := g.engine.UseFormat2(ctx); err != nil {
			return err
		}
	}
	p, err := g.engine.Internal(ctx, registry.OffsetsTopic, true)
	if err != nil {
		return err
	}
	if b.With == nil {
		_, err = p.Append(ctx, b.Commits, partition.Target{})
		return err
	}
	tx := b.With.Tx
	tx.Batches = append(tx.Batches, txn.Batch{Partition: p, Batch: b.Commits})
	b.With.Locations, err = g.transactions.Commit(ctx, tx)
	if b.With.AckLost = errors.Is(err, txn.ErrAckLost); b.With.AckLost {
		return nil
	}
	return err
}

// offsetsPartition returns the partition that holds the groups' commits, or nil if there is none.
func (g *groups) offsetsPartition(ctx context.Context) (*partition.Partition, error) {
	p, err := g.engine.Internal(ctx, registry.OffsetsTopic, false)
	if p == nil {
		return nil, err
	}
	return p.Reader, g.engine.Coordinator.Settle(ctx, p) // or a commit that is decided would be passed over
}

func (g *groups) close() {
	g.unwatch()
	g.Close()
}

func (g *groups) writable(group string) error {
	if err := g.engine.Err(); err != nil || !g.engine.Registry.ReadOnly() {
		return err
	}
	return fmt.Errorf("group %q: %w", group, registry.ErrReadOnly)
}

// refresh has a read-only cluster catch up with the writer's commits.
func (g *groups) refresh(ctx context.Context) error {
	if !g.engine.Registry.ReadOnly() {
		return nil
	}
	return g.Offsets.Load(ctx)
}

// Groups lists the groups as they are now, or as last known if a read-only cluster cannot tell.
func (g *groups) Groups() []string {
	_ = g.refresh(context.Background())
	return g.Session.Groups()
}

func (g *groups) topic(name string) (membership.Topic, bool) {
	t, err := g.engine.Topic(name)
	if err != nil && !errors.Is(err, ErrNotFound) {
		t = g.engine.Topics()[name] // or it would seem to have been deleted
	}
	if t == nil {
		return membership.Topic{}, false
	}
	return membership.Topic{Name: name, ID: t.ID, Partitions: len(t.State().Partitions)}, true
}

func (g *groups) topicExists(name string, id int64) bool {
	return g.partition(Position{Topic: name, TopicID: id}) != nil
}

// partition returns nil if the position's topic has been deleted.
func (g *groups) partition(at Position) *partition.Partition {
	if p := g.engine.Partition(topicpart.Of(at)); p != nil {
		return p.Reader
	}
	return nil
}
