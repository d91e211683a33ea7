package membership

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const defaultMaxPollTime = 5 * time.Minute

// MemberConfig configures a [Member].
type MemberConfig struct {
	Group  string
	Topics []string
	// Start gives a position for each partition of Topics. It is called only if the group is
	// new to one of them, and its answer for those topics is stored. A partition with no stored
	// position, such as one added later, starts at offset 0. So do all if Start is nil.
	Start func(context.Context) ([]record.Position, error)
	// MaxPollTime is how long the member may stay out of a poll and live. 0: 5 minutes.
	MaxPollTime time.Duration
}

// Join adds a member to a group. It waits for the plan that includes the
// member, but not for others to give up their partitions.
func (s *Session) Join(ctx context.Context, c MemberConfig) (*Member, error) {
	switch err := offsets.CheckName(c.Group); {
	case s.ctx.Err() != nil:
		return nil, errClosed
	case err != nil:
		return nil, err
	case len(c.Topics) == 0:
		return nil, fmt.Errorf("group %q: %w: Topics is empty", c.Group, record.ErrInvalid)
	case c.MaxPollTime < 0:
		return nil, fmt.Errorf("group %q: %w: MaxPollTime is %v", c.Group, record.ErrInvalid, c.MaxPollTime)
	}
	m := s.newMember(c)
	topics, err := s.lookUp(c.Group, m.topics)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		m.topicIDs = append(m.topicIDs, t.ID)
	}
	return s.admit(ctx, m, c, topics)
}

// Rejoin adds a member in place of one that has died. Unlike Join, it succeeds if a topic has been deleted meanwhile:
// the new member's Err reports that once.
func (m *Member) Rejoin(ctx context.Context, c MemberConfig) (*Member, error) {
	s := m.session
	successor := s.newMember(c)
	s.mu.Lock()
	successor.topicIDs, successor.unreported = slices.Clone(m.topicIDs), m.unreported
	s.mu.Unlock()
	topics, err := s.lookUp(c.Group, successor.topics)
	if err != nil || !slices.EqualFunc(topics, successor.topicIDs, func(t Topic, id int64) bool { return t.ID == id }) {
		topics = nil // a topic was deleted or recreated, and Start does not apply to a new one
	}
	return s.admit(ctx, successor, c, topics)
}

// admit stores the start of those topics that are new to the group, and waits for the member's first plan.
func (s *Session) admit(ctx context.Context, m *Member, c MemberConfig, topics []Topic) (*Member, error) {
	var first *rebalance
	err := s.administer(ctx, c.Group, func(g *groupState) error {
		s.mu.Lock()
		err := s.awaitWire(ctx, g)
		s.mu.Unlock()
		if err != nil {
			return err
		}
		if s.Members(g.name) >= maxMembers {
			return fmt.Errorf("group %q: %w: it has %d members, which is the limit", g.name, record.ErrInvalid, maxMembers)
		}
		if err := s.storeStart(ctx, g, topics, c.Start); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err := s.awaitWire(ctx, g); err != nil {
			return err
		}
		if s.ctx.Err() != nil {
			return errClosed
		}
		g.lastID++
		m.id, m.group = g.lastID, g
		g.members[m.id] = m
		first = s.nextRebalance(g)
		first.joiners = append(first.joiners, m)
		return nil
	})
	if err != nil {
		return nil, err
	}

	err = wake.Await(ctx, s.ctx, first.done)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = cmp.Or(m.ended, err); err != nil {
		m.depart(err)
		return nil, err
	}
	m.startClock()
	return m, nil
}

func (s *Session) newMember(c MemberConfig) *Member {
	return &Member{
		session:     s,
		topics:      slices.Compact(slices.Sorted(slices.Values(c.Topics))),
		maxPollTime: cmp.Or(c.MaxPollTime, defaultMaxPollTime),
		changed:     make(chan struct{}, 1),
	}
}

func (s *Session) lookUp(group string, names []string) ([]Topic, error) {
	var topics []Topic
	for _, name := range names {
		t, ok := s.topic(name)
		if !ok {
			return nil, fmt.Errorf("group %q: topic %q: %w", group, name, log.ErrNotFound)
		}
		topics = append(topics, t)
	}
	return topics, nil
}

// storeStart makes the start durable before anything is read, so that "latest"
// is not resolved again, and later, after a crash.
func (s *Session) storeStart(ctx context.Context, g *groupState, topics []Topic, resolve func(context.Context) ([]record.Position, error)) error {
	fresh := map[string]Topic{}
	s.mu.Lock()
	for _, t := range topics {
		if !s.Offsets.HasIn(g.name, t) && !g.reads(t.Name) {
			fresh[t.Name] = t
		}
	}
	s.mu.Unlock()
	if len(fresh) == 0 || resolve == nil {
		return nil
	}
	all, err := resolve(ctx)
	if err != nil {
		return fmt.Errorf("group %q: resolve Start: %w", g.name, err)
	}
	var start []record.Position
	for _, p := range all {
		if t, ok := fresh[p.Topic]; ok {
			p.TopicID = cmp.Or(p.TopicID, t.ID)
			start = append(start, p)
		}
	}
	return s.writeAsAdmin(ctx, g, offsets.Overwrite, start)
}

// reads reports whether any member subscribes to the topic.
func (g *groupState) reads(topic string) bool {
	for _, m := range g.members {
		if _, ok := slices.BinarySearch(m.topics, topic); ok {
			return true
		}
	}
	return false
}
