package membership

import (
	"fmt"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// round collects the changes that arrive before the next plan, so that a crowd
// of members costs a few plans and not one each.
type round struct {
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
			s.nextRound(g)
		}
	}
}

// nextRound returns the round that has yet to start. The session must be open.
func (s *Session) nextRound(g *groupState) *round {
	if g.round == nil {
		g.round = &round{done: make(chan struct{})}
	}
	if !g.planning {
		g.planning = true
		g.pins++
		s.planners.Go(func() { s.runRounds(g) })
	}
	return g.round
}

func (s *Session) runRounds(g *groupState) {
	for {
		s.mu.Lock()
		r := g.round
		g.round = nil
		if r == nil || s.ctx.Err() != nil {
			g.planning = false
			s.unpin(g)
			s.mu.Unlock()
			return
		}
		for _, m := range r.joiners {
			if m.ended == nil {
				m.holder = g.ownership.join(m.id, m.topics)
			}
		}
		names := g.ownership.subscribed()
		s.mu.Unlock()

		if err := s.rebalance(g, r, names); err != nil {
			s.logger.Error("rebalance failed", "group", g.name, "error", err)
		}
		close(r.done)
	}
}

// rebalance asks the host and the assignor, neither under the lock.
func (s *Session) rebalance(g *groupState, r *round, names []string) error {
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
	if len(g.ownership.holders) == 0 || !changed && !r.left && len(r.joiners) == 0 {
		return nil
	}

	request := g.ownership.request(g.name)
	s.mu.Unlock()
	plan, err := decide(s.assignor, request)
	s.mu.Lock()
	if err != nil {
		s.refuse(g, r, changed, err)
		return err
	}
	g.ownership.adopt(plan)
	g.announce()
	return nil
}

// refuse turns away those who asked for a plan that failed. If nobody did, all members hear of it.
func (s *Session) refuse(g *groupState, r *round, topicsChanged bool, err error) {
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
		s.nextRound(g).left = true // the others still need their plan
	}
}

// followTopics tells the member of its topics that were deleted, and adds those that are back to recreated.
func (m *Member) followTopics(now map[string]Topic, recreated map[Topic]struct{}) {
	if m.holder == nil {
		return // it waits for a later round, so now may lack its topics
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
	if g.commits.cover(t) {
		return
	}
	start := make([]record.Position, t.Partitions)
	for n := range start {
		start[n] = record.Position{Topic: t.Name, TopicID: t.ID, Partition: n}
	}
	_, _ = s.enqueue(g, advance, start) // if it fails, the first commit takes its place
}
