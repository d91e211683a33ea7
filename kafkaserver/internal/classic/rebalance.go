package classic

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// prepare begins a rebalance, unless one is waiting for joins already.
func (g *Group) prepare(now time.Time) {
	if g.state == Preparing {
		return
	}
	for _, m := range g.members {
		if m.syncing != 0 {
			g.refuse(&m.syncing, m.MemberID, kerr.RebalanceInProgress)
			m.renew(now)
		}
	}
	g.state = Preparing
	g.beginPhase(now)
}

func (g *Group) beginPhase(now time.Time) {
	longest := time.Second // so that a timeout of 0 cannot make the caller's timer spin
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	g.phaseEnds = now.Add(longest)
}

func (g *Group) tryToComplete(now time.Time) {
	allJoined := g.first(func(m *member) bool { return m.joining == 0 }) == nil
	if g.state == Preparing && allJoined && (len(g.promised) == 0 || len(g.members) == 0) {
		g.complete(now)
	}
}

// complete begins the next generation. Static members that have not joined stay in it until their sessions end.
func (g *Group) complete(now time.Time) {
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol, g.phaseEnds = Empty, "", time.Time{}
		return
	}
	g.beginPhase(now)
	if g.leader == nil || g.leader.joining == 0 {
		if g.leader = g.first((*member).waiting); g.leader == nil {
			return
		}
	}
	g.generation++
	g.state, g.protocol = Completing, g.vote()
	for _, m := range g.members {
		m.assignment, m.synced = nil, false
	}
	for _, m := range g.members {
		if m.joining != 0 {
			g.replies = append(g.replies, g.joined(m.joining, m))
			m.joining = 0
			m.renew(now)
		}
	}
}

func (g *Group) dismiss(m *member, err error) {
	g.refuse(&m.joining, m.MemberID, err)
	g.refuse(&m.syncing, m.MemberID, err)
}

// remove rebalances the group without the members that match, if there are any.
func (g *Group) remove(now time.Time, match func(*member) bool) {
	before := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !match(m) {
			return false
		}
		if g.dismiss(m, kerr.UnknownMemberID); m == g.leader {
			g.leader = nil
		}
		return true
	})
	if len(g.members) < before {
		g.prepare(now)
	}
}

// Tick drops those who are late.
func (g *Group) Tick(now time.Time) {
	maps.DeleteFunc(g.promised, func(_ string, until time.Time) bool { return !until.After(now) })
	switch {
	case g.phaseEnds.IsZero() || g.phaseEnds.After(now):
	case g.state == Preparing:
		g.remove(now, func(m *member) bool { return m.joining == 0 && m.InstanceID == "" })
		g.complete(now)
	default:
		g.phaseEnds = time.Time{}
		g.remove(now, func(m *member) bool { return !m.synced })
	}
	g.remove(now, func(m *member) bool { return !m.waiting() && !m.expires.After(now) })
	g.tryToComplete(now)
}

// Deadline is when Tick next has work. It is zero if there is none to come.
func (g *Group) Deadline() time.Time {
	next := g.phaseEnds
	consider := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	for _, until := range g.promised {
		consider(until)
	}
	for _, m := range g.members {
		if !m.waiting() {
			consider(m.expires)
		}
	}
	return next
}
