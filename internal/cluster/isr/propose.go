package isr

import (
	"slices"
	"time"
)

// A Change asks the controller to replace one version of the ISR.
type Change struct {
	Version int32
	Members []int
	Joining map[int]int64 // the incarnation in which each new member caught up
}

// Propose returns the change that is due, if any. It stays unresolved until Accepted, Rejected or a newer SetMembers.
func (m *Machine) Propose(now time.Time) (Change, bool) {
	if m.proposed != nil {
		return Change{}, false
	}
	// One large batch puts every follower far behind for a moment, so that alone never takes the ISR below MinISR.
	near := 1
	for i := range m.followers {
		if f := &m.followers[i]; slices.Contains(m.members, f.id) && m.belongs(f, now, true) {
			near++
		}
	}
	countRecords, due := near >= m.rules.MinISR, false
	for i := range m.followers {
		f := &m.followers[i]
		due = due || m.belongs(f, now, countRecords) != slices.Contains(m.members, f.id)
	}
	if !due {
		return Change{}, false
	}
	c := Change{Version: m.version, Members: []int{m.self}, Joining: map[int]int64{}}
	for i := range m.followers {
		if f := &m.followers[i]; m.belongs(f, now, countRecords) {
			c.Members = append(c.Members, f.id)
			if !slices.Contains(m.members, f.id) {
				c.Joining[f.id] = f.incarnation
			}
		}
	}
	slices.Sort(c.Members)
	m.proposed = slices.Clone(c.Members)
	return c, true
}

func (m *Machine) belongs(f *follower, now time.Time, countRecords bool) bool {
	late := !f.behindSince.IsZero() && now.Sub(f.behindSince) >= m.rules.MaxLagTime
	end := f.End
	if !f.heard {
		end = max(end, m.committed)
	}
	far := countRecords && m.rules.MaxLagRecords > 0 && m.own.End-end > m.rules.MaxLagRecords
	if late || far {
		return false
	}
	// A new leader's high watermark may be stale, so a joiner needs the epoch's start as well.
	return slices.Contains(m.members, f.id) ||
		f.heard && m.safe(f.Progress) >= max(m.committed, m.epochStart) && f.First >= m.own.First
}

// Pending reports whether the change from that version is still unresolved.
func (m *Machine) Pending(version int32) bool { return m.proposed != nil && m.version == version }

// Accepted resolves the change from that version.
func (m *Machine) Accepted(version int32, now time.Time) {
	if m.Pending(version) {
		m.adopt(m.proposed, version+1)
		m.advance(now)
	}
}

// Rejected drops the change from that version. A change that merely timed out has not been rejected.
func (m *Machine) Rejected(version int32, now time.Time) {
	if m.Pending(version) {
		m.adopt(m.members, version)
		m.advance(now)
	}
}

// Deadline is when the first member will have lagged for too long, or zero if none is behind.
func (m *Machine) Deadline() (at time.Time) {
	if m.proposed != nil {
		return at
	}
	for i := range m.followers {
		f := &m.followers[i]
		if due := f.behindSince.Add(m.rules.MaxLagTime); !f.behindSince.IsZero() && m.counts(f.id) && (at.IsZero() || due.Before(at)) {
			at = due
		}
	}
	return at
}

// EditTimes lets the caller move each time from which a follower's lag is counted.
func (m *Machine) EditTimes(edit func(*time.Time)) {
	for i := range m.followers {
		edit(&m.followers[i].behindSince)
		edit(&m.followers[i].fetchedAt)
	}
}
