package registry

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/topicpart"
)

// An Edit is the next View in the making. Tasks read it and change it through its methods, after all their checks.
type Edit struct {
	View
	registry *Registry
	owned    map[*Topic]bool // copies that no published View shares; nil until something changes
	unsaved  bool
	leads    []int // by broker; counted on first use
}

// Live reports whether a broker is registered and its disk works, so that it can take new replicas.
func (e *Edit) Live(broker int) bool {
	return e.registered(broker) && !e.registry.sessions[broker].failed
}

func (e *Edit) registered(broker int) bool {
	s := e.registry.sessions[broker]
	return s.registered() && !s.leaving
}

// Leads returns how many partitions a broker leads, or is about to.
func (e *Edit) Leads(broker int) int {
	if e.leads == nil {
		e.leads = make([]int, e.Brokers)
		for _, t := range e.Topics {
			for _, p := range t.Partitions {
				e.countLeader(p, 1)
			}
		}
	}
	return e.leads[broker]
}

func (e *Edit) countLeader(p *election.Partition, n int) {
	switch {
	case e.leads == nil:
	case p.Leader != election.NoLeader:
		e.leads[p.Leader] += n
	case p.Epoch == 0:
		e.leads[p.Replicas[0]] += n
	}
}

// World returns what the rules may know of one partition.
func (e *Edit) World(t *Topic, n int) election.World {
	member := func(broker int) election.Member {
		s := e.registry.sessions[broker]
		if s == nil {
			return election.Member{}
		}
		m := election.Member{Presence: election.Frozen, Report: s.reports[topicpart.Key{Topic: t.Name, TopicID: t.ID, Partition: n}]}
		if m.Since != t.Partitions[n].Since[broker] { // its broker has yet to remove it, so it must not be relied on again
			m.Report = election.Report{}
		}
		if e.registered(broker) {
			m.Presence = election.Live
		}
		return m
	}
	return election.World{Member: member, Leads: e.Leads, MinISR: t.Settings.MinISR, Lazy: t.EverLazy}
}

// Find returns a partition's topic, or nil if that has been deleted.
func (e *Edit) Find(k topicpart.Key) *Topic {
	if t := e.Topics[k.Topic]; t != nil && t.ID == k.TopicID && k.Partition < len(t.Partitions) {
		return t
	}
	return nil
}

func (e *Edit) ownMap() {
	if e.owned == nil {
		e.Topics, e.owned = maps.Clone(e.Topics), map[*Topic]bool{}
	}
}

func (e *Edit) own(name string) *Topic {
	e.ownMap()
	t := e.Topics[name]
	if !e.owned[t] {
		t = new(*t)
		t.Partitions = slices.Clone(t.Partitions)
		e.Topics[name], e.owned[t] = t, true
	}
	return t
}

// UseFormat2 sets Format2, for good.
func (e *Edit) UseFormat2() {
	e.ownMap()
	e.Format2, e.unsaved = true, true
}

// rollDice makes epochs and topic ids differ between a folder and its copy, which would otherwise use the same next.
func rollDice() uint16 { return uint16(rand.Uint32()) }

// Create adds a topic, which Alter then fills in.
func (e *Edit) Create(name string) {
	e.ownMap()
	e.NextID += int64(rollDice())
	e.Topics[name] = &Topic{Name: name, ID: e.NextID}
	e.NextID++
}

// Alter changes a topic.
func (e *Edit) Alter(name string, change func(*Topic)) {
	t := e.own(name)
	had := len(t.Partitions)
	change(t)
	for n := had; had > 0 && n < len(t.Partitions); n++ { // a new topic has its random id instead
		t.Partitions[n].Dice = rollDice()
	}
	t.Revision++
	t.encoded, e.unsaved, e.leads = nil, true, nil
	for n := range t.Partitions {
		e.registry.unsettled[topicpart.Key{Topic: name, TopicID: t.ID, Partition: n}] = struct{}{}
	}
}

// Delete removes a topic.
func (e *Edit) Delete(name string) {
	e.ownMap()
	delete(e.Topics, name)
	e.unsaved, e.leads = true, nil
}

// SetPartition replaces one partition's state.
func (e *Edit) SetPartition(name string, n int, p election.Partition) {
	e.replace(name, n, p)
	e.registry.unsettled[topicpart.Key{Topic: name, TopicID: e.Topics[name].ID, Partition: n}] = struct{}{}
}

func (e *Edit) replace(name string, n int, p election.Partition) {
	old := e.Topics[name].Partitions[n]
	if p.Same(*old) {
		return
	}
	t := e.own(name)
	t.Partitions[n] = &p
	e.countLeader(old, -1)
	e.countLeader(&p, 1)
	if !p.SameStored(*old) {
		t.encoded, e.unsaved = nil, true
	}
}

func (e *Edit) settle(name string, n int) {
	t := e.Topics[name]
	e.replace(name, n, election.Settle(*t.Partitions[n], e.World(t, n)))
}
