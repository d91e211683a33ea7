package membership

import (
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// enqueue hands a write to the offsets table. Its partitions get no new owner until it has resolved, so that the next
// owner starts at its result. The caller holds s.mu.
func (s *Session) enqueue(g *groupState, kind offsets.Kind, next []record.Position, extras offsets.Extras) (*offsets.Write, error) {
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	g.pins++
	s.writing++
	for _, p := range next {
		g.ownership.beginSave(topicpart.Of(p))
	}
	return s.Offsets.EnqueueWith(g.name, kind, next, extras, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, p := range next {
			g.ownership.endSave(topicpart.Of(p))
		}
		g.announce()
		s.endWrite(g)
	}), nil
}

func (s *Session) endWrite(g *groupState) {
	s.unpin(g)
	if s.writing--; s.writing == 0 && s.ctx.Err() != nil {
		s.attachment.Detach()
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
	return s.writeIfEmpty(ctx, name, offsets.Overwrite, slices.Clone(to))
}

// Delete forgets a group's commits. It is [log.ErrConflict] while the group
// has members, and [log.ErrNotFound] if there is no such group.
func (s *Session) Delete(ctx context.Context, name string) error {
	return s.writeIfEmpty(ctx, name, offsets.Delete, nil)
}

// writeIfEmpty changes the commits of a group that has no members.
func (s *Session) writeIfEmpty(ctx context.Context, name string, kind offsets.Kind, next []record.Position) error {
	return s.administer(ctx, name, func(g *groupState) error {
		if n := s.Members(name); n > 0 {
			return fmt.Errorf("group %q: %w: it still has members (%d)", name, log.ErrConflict, n)
		}
		if kind == offsets.Delete && !s.Offsets.Has(name) {
			return fmt.Errorf("group %q: %w", name, log.ErrNotFound)
		}
		return s.writeAsAdmin(ctx, g, kind, next)
	})
}

// administer runs f while nobody else can join, seek or delete the group. It first waits for the previous such call's
// write, which is still under way if that caller gave up.
func (s *Session) administer(ctx context.Context, name string, f func(*groupState) error) error {
	if err := offsets.CheckName(name); err != nil {
		return err
	}
	if err := s.Offsets.EnsureLoaded(ctx); err != nil {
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

	if err := g.admin.LockWhile(ctx, s.ctx); err != nil {
		return err
	}
	defer g.admin.Unlock()
	if g.adminWrite != nil {
		if err := wake.Await(ctx, s.ctx, g.adminWrite.Done()); err != nil {
			return err
		}
		g.adminWrite = nil
	}
	return f(g)
}

func (s *Session) writeAsAdmin(ctx context.Context, g *groupState, kind offsets.Kind, next []record.Position) error {
	s.mu.Lock()
	w, err := s.enqueue(g, kind, next, offsets.Extras{})
	s.mu.Unlock()
	if err != nil {
		return err
	}
	g.adminWrite = w
	return s.Offsets.Await(ctx, w)
}
