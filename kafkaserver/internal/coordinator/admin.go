package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/kafkaserver/internal/classic"
	"github.com/partlog/partlog/log"
)

// ConsumerProtocol is the protocol type of groups that read topics.
const ConsumerProtocol = "consumer"

// exists needs the mutex. An empty group whose commits have gone was deleted through the Go API.
func (c *Coordinator) exists(name string) bool {
	g := c.groups[name]
	return c.session.Offsets.Has(name) || c.session.Members(name) > 0 || g != nil && !g.hadCommits
}

// Names lists the groups of both kinds, sorted. Call Refresh first, as for Describe.
func (c *Coordinator) Names() []string {
	names := c.session.Groups()
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.groups {
		if c.exists(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Describe reports false if there is no such group.
func (c *Coordinator) Describe(name string) (classic.Description, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if members := c.session.GoMembers(name); len(members) > 0 {
		d := classic.Description{State: classic.Stable, ProtocolType: ConsumerProtocol, Protocol: "partlog"}
		for _, m := range members {
			d.Members = append(d.Members, asConsumer(m))
		}
		return d, true
	}
	if g := c.groups[name]; g != nil {
		return g.Describe(), c.exists(name)
	}
	return classic.Description{State: classic.Empty, ProtocolType: ConsumerProtocol}, c.exists(name)
}

// asConsumer shows a Go member as Kafka's tools expect a consumer.
func asConsumer(m membership.MemberView) classic.Member {
	metadata := kmsg.ConsumerMemberMetadata{Topics: m.Topics}
	var assignment kmsg.ConsumerMemberAssignment
	for _, key := range m.Owned {
		if n := len(assignment.Topics); n == 0 || assignment.Topics[n-1].Topic != key.Topic {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: key.Topic})
		}
		last := &assignment.Topics[len(assignment.Topics)-1]
		last.Partitions = append(last.Partitions, int32(key.Partition))
	}
	return classic.Member{
		Identity: classic.Identity{MemberID: fmt.Sprint("partlog-", m.ID)}, ClientID: "partlog", Host: "in-process",
		Metadata: metadata.AppendTo(nil), Assignment: assignment.AppendTo(nil),
	}
}

// Delete forgets a group that has no members.
func (c *Coordinator) Delete(ctx context.Context, name string) error {
	var existed bool
	if err := c.step(name, func(*group) error { existed = c.exists(name); return nil }); err != nil {
		return err
	}
	switch err := c.session.Delete(ctx, name); {
	case errors.Is(err, log.ErrConflict):
		return kerr.NonEmptyGroup
	case errors.Is(err, log.ErrNotFound) && !existed:
		return kerr.GroupIDNotFound
	case err != nil && !errors.Is(err, log.ErrNotFound):
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[name]; g != nil && g.Len() == 0 {
		c.forget(g)
	}
	return nil
}
