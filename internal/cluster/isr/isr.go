// Package isr holds a leader's rules for the in-sync replicas and the high watermark, as a state machine with no I/O,
// clock or goroutine. One Machine lasts for one leader epoch.
package isr

import (
	"slices"
	"time"
)

// Rules are a topic's settings.
type Rules struct {
	MinISR        int
	MaxLagTime    time.Duration
	MaxLagRecords int64 // 0: no limit
	Lazy          bool  // a record counts before it is synced
}

// Progress is how far one replica has come.
type Progress struct {
	First  int64 // the log's start
	End    int64 // the next offset to be written
	Synced int64
}

type follower struct {
	Progress
	id          int
	incarnation int64
	heard       bool      // Progress comes from a fetch that still counts
	behindSince time.Time // zero while it is caught up
	fetchedAt   time.Time
	endAtFetch  int64 // the leader's end at fetchedAt
}

// Machine decides what is committed and who should be in sync.
type Machine struct {
	self       int
	own        Progress
	epochStart int64
	committed  int64

	// Under a lazy policy too, the offsets below syncTo count only once they are synced. So do all, while the end of a
	// durable append is not known.
	syncTo   int64
	expected int

	rules     Rules
	followers []follower
	members   []int
	version   int32
	proposed  []int // nil unless a change is unresolved
}

// New starts an epoch at the leader's end. SetMembers must follow.
func New(self int, own Progress, committed int64) *Machine {
	return &Machine{self: self, own: own, epochStart: own.End, committed: committed, version: -1}
}

// HighWatermark is the offset below which every member has every record. It never falls.
func (m *Machine) HighWatermark() int64 { return m.committed }

// ReachedEpoch reports whether the high watermark covers all that earlier leaders may have committed.
func (m *Machine) ReachedEpoch() bool { return m.committed >= m.epochStart }

// Members is the ISR. The caller must not change it.
func (m *Machine) Members() []int { return m.members }

// Enough reports whether the ISR is large enough to take writes.
func (m *Machine) Enough() bool { return len(m.members) >= m.rules.MinISR }

// Alone reports whether there is no follower, so that no rule needs the time.
func (m *Machine) Alone() bool { return len(m.followers) == 0 }

// SetMembers takes the controller's word. An older version than the last is ignored.
func (m *Machine) SetMembers(replicas, members []int, version int32, rules Rules, now time.Time) {
	if version < m.version {
		return
	}
	followers := make([]follower, 0, len(replicas))
	for _, id := range replicas {
		if f := m.follower(id); f != nil {
			followers = append(followers, *f)
		} else if id != m.self {
			followers = append(followers, follower{id: id})
		}
	}
	m.followers, m.rules = followers, rules
	if version > m.version {
		m.adopt(slices.Clone(members), version)
	}
	m.advance(now)
}

func (m *Machine) adopt(members []int, version int32) {
	for i := range m.followers {
		// Whoever left, or was refused, proves itself with a new fetch.
		if f := &m.followers[i]; m.counts(f.id) && !slices.Contains(members, f.id) {
			f.heard = false
		}
	}
	m.members, m.version, m.proposed = members, version, nil
}

// Appended takes the leader's own progress.
func (m *Machine) Appended(own Progress, now time.Time) {
	m.own = own
	m.advance(now)
}

// InheritDurable follows New. It takes the uncommitted appends for durable ones: only the last leader knew which were.
func (m *Machine) InheritDurable() {
	if m.committed < m.own.End {
		m.syncTo = m.own.End
	}
}

// ExpectDurable comes before an append that counts only once it is synced, under any policy.
func (m *Machine) ExpectDurable() { m.expected++ }

// AppendedDurable follows that append, whether it was written or not.
func (m *Machine) AppendedDurable(own Progress, now time.Time) {
	m.expected--
	m.syncTo = own.End
	m.Appended(own, now)
}

// MustSync reports whether a replica has records that count only once it syncs them.
func (m *Machine) MustSync(p Progress) bool { return m.safe(p) < p.End }

// Fetched takes a follower's progress. It refuses one that is no replica, or an incarnation that has been replaced.
func (m *Machine) Fetched(id int, incarnation int64, p Progress, now time.Time) bool {
	f := m.follower(id)
	if f == nil || incarnation < f.incarnation {
		return false
	}
	if incarnation == f.incarnation { // a repeated or delayed request moves nothing back
		p = Progress{max(p.First, f.First), max(p.End, f.End), max(p.Synced, f.Synced)}
	}
	switch {
	case m.safe(p) >= m.own.End:
		f.behindSince = time.Time{}
	case f.heard && m.safe(p) >= f.endAtFetch && f.fetchedAt.After(f.behindSince):
		f.behindSince = f.fetchedAt // under a steady load it is never at the end, yet keeps up
	}
	f.Progress, f.incarnation, f.heard = p, incarnation, true
	f.fetchedAt, f.endAtFetch = now, m.own.End
	m.advance(now)
	return true
}

// Heard reports whether the follower's last fetch still counts.
func (m *Machine) Heard(id int) bool {
	f := m.follower(id)
	return f != nil && f.heard
}

// LeastFirst is the lowest log start among the members.
func (m *Machine) LeastFirst() int64 {
	first := m.own.First
	for i := range m.followers {
		if f := &m.followers[i]; m.counts(f.id) {
			first = min(first, f.First)
		}
	}
	return first
}

// safe is a replica's end as far as the sync policy is met.
func (m *Machine) safe(p Progress) int64 {
	if m.rules.Lazy && m.expected == 0 && p.Synced >= m.syncTo {
		return p.End
	}
	return min(p.Synced, p.End)
}

func (m *Machine) follower(id int) *follower {
	for i := range m.followers {
		if m.followers[i].id == id {
			return &m.followers[i]
		}
	}
	return nil
}

// counts reports whether commits wait for a replica. While a change is unresolved either set may be the true one.
func (m *Machine) counts(id int) bool {
	return slices.Contains(m.members, id) || slices.Contains(m.proposed, id)
}

func (m *Machine) advance(now time.Time) {
	least := m.safe(m.own)
	for i := range m.followers {
		f := &m.followers[i]
		if m.counts(f.id) {
			least = min(least, m.safe(f.Progress))
		}
		behind := max(m.safe(f.Progress), m.committed) < m.own.End || f.heard && m.safe(f.Progress) < m.own.End || f.First < m.own.First
		if !behind {
			f.behindSince = time.Time{}
		} else if f.behindSince.IsZero() {
			f.behindSince = now
		}
	}
	if m.Enough() {
		m.committed = max(m.committed, least)
	}
}
