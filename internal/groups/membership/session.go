package membership

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const maxMembers = 1000

// A Session is a coordinator's service to one host, from Open to Close. It is
// safe for concurrent use.
type Session struct {
	Offsets *offsets.Table // for reading: writes go through the session, which checks who may make them

	config     group.Config
	attachment *hidden.Attachment // detached once the session is closed, and writing is 0
	topic      func(name string) (Topic, bool)
	logger     *slog.Logger
	ctx        context.Context // ends at Close, with errClosed as its cause
	cancel     context.CancelCauseFunc
	planners   sync.WaitGroup

	mu      sync.Mutex // guards these, and all groups and members; taken before the offsets table's
	groups  map[string]*groupState
	writing int // writes to Offsets that have not resolved
}

// groupState is one group's members, and the goroutines and locks around its ownership.
type groupState struct {
	name      string
	ownership ownership
	members   map[group.MemberID]*Member // with those that wait for their first plan
	lastID    group.MemberID
	pins      int // calls, goroutines and writes at work on the group

	admin      wake.Lock      // orders joins, seeks and deletes
	adminWrite *offsets.Write // the last write made under admin

	rebalance *rebalance // changes that wait for a plan
	planning  bool
}

// Close ends all memberships and frees the coordinator for another Open. It
// does not wait for an application's assignor or store, which may be its caller.
func (s *Session) Close() {
	s.mu.Lock()
	if s.ctx.Err() == nil {
		s.attachment.Closing()
		s.cancel(errClosed)
		for _, g := range s.groups {
			for _, m := range g.members {
				m.end(errClosed)
			}
		}
		if s.writing == 0 {
			s.attachment.Detach()
		}
	}
	s.mu.Unlock()
	if s.config.Assignor == nil {
		s.planners.Wait()
	}
	if s.config.Offsets == nil {
		s.Offsets.AwaitAll()
	}
}

// Groups lists the groups that have members or commits, by name.
func (s *Session) Groups() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.Offsets.Groups()
	for name, g := range s.groups {
		if len(g.members) > 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Members counts a group's members.
func (s *Session) Members(group string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[group]; g != nil {
		return len(g.members)
	}
	return 0
}

// pin returns the named group, made if missing, and keeps it until unpin.
func (s *Session) pin(name string) *groupState {
	g := s.groups[name]
	if g == nil {
		g = &groupState{name: name, ownership: newOwnership(), members: map[group.MemberID]*Member{}, admin: wake.NewLock()}
		s.groups[name] = g
	}
	g.pins++
	return g
}

// unpin keeps an empty group that has commits, so that its member and lease ids are not issued again.
func (s *Session) unpin(g *groupState) {
	if g.pins--; g.pins == 0 && len(g.members) == 0 && !s.Offsets.Has(g.name) {
		delete(s.groups, g.name)
	}
}

// announce wakes the members whose leases have changed.
func (g *groupState) announce() {
	for _, id := range g.ownership.affected {
		if m := g.members[id]; m != nil {
			wake.Offer(m.changed)
		}
	}
	g.ownership.affected = nil
}

var errClosed = fmt.Errorf("coordinator: %w", record.ErrClosed)
