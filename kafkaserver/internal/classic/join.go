package classic

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Kafka's default bounds on a session, and ours on a group.
const (
	minSession   = 6 * time.Second
	maxSession   = 30 * time.Minute
	maxMembers   = 1000
	maxProtocols = 32
)

// A JoinRequest has no MemberID the first time.
type JoinRequest struct {
	Identity
	FreshID                          string // never used before; a new member gets it
	ClientID, Host                   string
	SessionTimeout, RebalanceTimeout time.Duration
	ProtocolType                     string
	Protocols                        []Protocol // the preferred first

	CanTakeID         bool // it understands MEMBER_ID_REQUIRED
	CanSkipAssignment bool
}

// Bytes is how much a group would keep of the request.
func (r *JoinRequest) Bytes() int {
	n := len(r.ClientID) + len(r.InstanceID)
	for _, p := range r.Protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// Join adds a member, or has one take part in a rebalance.
func (g *Group) Join(now time.Time, t Ticket, r JoinRequest) {
	if err := g.join(now, t, &r); err != nil {
		g.refuse(&t, r.MemberID, err)
	}
	g.tryToComplete(now)
}

func (g *Group) join(now time.Time, t Ticket, r *JoinRequest) error {
	_, promised := g.promised[r.MemberID]
	switch old := g.static(r.InstanceID); {
	case r.SessionTimeout < minSession || r.SessionTimeout > maxSession:
		return kerr.InvalidSessionTimeout
	case !g.supports(r):
		return kerr.InconsistentGroupProtocol
	case promised && r.InstanceID == "":
		delete(g.promised, r.MemberID)
	case r.MemberID != "":
		return g.rejoin(now, t, r)
	case old != nil:
		g.replace(now, t, old, r)
		return nil
	case len(g.members)+len(g.promised) >= maxMembers:
		return kerr.GroupMaxSizeReached
	default:
		r.MemberID = r.FreshID
		if r.CanTakeID && r.InstanceID == "" { // so a client that times out and tries again leaves no member behind
			g.promised[r.MemberID] = now.Add(r.SessionTimeout)
			return kerr.MemberIDRequired
		}
	}
	g.members = append(g.members, &member{JoinRequest: *r, joining: t})
	g.protocolType = r.ProtocolType
	g.prepare(now)
	return nil
}

func (g *Group) supports(r *JoinRequest) bool {
	sameType := r.ProtocolType == g.protocolType || len(g.members) == 0
	return r.ProtocolType != "" && sameType && len(r.Protocols) <= maxProtocols && slices.ContainsFunc(r.Protocols, g.allSupport)
}

func (g *Group) allSupport(p Protocol) bool {
	return g.first(func(m *member) bool { _, ok := m.protocol(p.Name); return !ok }) == nil
}

func (g *Group) rejoin(now time.Time, t Ticket, r *JoinRequest) error {
	m, err := g.find(r.Identity)
	if err != nil {
		return err
	}
	same := slices.EqualFunc(m.Protocols, r.Protocols, func(a, b Protocol) bool { return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata) })
	// A leader joins a stable group to have it assigned anew, as when a topic has grown. Others have lost their reply.
	if same && (g.state == Completing || g.state == Stable && m != g.leader) {
		m.renew(now)
		g.replies = append(g.replies, g.joined(t, m))
		return nil
	}
	g.refuse(&m.joining, m.MemberID, kerr.RebalanceInProgress)
	r.Identity = m.Identity
	m.JoinRequest, m.joining = *r, t
	g.prepare(now)
	return nil
}

// replace gives a static member's place to its next incarnation. A stable group goes on without a rebalance.
func (g *Group) replace(now time.Time, t Ticket, m *member, r *JoinRequest) {
	g.dismiss(m, kerr.FencedInstanceID)
	oldID := m.MemberID
	r.MemberID = r.FreshID
	m.JoinRequest = *r
	if g.state != Stable || g.vote() != g.protocol {
		m.joining = t
		g.prepare(now)
		return
	}
	m.renew(now)
	reply := g.joined(t, m)
	if m == g.leader && r.CanSkipAssignment {
		reply.SkipAssignment = true
	} else if m == g.leader { // it must not take itself for the leader, since its assignment would be ignored
		reply.Leader, reply.Members = oldID, nil
	}
	g.replies = append(g.replies, reply)
}

func (g *Group) joined(t Ticket, m *member) Reply {
	reply := Reply{Ticket: t, ProtocolType: g.protocolType, Protocol: g.protocol, Generation: g.generation, MemberID: m.MemberID, Leader: g.leader.MemberID}
	if m == g.leader {
		reply.Members = g.Roster()
	}
	return reply
}

// vote returns the protocol that most members prefer, of those that all support.
func (g *Group) vote() (winner string) {
	common := slices.DeleteFunc(slices.Clone(g.members[0].Protocols), func(p Protocol) bool { return !g.allSupport(p) })
	votes := map[string]int{}
	for _, m := range g.members {
		i := slices.IndexFunc(m.Protocols, func(p Protocol) bool {
			return slices.ContainsFunc(common, func(c Protocol) bool { return c.Name == p.Name })
		})
		name := m.Protocols[i].Name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}
