package membership

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/record"
)

const (
	maxMembers   = 1000
	maxNameBytes = 255
)

// A Session is a coordinator's service to one host, from Open to Close. It is
// safe for concurrent use.
type Session struct {
	config     group.Config
	attachment *hidden.Attachment // detached once the session is closed, and writing is 0
	assignor   group.Assignor
	store      group.OffsetStore
	topic      func(name string) (Topic, bool)
	logger     *slog.Logger
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	loading    turn
	planners   sync.WaitGroup
	writers    sync.WaitGroup

	mu       sync.Mutex // guards these, and all groups and members
	loaded   bool
	groups   map[string]*groupState
	watchers []*func(group string) // replaced, never changed
	writing  int                   // groups with a writer
}

// groupState is the shell around one group's ownership.
type groupState struct {
	name      string
	ownership ownership
	commits   commits
	members   map[group.MemberID]*Member // with those that wait for their first plan
	lastID    group.MemberID
	admin     turn // orders joins, seeks and deletes
	pins      int  // calls and goroutines at work on the group

	round    *round // changes that wait for a plan
	planning bool
	queue    []*write // waiting for the store
	writing  bool
	barrier  *write // the last write made under admin
}

func newSession(c group.Config, attachment *hidden.Attachment, host Host) *Session {
	s := &Session{
		config: c, attachment: attachment, assignor: c.Assignor, store: c.Offsets, topic: host.Topic, logger: host.Logger,
		loading: make(turn, 1), groups: map[string]*groupState{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if s.assignor == nil {
		s.assignor = group.Sticky
	}
	if s.store == nil {
		s.store = host.Offsets
	}
	if s.logger == nil {
		s.logger = slog.New(slog.DiscardHandler)
	}
	return s
}

// Close ends all memberships and frees the coordinator for another Open. It
// does not wait for an application's assignor or store, which may be its caller.
func (s *Session) Close() {
	s.mu.Lock()
	if s.ctx.Err() == nil {
		s.attachment.Closing()
		s.cancel()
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
		s.writers.Wait()
	}
}

// Groups lists the groups that have members or commits, by name.
func (s *Session) Groups() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.groups)), func(name string) bool { return s.groups[name].empty() })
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
		g = &groupState{name: name, ownership: newOwnership(), commits: commits{}, members: map[group.MemberID]*Member{}, admin: make(turn, 1)}
		s.groups[name] = g
	}
	g.pins++
	return g
}

func (s *Session) unpin(g *groupState) {
	if g.pins--; g.pins == 0 && g.empty() {
		delete(s.groups, g.name)
	}
}

func (g *groupState) empty() bool { return len(g.members) == 0 && len(g.commits) == 0 }

// announce wakes the members whose leases have changed.
func (g *groupState) announce() {
	for _, h := range g.ownership.news() {
		if m := g.members[h.id]; m != nil {
			m.wake()
		}
	}
}

var errClosed = fmt.Errorf("coordinator: %w", record.ErrClosed)

func checkName(group string) error {
	if group == "" {
		return fmt.Errorf("%w: the group name is empty", record.ErrInvalid)
	}
	if len(group) > maxNameBytes {
		return fmt.Errorf("%w: the group name has %d bytes, and the limit is %d", record.ErrInvalid, len(group), maxNameBytes)
	}
	return nil
}

// turn is a lock that can be held across slow calls, and waited for with a context.
type turn chan struct{}

func (s *Session) take(ctx context.Context, t turn) error {
	if s.ctx.Err() != nil {
		return errClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return errClosed
	}
}

func (t turn) release() { <-t }
