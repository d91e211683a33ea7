// Package classic is Kafka's classic group protocol for one group, as a state machine with no I/O, clock or goroutine.
// Members' metadata and assignments are opaque to it.
//
//	Empty ──join──▶ PreparingRebalance ──all have joined──▶ CompletingRebalance ──the leader syncs──▶ Stable
//	                        ▲───────────── a member comes, changes, leaves or times out ───────────────┘
//
// A join or a sync may have to wait for other members, so it comes with a Ticket, and its answer from [Group.Replies].
// The caller gives each call the time, and calls [Group.Tick] at [Group.Deadline].
package classic

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A State has Kafka's name.
type State string

// The states.
const (
	Empty      State = "Empty"
	Preparing  State = "PreparingRebalance"
	Completing State = "CompletingRebalance"
	Stable     State = "Stable"
)

// A Ticket names a request that waits for its reply. It is not 0.
type Ticket uint64

// A Protocol is a way to assign that a member supports, with what the leader needs to know of the member.
type Protocol struct {
	Name     string
	Metadata []byte
}

// An Identity is who a request says that it is from. Only a static member has an InstanceID.
type Identity struct{ MemberID, InstanceID string }

// A Member is one as others see it.
type Member struct {
	Identity
	ClientID, Host       string
	Metadata, Assignment []byte
}

// A Reply answers a join or a sync.
type Reply struct {
	Ticket                 Ticket
	Err                    error
	ProtocolType, Protocol string

	Generation       int32
	MemberID, Leader string
	Members          []Member // only for the leader
	SkipAssignment   bool

	Assignment []byte
}

// A Description is a group at one moment.
type Description struct {
	State                  State
	ProtocolType, Protocol string
	Members                []Member
}

type member struct {
	JoinRequest // its latest
	assignment  []byte
	expires     time.Time // unless it is waiting
	joining     Ticket
	syncing     Ticket
	synced      bool // in this generation
}

func (m *member) waiting() bool { return m.joining != 0 || m.syncing != 0 }

func (m *member) renew(now time.Time) { m.expires = now.Add(m.SessionTimeout) }

func (m *member) protocol(name string) (Protocol, bool) {
	if i := slices.IndexFunc(m.Protocols, func(p Protocol) bool { return p.Name == name }); i >= 0 {
		return m.Protocols[i], true
	}
	return Protocol{}, false
}

// A Group comes from New.
type Group struct {
	state                  State
	generation             int32
	protocolType, protocol string
	leader                 *member
	members                []*member            // oldest first
	promised               map[string]time.Time // ids that were given out for a join, and until when they hold
	phaseEnds              time.Time            // for all to join, or to sync; zero once they have
	replies                []Reply
}

// New returns an empty group.
func New() *Group { return &Group{state: Empty, promised: map[string]time.Time{}} }

// Replies returns those that have come due since the last call.
func (g *Group) Replies() []Reply {
	replies := g.replies
	g.replies = nil
	return replies
}

// Len counts the members.
func (g *Group) Len() int { return len(g.members) }

// Bytes is about how much memory the group holds.
func (g *Group) Bytes() int {
	const overhead = 1 << 10
	bytes := overhead * (1 + len(g.promised) + len(g.members))
	for _, m := range g.members {
		bytes += m.Bytes() + len(m.assignment)
	}
	return bytes
}

// Describe shows the protocol, metadata and assignments only of a stable group, as Kafka does.
func (g *Group) Describe() Description {
	d := Description{State: g.state, ProtocolType: g.protocolType, Members: g.Roster()}
	if g.state == Stable {
		d.Protocol = g.protocol
		return d
	}
	for i := range d.Members {
		d.Members[i].Metadata, d.Members[i].Assignment = nil, nil
	}
	return d
}

// Roster has each member's metadata for the protocol that was last chosen, also during a rebalance.
func (g *Group) Roster() []Member {
	all := make([]Member, len(g.members))
	for i, m := range g.members {
		chosen, _ := m.protocol(g.protocol)
		all[i] = Member{m.Identity, m.ClientID, m.Host, chosen.Metadata, m.assignment}
	}
	return all
}

func (g *Group) first(match func(*member) bool) *member {
	if i := slices.IndexFunc(g.members, match); i >= 0 {
		return g.members[i]
	}
	return nil
}

func (g *Group) static(instanceID string) *member {
	return g.first(func(m *member) bool { return instanceID != "" && m.InstanceID == instanceID })
}

func (g *Group) find(who Identity) (*member, error) {
	m := g.static(who.InstanceID)
	if who.InstanceID == "" {
		m = g.first(func(m *member) bool { return m.MemberID == who.MemberID })
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.MemberID != who.MemberID:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

func (g *Group) findIn(generation int32, who Identity) (*member, error) {
	m, err := g.find(who)
	if err == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// refuse answers a waiting request, if there is one.
func (g *Group) refuse(waiting *Ticket, memberID string, err error) {
	if *waiting != 0 {
		g.replies = append(g.replies, Reply{Ticket: *waiting, Err: err, Generation: -1, MemberID: memberID})
		*waiting = 0
	}
}
