// Package coordinator runs the groups of Kafka's clients. It gives each classic.Group its clock and its waiting requests,
// and shares the groups' names and commits with the Go API's members. Membership is kept only in memory.
package coordinator

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/kafkaserver/internal/classic"
)

const (
	// maxBytes bounds what all groups keep of their members. Newcomers get only half, so that members can still rejoin.
	maxBytes = 128 << 20
	// linger is how long an empty group is remembered. After that, only commits show it.
	linger = 10 * time.Minute
)

// A Coordinator is shared by all the listeners of a cluster.
type Coordinator struct {
	engine  *engine.Engine
	session *membership.Session

	mu         sync.Mutex // taken before the session's
	listeners  int
	groups     map[string]*group
	bytes      int
	lastTicket classic.Ticket
	waiting    map[classic.Ticket]chan classic.Reply
}

type group struct {
	*classic.Group
	name       string
	bytes      int // as last counted
	hadCommits bool
	timer      *time.Timer
}

// Open returns a cluster's coordinator, for one more listener.
func Open(e *engine.Engine) *Coordinator {
	c := hidden.Shelve(&e.Above, &Coordinator{
		engine: e, session: hidden.Shelved[membership.Session](&e.Above),
		groups: map[string]*group{}, waiting: map[classic.Ticket]chan classic.Reply{},
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners++
	return c
}

// Close is for a listener whose requests have all ended. The members go with the last one.
func (c *Coordinator) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listeners--; c.listeners == 0 {
		for _, g := range c.groups {
			c.forget(g)
		}
	}
}

// Join waits until the group's other members have joined too. It calls waits first, once the group has counted what it
// keeps of the request.
func (c *Coordinator) Join(ctx context.Context, name string, r classic.JoinRequest, waits func()) classic.Reply {
	prefix := r.InstanceID
	if prefix == "" {
		prefix = r.ClientID
	}
	r.FreshID = prefix[:min(len(prefix), 255)] + "-" + rand.Text()
	return c.await(ctx, name, waits, func(g *group, t classic.Ticket) error {
		if c.bytes+r.Bytes() > maxBytes || r.MemberID == "" && c.bytes > maxBytes/2 {
			return kerr.CoordinatorNotAvailable
		}
		if !c.session.SetWireMembers(name, g.Len()+1) {
			return kerr.InconsistentGroupProtocol
		}
		g.Join(time.Now(), t, r)
		return nil
	})
}

// Sync waits for the leader's assignment, and calls waits as Join does.
func (c *Coordinator) Sync(ctx context.Context, name string, r classic.SyncRequest, waits func()) classic.Reply {
	return c.await(ctx, name, waits, func(g *group, t classic.Ticket) error {
		if c.bytes > maxBytes {
			return kerr.CoordinatorNotAvailable
		}
		g.Sync(time.Now(), t, r)
		return nil
	})
}

// Heartbeat renews a member's session.
func (c *Coordinator) Heartbeat(name string, generation int32, who classic.Identity) error {
	return c.step(name, func(g *group) error { return g.Heartbeat(time.Now(), generation, who) })
}

// Leave removes a member.
func (c *Coordinator) Leave(name string, who classic.Identity) error {
	return c.step(name, func(g *group) error { return g.Leave(time.Now(), who) })
}

func (c *Coordinator) await(ctx context.Context, name string, waits func(), ask func(*group, classic.Ticket) error) classic.Reply {
	var ticket classic.Ticket
	replied := make(chan classic.Reply, 1)
	err := c.step(name, func(g *group) error {
		c.lastTicket++
		ticket, c.waiting[c.lastTicket] = c.lastTicket, replied
		return ask(g, ticket)
	})
	if err == nil {
		if len(replied) == 0 {
			waits()
		}
		select {
		case reply := <-replied:
			return reply
		case <-ctx.Done():
			err = kerr.NotCoordinator
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, ticket)
	return classic.Reply{Err: err, Generation: -1}
}

// step runs f on a group, which is empty if it was missing, and acts on what has changed.
func (c *Coordinator) step(name string, f func(*group) error) error {
	if offsets.CheckName(name) != nil {
		return kerr.InvalidGroupID
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[name]
	if g == nil {
		g = &group{Group: classic.New(), name: name}
	}
	defer c.settle(g)
	return f(g)
}

func (c *Coordinator) settle(g *group) {
	c.session.SetWireMembers(g.name, g.Len()) // before a member that has left is told so
	for _, reply := range g.Replies() {
		if replied := c.waiting[reply.Ticket]; replied != nil {
			replied <- reply // it has room for its one reply
			delete(c.waiting, reply.Ticket)
		}
	}
	deadline := g.Deadline()
	if deadline.IsZero() && c.groups[g.name] != g {
		return
	} else if deadline.IsZero() {
		deadline = time.Now().Add(linger)
	}
	bytes := g.Bytes()
	c.groups[g.name], c.bytes, g.bytes = g, c.bytes+bytes-g.bytes, bytes
	g.hadCommits = g.Len() == 0 && g.hadCommits || c.session.Offsets.Has(g.name)
	if g.timer != nil {
		g.timer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(deadline), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case g.timer != timer: // it was stopped too late
		case g.Deadline().IsZero():
			c.forget(g)
		default:
			g.Tick(time.Now())
			c.settle(g)
		}
	})
	g.timer = timer
}

func (c *Coordinator) forget(g *group) {
	g.timer.Stop()
	g.timer = nil
	c.bytes -= g.bytes
	delete(c.groups, g.name)
	c.session.SetWireMembers(g.name, 0)
}
