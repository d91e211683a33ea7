package membership

import (
	"cmp"
	"slices"

	"github.com/partlog/partlog/group"
)

// ownership is one group's rebalance protocol, as a state machine with no I/O,
// clock or goroutine. Its rule: a partition has one owner at most, and gets the
// next only when the last has let go and every commit for it has resolved.
type ownership struct {
	holders   []*holder          // oldest first
	topics    []Topic            // by name
	seats     map[string][]*seat // by topic and partition
	saving    map[key]int        // commits under way
	lastLease int64
	affected  []*holder // whose leases changed since the last call of news
}

// key names a partition of one incarnation of a topic.
type key struct {
	topic     string
	topicID   int64
	partition int
}

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.topic, other.topic), cmp.Compare(k.partition, other.partition), cmp.Compare(k.topicID, other.topicID))
}

// holder is a member as the protocol sees it.
type holder struct {
	id       group.MemberID
	topics   []string // sorted
	held     map[*seat]struct{}
	affected bool
}

// seat is a partition as the protocol sees it.
type seat struct {
	key
	owner *holder
	heir  *holder // the owner according to the plan
	lease int64
	shown bool // the owner knows of its lease, so may have read under it
}

func newOwnership() ownership {
	return ownership{seats: map[string][]*seat{}, saving: map[key]int{}}
}

// join adds a member, which owns nothing until the next plan.
func (o *ownership) join(id group.MemberID, topics []string) *holder {
	h := &holder{id: id, topics: topics, held: map[*seat]struct{}{}}
	o.holders = append(o.holders, h)
	return h
}

// leave removes a member and ends its leases.
func (o *ownership) leave(h *holder) {
	o.holders = slices.DeleteFunc(o.holders, func(other *holder) bool { return other == h })
	for _, name := range h.topics {
		for _, s := range o.seats[name] {
			if s.heir == h {
				s.heir = nil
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
	for _, h := range o.holders {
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
	old := o.seats
	o.topics, o.seats = topics, make(map[string][]*seat, len(topics))
	for _, t := range topics {
		var seats []*seat
		if kept := old[t.Name]; len(kept) > 0 && kept[0].topicID == t.ID {
			n := min(len(kept), t.Partitions)
			seats, old[t.Name] = kept[:n:n], kept[n:]
		}
		for n := len(seats); n < t.Partitions; n++ {
			seats = append(seats, &seat{key: key{t.Name, t.ID, n}})
		}
		o.seats[t.Name] = seats
	}
	for _, seats := range old {
		for _, s := range seats {
			s.heir = nil
			o.vacate(s)
		}
	}
	return true
}

// request describes the group to an assignor.
func (o *ownership) request(name string) group.AssignRequest {
	r := group.AssignRequest{Group: name, Members: make([]group.Subscription, len(o.holders))}
	byHolder := make(map[*holder]*group.Subscription, len(o.holders))
	for i, h := range o.holders {
		r.Members[i] = group.Subscription{ID: h.id, Topics: h.topics, Owned: make([]group.Partition, 0, len(h.held))}
		byHolder[h] = &r.Members[i]
	}
	for _, t := range o.topics {
		r.Topics = append(r.Topics, group.Topic{Name: t.Name, Partitions: t.Partitions})
		for _, s := range o.seats[t.Name] {
			if m := byHolder[s.heir]; m != nil {
				m.Owned = append(m.Owned, group.Partition{Topic: s.topic, Partition: s.partition})
			}
		}
	}
	return r
}

// adopt makes plan the goal. What it gives to members that have since left waits for the next one.
func (o *ownership) adopt(plan owners) {
	byID := make(map[group.MemberID]*holder, len(o.holders))
	for _, h := range o.holders {
		byID[h.id] = h
	}
	for _, t := range o.topics {
		heirs := plan[t.Name]
		for n, s := range o.seats[t.Name] {
			heir := byID[heirs[n]]
			if heir == s.heir {
				continue
			}
			s.heir = heir
			if s.owner != nil && s.shown {
				o.notify(s.owner)
			} else {
				o.vacate(s)
			}
		}
	}
}

// show lists a member's partitions in order. From now on they move only when it lets go.
func (o *ownership) show(h *holder) []*seat {
	seats := make([]*seat, 0, len(h.held))
	for s := range h.held {
		s.shown = true
		seats = append(seats, s)
	}
	slices.SortFunc(seats, func(a, b *seat) int { return a.compare(b.key) })
	return seats
}

// holds reports whether a lease is still in force.
func (o *ownership) holds(h *holder, k key, lease int64) bool {
	s := o.seat(k)
	return s != nil && s.owner == h && s.lease == lease
}

// release ends a lease, if it is still in force.
func (o *ownership) release(h *holder, k key, lease int64) {
	if o.holds(h, k, lease) {
		o.vacate(o.seat(k))
	}
}

// beginSave holds a partition back from its next owner until the matching endSave.
func (o *ownership) beginSave(k key) { o.saving[k]++ }

func (o *ownership) endSave(k key) {
	if o.saving[k]--; o.saving[k] > 0 {
		return
	}
	delete(o.saving, k)
	if s := o.seat(k); s != nil {
		o.grant(s)
	}
}

// news returns the members whose leases changed since the last call.
func (o *ownership) news() []*holder {
	affected := o.affected
	o.affected = nil
	for _, h := range affected {
		h.affected = false
	}
	return affected
}

func (o *ownership) seat(k key) *seat {
	seats := o.seats[k.topic]
	if k.partition < 0 || k.partition >= len(seats) || seats[k.partition].topicID != k.topicID {
		return nil
	}
	return seats[k.partition]
}

func (o *ownership) vacate(s *seat) {
	if s.owner != nil {
		delete(s.owner.held, s)
		o.notify(s.owner)
		s.owner = nil
	}
	o.grant(s)
}

func (o *ownership) grant(s *seat) {
	if s.owner != nil || s.heir == nil || o.saving[s.key] > 0 {
		return
	}
	o.lastLease++
	s.owner, s.lease, s.shown = s.heir, o.lastLease, false
	s.owner.held[s] = struct{}{}
	o.notify(s.owner)
}

func (o *ownership) notify(h *holder) {
	if !h.affected {
		h.affected = true
		o.affected = append(o.affected, h)
	}
}
