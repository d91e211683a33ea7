package membership

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/attach"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const maxMembers = 1000

// hostLoadWait is how long Open waits for the host's store, before it leaves loading to the first call that needs it.
const hostLoadWait = 15 * time.Second

// Topic is what a session needs to know of a topic.
type Topic = offsets.Topic

// Host is what a coordinator needs from the cluster that it serves.
type Host struct {
	// Topic looks a topic up. Call [Session.TopicsChanged] when its answers change.
	Topic func(name string) (Topic, bool)
	// Offsets is used if the coordinator has no store of its own. Failing to load it does
	// not fail Open, so that the host can still repair it; calls that need commits try again.
	Offsets group.OffsetStore
	// BeforeLoad, if set, lets the host tell the table of transactions that end while it loads.
	BeforeLoad func(*offsets.Table)
	Logger     *slog.Logger // nil: silent
}

// A Session is a coordinator's service to one host, from Open to Close. It is
// safe for concurrent use.
type Session struct {
	Offsets *offsets.Table // for reading: writes go through the session, which checks who may make them

	config     group.Config
	attachment *attach.Attachment // detached once the session is closed, and writing is 0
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

	wireState
}

// Open loads a coordinator's commits, and has it serve host until the session is closed.
func Open(ctx context.Context, c *group.Coordinator, host Host) (*Session, error) {
	// This waits for a save left over from the last session, which could otherwise land on a newer commit.
	part := hidden.Of(c)
	attachment, err := part.Attach(ctx)
	if err != nil {
		return nil, fmt.Errorf("coordinator: %w", err)
	}
	s := &Session{
		config: part.Config, attachment: attachment, topic: host.Topic, groups: map[string]*groupState{},
		logger: cmp.Or(host.Logger, slog.New(slog.DiscardHandler)),
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	store := s.config.Offsets
	if store == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hostLoadWait)
		defer cancel()
		store = host.Offsets
	}
	s.Offsets = offsets.NewTable(s.ctx, store, host.Topic)
	if host.BeforeLoad != nil {
		host.BeforeLoad(s.Offsets)
	}
	if err := s.Offsets.Load(ctx); err != nil {
		if s.config.Offsets != nil {
			s.Close()
			return nil, err
		}
		s.logger.Error("consumer groups are unavailable", "error", err)
	}
	return s, nil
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
		if len(g.members)+g.wireMembers > 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Members counts a group's members, of either kind.
func (s *Session) Members(group string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[group]; g != nil {
		return len(g.members) + g.wireMembers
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
	if g.pins--; g.pins == 0 && len(g.members)+g.wireMembers == 0 && !s.Offsets.Has(g.name) {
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
