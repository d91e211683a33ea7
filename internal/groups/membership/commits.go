package membership

import (
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// commits is a group's durable positions.
type commits map[key]record.Position

func keyOf(p record.Position) key { return key{p.Topic, p.TopicID, p.Partition} }

// get also accepts a position from a store that keeps no topic ids.
func (c commits) get(k key) (record.Position, bool) {
	p, ok := c[k]
	if !ok {
		p, ok = c[key{k.topic, 0, k.partition}]
	}
	p.Topic, p.TopicID, p.Partition = k.topic, k.topicID, k.partition
	return p, ok
}

func (c commits) put(p record.Position) {
	delete(c, key{p.Topic, 0, p.Partition})
	c[keyOf(p)] = p
}

// cover reports whether any partition of t has a commit.
func (c commits) cover(t Topic) bool {
	for n := range t.Partitions {
		if _, ok := c.get(key{t.Name, t.ID, n}); ok {
			return true
		}
	}
	return false
}

// Load reads the commits from the store again. It is for a read-only host that
// follows another process's commits; a session that writes needs none after Open.
func (s *Session) Load(ctx context.Context) error { return s.load(ctx, true) }

func (s *Session) load(ctx context.Context, again bool) error {
	if err := s.take(ctx, s.loading); err != nil {
		return err
	}
	defer s.loading.release()
	if s.loaded && !again {
		return nil
	}
	stored, err := s.store.Load(ctx)
	if err != nil {
		return fmt.Errorf("load group commits: %w", err)
	}
	loaded := make(map[string]commits, len(stored))
	for name, positions := range stored {
		loaded[name] = make(commits, len(positions))
		for _, p := range positions {
			if p.Topic == "" || p.Partition < 0 || p.Offset < 0 {
				return fmt.Errorf("load group commits: %w: the offset store has topic %q partition %d offset %d for group %q",
					record.ErrInvalid, p.Topic, p.Partition, p.Offset, name)
			}
			loaded[name][keyOf(p)] = p
		}
	}

	s.mu.Lock()
	s.loaded = true
	for name := range s.groups {
		if loaded[name] == nil {
			loaded[name] = commits{}
		}
	}
	for name, c := range loaded {
		g := s.pin(name)
		g.commits = c
		s.unpin(g)
	}
	s.mu.Unlock()
	for name := range loaded {
		s.tellWatchers(name)
	}
	return nil
}

// Commits returns a group's durable positions in topics that exist, by topic and partition.
func (s *Session) Commits(ctx context.Context, group string) ([]record.Position, error) {
	if err := checkName(group); err != nil {
		return nil, err
	}
	if err := s.load(ctx, false); err != nil {
		return nil, err
	}
	var all []record.Position
	s.mu.Lock()
	if g := s.groups[group]; g != nil {
		for _, p := range g.commits {
			all = append(all, p)
		}
	}
	s.mu.Unlock()

	sortPositions(all)
	var current []record.Position
	var t Topic
	for _, p := range all {
		if t.Name != p.Topic {
			t, _ = s.topic(p.Topic)
		}
		if p.Partition >= t.Partitions || p.TopicID != 0 && p.TopicID != t.ID {
			continue
		}
		if n := len(current) - 1; n >= 0 && current[n].Topic == p.Topic && current[n].Partition == p.Partition {
			current = current[:n] // a position with a topic id replaces one without
		}
		p.TopicID = t.ID
		current = append(current, p)
	}
	return current, nil
}

// Committed returns a group's durable position in one partition. It never waits.
func (s *Session) Committed(group, topic string, topicID int64, partition int) (record.Position, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[group]; g != nil {
		return g.commits.get(key{topic, topicID, partition})
	}
	return record.Position{}, false
}

// Watch calls f, under no lock, after a group's durable commits have changed. It must not block.
func (s *Session) Watch(f func(group string)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(slices.Clip(s.watchers), &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers = slices.DeleteFunc(slices.Clone(s.watchers), func(w *func(string)) bool { return w == &f })
	}
}

func (s *Session) tellWatchers(group string) {
	s.mu.Lock()
	watchers := s.watchers
	s.mu.Unlock()
	for _, f := range watchers {
		(*f)(group)
	}
}

// Seek sets a group's commits for these partitions, forwards or backwards. It
// is [log.ErrConflict] while the group has members.
func (s *Session) Seek(ctx context.Context, name string, to []record.Position) error {
	for _, p := range to {
		t, ok := s.topic(p.Topic)
		if !ok || t.ID != p.TopicID {
			return fmt.Errorf("group %q: topic %q with id %d: %w", name, p.Topic, p.TopicID, log.ErrNotFound)
		}
		if p.Partition < 0 || p.Partition >= t.Partitions || p.Offset < 0 {
			return fmt.Errorf("group %q: %w: cannot seek topic %q partition %d to offset %d", name, record.ErrInvalid, p.Topic, p.Partition, p.Offset)
		}
	}
	return s.administer(ctx, name, func(g *groupState) error {
		if err := s.checkIdle(name); err != nil {
			return err
		}
		return s.writeAsAdmin(ctx, g, overwrite, to)
	})
}

// Delete forgets a group's commits. It is [log.ErrConflict] while the group
// has members, and [log.ErrNotFound] if there is no such group.
func (s *Session) Delete(ctx context.Context, name string) error {
	return s.administer(ctx, name, func(g *groupState) error {
		if err := s.checkIdle(name); err != nil {
			return err
		}
		s.mu.Lock()
		missing := g.empty()
		s.mu.Unlock()
		if missing {
			return fmt.Errorf("group %q: %w", name, log.ErrNotFound)
		}
		return s.writeAsAdmin(ctx, g, erase, nil)
	})
}

func (s *Session) checkIdle(group string) error {
	if n := s.Members(group); n > 0 {
		return fmt.Errorf("group %q: %w: it still has members (%d)", group, log.ErrConflict, n)
	}
	return nil
}

// administer runs f while nobody else can join, seek or delete the group, and
// once whatever the last such caller gave up waiting for has resolved.
func (s *Session) administer(ctx context.Context, name string, f func(*groupState) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	if err := s.load(ctx, false); err != nil {
		return err
	}
	s.mu.Lock()
	g := s.pin(name)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unpin(g)
	}()

	if err := s.take(ctx, g.admin); err != nil {
		return err
	}
	defer g.admin.release()
	if g.barrier != nil {
		if err := s.await(ctx, g.barrier.done); err != nil {
			return err
		}
		g.barrier = nil
	}
	return f(g)
}

func (s *Session) writeAsAdmin(ctx context.Context, g *groupState, kind writeKind, next []record.Position) error {
	s.mu.Lock()
	w, err := s.enqueue(g, kind, next)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	g.barrier = w
	return s.awaitWrite(ctx, g, w)
}

func sortPositions(ps []record.Position) {
	slices.SortFunc(ps, func(a, b record.Position) int { return keyOf(a).compare(keyOf(b)) })
}
