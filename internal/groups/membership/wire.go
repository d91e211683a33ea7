package membership

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
)

// The Kafka listener runs its members itself. The session only keeps a group to one kind of member at a time.

// SetWireMembers says how many of Kafka's clients a group has. It reports false, and does nothing, if it has Go members.
func (s *Session) SetWireMembers(name string, n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.pin(name)
	defer s.unpin(g)
	if len(g.members) > 0 {
		return false
	}
	g.wireMembers = n
	return true
}

// WriteForWire queues a Kafka client's commits, and does not wait. It is [log.ErrConflict] while the group has Go members.
func (s *Session) WriteForWire(name string, w offsets.WireWrite) (*offsets.Write, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	if g := s.groups[name]; g != nil && len(g.members) > 0 {
		return nil, fmt.Errorf("group %q: %w: it has Go members", name, log.ErrConflict)
	}
	g := s.pin(name)
	s.writing++
	g.wireWrites++
	return s.Offsets.EnqueueForWire(name, w, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		g.wireWrites--
		g.wireWritten.Broadcast()
		s.endWrite(g)
	}), nil
}

// awaitWire returns once Kafka's clients have left a group and their commits have resolved, so that a Go member starts
// at their result. The caller holds s.mu.
func (s *Session) awaitWire(ctx context.Context, g *groupState) error {
	for g.wireWrites > 0 && g.wireMembers == 0 {
		if err := g.wireWritten.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	if g.wireMembers > 0 || s.Offsets.InTransaction(g.name) {
		return fmt.Errorf("group %q: %w: Kafka clients are its members, or have its commits in an open transaction", g.name, log.ErrConflict)
	}
	return nil
}

// wireState is what a group knows of Kafka's clients.
type wireState struct {
	wireMembers, wireWrites int
	wireWritten             wake.Signal
}

// A MemberView is a Go member at one moment.
type MemberView struct {
	ID     group.MemberID
	Topics []string
	Owned  []topicpart.Key // sorted
}

// GoMembers describes a group's Go members, oldest first.
func (s *Session) GoMembers(name string) (views []MemberView) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[name]
	if g == nil {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		m := g.members[id]
		view := MemberView{ID: id, Topics: m.topics}
		if m.assignee != nil {
			for a := range m.assignee.held {
				view.Owned = append(view.Owned, a.Key)
			}
		}
		slices.SortFunc(view.Owned, topicpart.Key.Compare)
		views = append(views, view)
	}
	return views
}
