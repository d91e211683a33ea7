package offsets

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const maxNameBytes = 255

// Topic is what groups need to know of a topic.
type Topic struct {
	Name       string
	ID         int64 // not 0, and new when the topic is recreated
	Partitions int
}

// A Table holds every group's durable commits. They belong to a topic id, so a recreated topic inherits none, and they
// never expire. It is safe for concurrent use, and calls nothing outside itself under its mutex.
type Table struct {
	ctx      context.Context
	store    group.OffsetStore
	own      *Store // store, unless that is the application's
	topic    func(name string) (Topic, bool)
	watchers wake.Callbacks[func(group string)]
	writers  sync.WaitGroup

	loading wake.Lock // guards loaded
	loaded  bool

	mu     sync.Mutex
	groups map[string]commits  // none is empty
	queues map[string][]*Write // a group has an entry while its writer runs
	wireState
}

// NewTable returns a table that has yet to be loaded. Once ctx has ended, its waits and writes fail with ctx's cause.
func NewTable(ctx context.Context, store group.OffsetStore, topic func(name string) (Topic, bool)) *Table {
	own, _ := store.(*Store)
	return &Table{ctx: ctx, store: store, own: own, topic: topic, loading: wake.NewLock(), groups: map[string]commits{}, queues: map[string][]*Write{}}
}

// commits is one group's positions. A store that keeps no topic ids gives them with id 0, which matches any id.
type commits map[topicpart.Key]record.Position

func (c commits) get(k topicpart.Key) (record.Position, bool) {
	p, ok := c[k]
	if !ok {
		p, ok = c[withoutID(k)]
	}
	return k.At(p.Offset, p.Epoch), ok
}

func (c commits) put(p record.Position) {
	delete(c, withoutID(topicpart.Of(p)))
	c[topicpart.Of(p)] = p
}

func withoutID(k topicpart.Key) topicpart.Key {
	k.TopicID = 0
	return k
}

// CheckName refuses what cannot be a group's name.
func CheckName(group string) error {
	if group == "" {
		return fmt.Errorf("%w: the group name is empty", record.ErrInvalid)
	}
	if len(group) > maxNameBytes {
		return fmt.Errorf("%w: the group name has %d bytes, and the limit is %d", record.ErrInvalid, len(group), maxNameBytes)
	}
	return nil
}

// Load replaces the commits with the store's. A read-only cluster calls it to follow another process.
func (t *Table) Load(ctx context.Context) error { return t.load(ctx, true) }

// EnsureLoaded is Load, unless one has succeeded.
func (t *Table) EnsureLoaded(ctx context.Context) error { return t.load(ctx, false) }

func (t *Table) load(ctx context.Context, again bool) error {
	if err := t.loading.LockWhile(ctx, t.ctx); err != nil {
		return err
	}
	defer t.loading.Unlock()
	if t.loaded && !again {
		return nil
	}
	stored, err := t.store.Load(ctx)
	if err != nil {
		return fmt.Errorf("load group commits: %w", err)
	}
	groups := make(map[string]commits, len(stored))
	for name, positions := range stored {
		for _, p := range positions {
			if p.Topic == "" || p.Partition < 0 || p.Offset < 0 {
				return fmt.Errorf("load group commits: %w: the offset store has topic %q partition %d offset %d for group %q",
					record.ErrInvalid, p.Topic, p.Partition, p.Offset, name)
			}
			if groups[name] == nil {
				groups[name] = make(commits, len(positions))
			}
			groups[name][topicpart.Of(p)] = p
		}
	}

	t.mu.Lock()
	changed := t.groups
	maps.Copy(changed, groups)
	t.groups, t.loaded = groups, true
	t.loadWire()
	t.mu.Unlock()
	for name := range changed {
		t.tellWatchers(name)
	}
	return nil
}

// Groups lists the groups that have commits, in no order.
func (t *Table) Groups() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.groups))
}

// Has reports whether a group has any commit.
func (t *Table) Has(group string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.groups[group] != nil
}

// HasIn reports whether a group has a commit in any partition of a topic.
func (t *Table) HasIn(group string, topic Topic) bool {
	for n := range topic.Partitions {
		if _, ok := t.Committed(group, topic.Name, topic.ID, n); ok {
			return true
		}
	}
	return false
}

// Committed returns a group's commit in one partition, or else offset 0 and false. It never waits.
func (t *Table) Committed(group, topic string, topicID int64, partition int) (record.Position, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.groups[group].get(topicpart.Key{Topic: topic, TopicID: topicID, Partition: partition})
}

// Remembers reports whether the store also keeps which records past a commit are finished.
func (t *Table) Remembers() bool { return t.own != nil }

// Past returns a copy of what a group knows past its commit in one partition, or nil if that is nothing.
func (t *Table) Past(group string, at topicpart.Key) (past *unfinished.Stored) {
	if t.own != nil {
		t.own.look(group, at, func(s *unfinished.Stored) { past = s.Clone() })
	}
	return past
}

// Frontier is the size of what Past would return: its frontier, or 0, and how many records before that are unfinished.
func (t *Table) Frontier(group string, at topicpart.Key) (offset int64, listed int) {
	if t.own != nil {
		t.own.look(group, at, func(s *unfinished.Stored) { offset, listed = s.Frontier.Offset, s.Len() })
	}
	return offset, listed
}

// Commits returns a group's commits in topics that exist, by topic and partition.
func (t *Table) Commits(ctx context.Context, group string) ([]record.Position, error) {
	if err := CheckName(group); err != nil {
		return nil, err
	}
	if err := t.EnsureLoaded(ctx); err != nil {
		return nil, err
	}
	t.mu.Lock()
	all := slices.Collect(maps.Values(t.groups[group]))
	t.mu.Unlock()

	slices.SortFunc(all, byPartition)
	var current []record.Position
	var topic Topic
	for _, p := range all {
		if topic.Name != p.Topic {
			topic, _ = t.topic(p.Topic)
		}
		if p.Partition >= topic.Partitions || p.TopicID != 0 && p.TopicID != topic.ID {
			continue
		}
		if n := len(current) - 1; n >= 0 && current[n].Topic == p.Topic && current[n].Partition == p.Partition {
			current = current[:n] // a position with a topic id replaces one without
		}
		p.TopicID = topic.ID
		current = append(current, p)
	}
	return current, nil
}

// Watch calls f after a group's commits have changed. f must not block.
func (t *Table) Watch(f func(group string)) (stop func()) { return t.watchers.Add(f) }

func (t *Table) tellWatchers(group string) {
	for f := range t.watchers.All {
		f(group)
	}
}

func byPartition(a, b record.Position) int { return topicpart.Of(a).Compare(topicpart.Of(b)) }
