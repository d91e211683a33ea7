package membership

import (
	"context"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// write is one call to the store. Commits that wait side by side share one.
type write struct {
	kind writeKind
	next commits
	done chan struct{}
	err  error // set before done is closed
}

type writeKind int

const (
	advance   writeKind = iota // only positions past the durable ones
	rewind                     // only positions that are not
	overwrite                  // all positions
	erase                      // the whole group
)

// enqueue puts a write behind the group's earlier ones.
func (s *Session) enqueue(g *groupState, kind writeKind, next []record.Position) (*write, error) {
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	if n := len(g.queue); kind != advance || n == 0 || g.queue[n-1].kind != advance {
		g.queue = append(g.queue, &write{kind: kind, next: make(commits, len(next)), done: make(chan struct{})})
	}
	w := g.queue[len(g.queue)-1]
	for _, p := range next {
		k := keyOf(p)
		queued, ok := w.next[k]
		if !ok {
			g.ownership.beginSave(k)
		}
		if !ok || p.Offset > queued.Offset {
			w.next[k] = p
		}
	}
	if !g.writing {
		g.writing = true
		g.pins++
		s.writing++
		s.writers.Go(func() { s.writeQueue(g) })
	}
	return w, nil
}

// writeQueue runs apart from the callers, so that one who gives up leaves no
// write whose outcome the partition's next owner cannot know.
func (s *Session) writeQueue(g *groupState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(g.queue) > 0 {
		w := g.queue[0]
		g.queue[0], g.queue = nil, g.queue[1:]
		changes := w.changes(g.commits)
		if len(changes) > 0 || w.kind == erase {
			s.mu.Unlock()
			w.err = s.save(g, w.kind, changes)
			s.mu.Lock()
		}
		for k := range w.next {
			g.ownership.endSave(k)
		}
		g.announce()
		close(w.done)
	}
	g.writing = false
	s.unpin(g)
	if s.writing--; s.writing == 0 && s.ctx.Err() != nil {
		s.attachment.Detach()
	}
}

func (w *write) changes(durable commits) []record.Position {
	changes := make([]record.Position, 0, len(w.next))
	for k, p := range w.next {
		old, ok := durable.get(k)
		if w.kind == advance && ok && p.Offset <= old.Offset || w.kind == rewind && (p.Offset > old.Offset || p == old) {
			continue
		}
		changes = append(changes, p)
	}
	return changes
}

// save is the commit point. Memory follows the store, so a crash in between
// leaves a commit that is durable but was never acknowledged.
func (s *Session) save(g *groupState, kind writeKind, changes []record.Position) error {
	if err := s.callStore(g.name, kind, changes); err != nil {
		if s.ctx.Err() != nil {
			err = fmt.Errorf("%w: %w", errClosed, err)
		}
		return fmt.Errorf("group %q: store commits: %w", g.name, err)
	}
	s.mu.Lock()
	if kind == erase {
		clear(g.commits)
	}
	before := len(g.commits)
	for _, p := range changes {
		g.commits.put(p)
	}
	var held []key
	if bits.Len(uint(len(g.commits))) > bits.Len(uint(before)) { // seldom, so that it costs no more than the commits did
		held = slices.Collect(maps.Keys(g.commits))
	}
	s.mu.Unlock()
	s.forgetDeleted(g, held)
	s.tellWatchers(g.name)
	return nil
}

// forgetDeleted drops those of these commits whose topics are gone. A topic id is never used again.
func (s *Session) forgetDeleted(g *groupState, held []key) {
	for _, k := range held {
		if t, _ := s.topic(k.topic); k.topicID != 0 && k.topicID != t.ID {
			s.mu.Lock()
			delete(g.commits, k)
			s.mu.Unlock()
		}
	}
}

func (s *Session) callStore(group string, kind writeKind, changes []record.Position) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: offset store %T panicked: %v", record.ErrInvalid, s.store, p)
		}
	}()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if kind == erase {
		return s.store.Delete(s.ctx, group)
	}
	sortPositions(changes)
	return s.store.Save(s.ctx, group, append([]record.Position(nil), changes...))
}

func (s *Session) awaitWrite(ctx context.Context, g *groupState, w *write) error {
	if err := s.await(ctx, w.done); err != nil {
		return fmt.Errorf("group %q: store commits: %w: %w", g.name, log.ErrUnknownOutcome, err)
	}
	return w.err
}

func (s *Session) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
}
