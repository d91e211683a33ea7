package membership

import (
	"slices"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/topicpart"
)

// ownership is one group's rebalance protocol, as a state machine with no I/O,
// clock or goroutine. Its rule: a partition has one owner at most, and gets the
// next only when the last has released it and every commit for it has resolved.
type ownership struct {
	assignees   []*assignee              // oldest first
	topics      []Topic                  // by name
	assignments map[string][]*assignment // by topic and partition
	saving      map[topicpart.Key]int    // commits under way
	lastLease   int64
	affected    []group.MemberID // whose leases have changed; the caller empties it
}

// An assignee is a member as the protocol sees it.
type assignee struct {
	id     group.MemberID
	topics []string // sorted
	held   map[*assignment]struct{}
}

// An assignment says who owns one partition, and who is meant to.
type assignment struct {
	topicpart.Key
	owner  *assignee
	target *assignee // the owner according to the plan
	lease  int64
	shown  bool // the owner knows of its lease, so may have read under it
}

func newOwnership() ownership {
	return ownership{assignments: map[string][]*assignment{}, saving: map[topicpart.Key]int{}}
}

// join adds a member, which owns nothing until the next plan.
func (o *ownership) join(id group.MemberID, topics []string) *assignee {
	h := &assignee{id: id, topics: topics, held: map[*assignment]struct{}{}}
	o.assignees = append(o.assignees, h)
	return h
}

// leave removes a member and ends its leases.
func (o *ownership) leave(h *assignee) {
	o.assignees = slices.DeleteFunc(o.assignees, func(other *assignee) bool { return other == h })
	for _, name := range h.topics {
		for _, s := range o.assignments[name] {
			if s.target == h {
				s.target = nil
			}
		}
	}
	for s := range h.held {
		o.vacate(s)
	}
}

// subscribed lists the topics that any member wants, by name.
func (o *ownership) subscribed() []string {
	var names, last []string
	for _, h := range o.assignees {
		if !slices.Equal(h.topics, last) {
			names, last = append(names, h.topics...), h.topics
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// setTopics reports whether the topics changed. Leases on those that are gone end at once.
func (o *ownership) setTopics(topics []Topic) bool {
	if slices.Equal(topics, o.topics) {
		return false
	}
	old := o.assignments
	o.topics, o.assignments = topics, make(map[string][]*assignment, len(topics))
	for _, t := range topics {
		var assignments []*assignment
		if kept := old[t.Name]; len(kept) > 0 && kept[0].TopicID == t.ID {
			n := min(len(kept), t.Partitions)
			assignments, old[t.Name] = kept[:n:n], kept[n:]
		}
		for n := len(assignments); n < t.Partitions; n++ {
			assignments = append(assignments, &assignment{Key: topicpart.Key{Topic: t.Name, TopicID: t.ID, Partition: n}})
		}
		o.assignments[t.Name] = assignments
	}
	for _, assignments := range old {
		for _, s := range assignments {
			s.target = nil
			o.vacate(s)
		}
	}
	return true
}

// request describes the group to an assignor.
func (o *ownership) request(name string) group.AssignRequest {
	r := group.AssignRequest{Group: name, Members: make([]group.Subscription, len(o.assignees))}
	byAssignee := make(map[*assignee]*group.Subscription, len(o.assignees))
	for i, h := range o.assignees {
		r.Members[i] = group.Subscription{ID: h.id, Topics: h.topics, Owned: make([]group.Partition, 0, len(h.held))}
		byAssignee[h] = &r.Members[i]
	}
	for _, t := range o.topics {
		r.Topics = append(r.Topics, group.Topic{Name: t.Name, Partitions: t.Partitions})
		for _, s := range o.assignments[t.Name] {
			if m := byAssignee[s.target]; m != nil {
				m.Owned = append(m.Owned, group.Partition{Topic: s.Topic, Partition: s.Partition})
			}
		}
	}
	return r
}

// adopt makes plan the goal. What it gives to members that have since left waits for the next one.
func (o *ownership) adopt(plan owners) {
	byID := make(map[group.MemberID]*assignee, len(o.assignees))
	for _, h := range o.assignees {
		byID[h.id] = h
	}
	for _, t := range o.topics {
		targets := plan[t.Name]
		for n, s := range o.assignments[t.Name] {
			target := byID[targets[n]]
			if target == s.target {
				continue
			}
			s.target = target
			if s.owner != nil && s.shown {
				o.affected = append(o.affected, s.owner.id)
			} else {
				o.vacate(s)
			}
		}
	}
}

// show lists a member's partitions in order. The member may now read them, so they move only when it releases them.
func (o *ownership) show(h *assignee) []*assignment {
	assignments := make([]*assignment, 0, len(h.held))
	for s := range h.held {
		s.shown = true
		assignments = append(assignments, s)
	}
	slices.SortFunc(assignments, func(a, b *assignment) int { return a.Compare(b.Key) })
	return assignments
}

// holds reports whether a lease is still in force.
func (o *ownership) holds(h *assignee, k topicpart.Key, lease int64) bool {
	s := o.assignment(k)
	return s != nil && s.owner == h && s.lease == lease
}

// release ends a lease, if it is still in force.
func (o *ownership) release(h *assignee, k topicpart.Key, lease int64) {
	if o.holds(h, k, lease) {
		o.vacate(o.assignment(k))
	}
}

// beginSave holds a partition back from its next owner until the matching endSave.
func (o *ownership) beginSave(k topicpart.Key) { o.saving[k]++ }

func (o *ownership) endSave(k topicpart.Key) {
	if o.saving[k]--; o.saving[k] > 0 {
		return
	}
	delete(o.saving, k)
	if s := o.assignment(k); s != nil {
		o.grant(s)
	}
}

func (o *ownership) assignment(k topicpart.Key) *assignment {
	assignments := o.assignments[k.Topic]
	if k.Partition < 0 || k.Partition >= len(assignments) || assignments[k.Partition].TopicID != k.TopicID {
		return nil
	}
	return assignments[k.Partition]
}

func (o *ownership) vacate(s *assignment) {
	if s.owner != nil {
		delete(s.owner.held, s)
		o.affected = append(o.affected, s.owner.id)
		s.owner = nil
	}
	o.grant(s)
}

func (o *ownership) grant(s *assignment) {
	if s.owner != nil || s.target == nil || o.saving[s.Key] > 0 {
		return
	}
	o.lastLease++
	s.owner, s.lease, s.shown = s.target, o.lastLease, false
	s.owner.held[s] = struct{}{}
	o.affected = append(o.affected, s.owner.id)
}
