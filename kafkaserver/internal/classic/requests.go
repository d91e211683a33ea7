package classic

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A SyncRequest asks for a member's assignment. The leader's brings everyone's.
type SyncRequest struct {
	Identity
	Generation             int32
	ProtocolType, Protocol string            // "": not checked
	Assignments            map[string][]byte // by member id
}

// Sync is answered once the leader has synced.
func (g *Group) Sync(now time.Time, t Ticket, r SyncRequest) {
	m, err := g.findIn(r.Generation, r.Identity)
	switch {
	case err != nil:
	case r.ProtocolType != "" && r.ProtocolType != g.protocolType, r.Protocol != "" && r.Protocol != g.protocol:
		err = kerr.InconsistentGroupProtocol
	case g.state == Preparing:
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		g.refuse(&t, r.MemberID, err)
		return
	}
	g.refuse(&m.syncing, m.MemberID, kerr.RebalanceInProgress)
	m.syncing, m.synced = t, true
	if g.state == Completing && m == g.leader {
		g.state = Stable
		for _, each := range g.members {
			each.assignment = r.Assignments[each.MemberID]
		}
	}
	if g.state == Stable {
		g.handOut(now)
	}
}

func (g *Group) handOut(now time.Time) {
	for _, m := range g.members {
		if m.syncing != 0 {
			g.replies = append(g.replies, Reply{Ticket: m.syncing, ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment})
			m.syncing = 0
			m.renew(now)
		}
	}
	if g.first(func(m *member) bool { return !m.synced }) == nil {
		g.phaseEnds = time.Time{}
	}
}

// Heartbeat renews a session, and tells the member of a rebalance.
func (g *Group) Heartbeat(now time.Time, generation int32, who Identity) error {
	m, err := g.findIn(generation, who)
	if err != nil {
		return err
	}
	if m.renew(now); g.state == Preparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes a member. An operator may name a static one by its InstanceID alone.
func (g *Group) Leave(now time.Time, who Identity) error {
	defer g.tryToComplete(now)
	if _, ok := g.promised[who.MemberID]; ok {
		delete(g.promised, who.MemberID)
		return nil
	}
	if m := g.static(who.InstanceID); m != nil && who.MemberID == "" {
		who = m.Identity
	}
	leaver, err := g.find(who)
	g.remove(now, func(m *member) bool { return m == leaver })
	return err
}

// CheckCommit says why a client may not commit. One that is no member gives a negative generation. Its commit needs an
// empty group, unless it is in a transaction: old producers cannot say whose commit they send.
func (g *Group) CheckCommit(now time.Time, generation int32, who Identity, transactional bool) error {
	if generation < 0 && (g.state == Empty || transactional && who == Identity{}) {
		return nil
	}
	m, err := g.findIn(generation, who)
	switch {
	case err != nil || transactional:
		return err
	case g.state == Completing:
		return kerr.RebalanceInProgress
	}
	m.renew(now)
	return nil
}
