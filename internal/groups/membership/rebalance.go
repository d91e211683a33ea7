package membership

import (
	"fmt"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// A rebalance collects the joins and leaves that arrive before the next plan, so that many members that join at once cost
// a few plans and not one each.
type rebalance struct {
	joiners []*Member
	left    bool
	done    chan struct{}
}

// TopicsChanged tells the session that topics may have been created, deleted
// or given more partitions. It never blocks.
func (s *Session) TopicsChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		if len(g.members) > 0 && s.ctx.Err() == nil {
			s.nextRebalance(g)
		}
	}
}

// nextRebalance returns the rebalance that has yet to start. The session must be open.
func (s *Session) nextRebalance(g *groupState) *rebalance {
	if g.rebalance == nil {
		g.rebalance = &rebalance{done: make(chan struct{})}
	}
	if !g.planning {
		g.planning = true
		g.pins++
		s.planners.Go(func() { s.runRebalances(g) })
	}
	return g.rebalance
}

func (s *Session) runRebalances(g *groupState) {
	for {
		s.mu.Lock()
		r := g.rebalance
		g.rebalance = nil
		if r == nil || s.ctx.Err() != nil {
			g.planning = false
			s.unpin(g)
			s.mu.Unlock()
			return
		}
		for _, m := range r.joiners {
			if m.ended == nil {
				m.assignee = g.ownership.join(m.id, m.topics)
			}
		}
		names := g.ownership.subscribed()
		s.mu.Unlock()

		if err := s.replan(g, r, names); err != nil {
			s.logger.Error("rebalance failed", "group", g.name, "error", err)
		}
		close(r.done)
	}
}

// replan looks the topics up, and adopts a new plan if anything has changed. The host and the assignor run under no lock.
func (s *Session) replan(g *groupState, r *rebalance, names []string) error {
	topics := make([]Topic, 0, len(names))
	byName := make(map[string]Topic, len(names))
	for _, name := range names {
		if t, ok := s.topic(name); ok {
			topics, byName[name] = append(topics, t), t
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	changed := g.ownership.setTopics(topics)
	recreated := map[Topic]struct{}{}
	for _, m := range r.joiners {
		m.followTopics(byName, recreated)
	}
	if changed {
		for _, m := range g.members {
			m.followTopics(byName, recreated)
		}
	}
	for t := range recreated {
		s.storeBeginning(g, t)
	}
	g.announce()
	if len(g.ownership.assignees) == 0 || !changed && !r.left && len(r.joiners) == 0 {
		return nil
	}

	request, assignor := g.ownership.request(g.name), s.config.Assignor
	if assignor == nil {
		assignor = group.Sticky
	}
	s.mu.Unlock()
	plan, err := decide(assignor, request)
	s.mu.Lock()
	if err != nil {
		s.refuse(g, r, changed, err)
		return err
	}
	g.ownership.adopt(plan)
	g.announce()
	return nil
}

// refuse fails the joins that led to a bad plan. If there were none, it reports the error to all members.
func (s *Session) refuse(g *groupState, r *rebalance, topicsChanged bool, err error) {
	if len(r.joiners) == 0 {
		for _, m := range g.members {
			m.report(err)
		}
		return
	}
	for _, m := range r.joiners {
		m.end(err)
	}
	if (r.left || topicsChanged) && s.ctx.Err() == nil {
		s.nextRebalance(g).left = true // the others still need their plan
	}
}

// followTopics tells the member of its topics that were deleted, and adds those that are back to recreated.
func (m *Member) followTopics(now map[string]Topic, recreated map[Topic]struct{}) {
	if m.assignee == nil {
		return // it joins in a later rebalance, so its topics have not been looked up
	}
	for i, name := range m.topics {
		known, t := m.topicIDs[i], now[name]
		if known != t.ID && known != 0 {
			m.report(fmt.Errorf("group %q: topic %q was deleted: %w", m.group.name, name, log.ErrNotFound))
		}
		if known != t.ID && t.ID != 0 {
			recreated[t] = struct{}{}
		}
		m.topicIDs[i] = t.ID
	}
}

// storeBeginning stores that the group reads a recreated topic from offset 0, or a later member's Start would
// skip what was read but not committed. The partitions get no owner until the write has resolved.
func (s *Session) storeBeginning(g *groupState, t Topic) {
	if s.Offsets.HasIn(g.name, t) {
		return
	}
	start := make([]record.Position, t.Partitions)
	for n := range start {
		start[n] = record.Position{Topic: t.Name, TopicID: t.ID, Partition: n}
	}
	_, _ = s.enqueue(g, offsets.Advance, start, offsets.Extras{}) // if it fails, the first commit takes its place
}
