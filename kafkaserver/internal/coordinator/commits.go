package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/kafkaserver/internal/classic"
	"github.com/partlog/partlog/log"
)

// A Committer is who asks for a commit. One that is no member has a negative Generation.
type Committer struct {
	classic.Identity
	Generation int32
}

// Commit stores a client's commits.
func (c *Coordinator) Commit(ctx context.Context, name string, who Committer, w offsets.WireWrite) error {
	return c.write(ctx, name, kerr.UnknownMemberID, func(g *group) (offsets.WireWrite, error) {
		if who.Generation >= 0 && !c.exists(name) {
			return w, kerr.IllegalGeneration
		}
		return w, g.CheckCommit(time.Now(), who.Generation, who.Identity, w.Transaction != nil)
	})
}

// Uncommit deletes the commits that choose returns. It is told which topics the group's members read.
func (c *Coordinator) Uncommit(ctx context.Context, name string, choose func(subscribed func(topic string) bool) []offsets.WireCommit) error {
	return c.write(ctx, name, kerr.NonEmptyGroup, func(g *group) (w offsets.WireWrite, err error) {
		d := g.Describe()
		if !c.exists(name) {
			return w, kerr.GroupIDNotFound
		} else if len(d.Members) > 0 && d.ProtocolType != ConsumerProtocol {
			return w, kerr.NonEmptyGroup
		}
		topics, unknown := map[string]bool{}, false
		for _, m := range g.Roster() {
			var metadata kmsg.ConsumerMemberMetadata
			unknown = metadata.ReadFrom(m.Metadata) != nil || unknown // as before the first generation
			for _, topic := range metadata.Topics {
				topics[topic] = true
			}
		}
		w.Commits = choose(func(topic string) bool { return unknown || topics[topic] })
		return w, nil
	})
}

// write checks a write and queues it in one step, so that a member's commit cannot land after its successor's.
func (c *Coordinator) write(ctx context.Context, name string, ifGoMembers error, check func(*group) (offsets.WireWrite, error)) error {
	if err := c.Refresh(ctx); err != nil {
		return err
	}
	var queued *offsets.Write
	err := c.step(name, func(g *group) error {
		w, err := check(g)
		if err == nil {
			queued, err = c.session.WriteForWire(name, w)
		}
		return err
	})
	if errors.Is(err, log.ErrConflict) {
		return ifGoMembers
	} else if err != nil {
		return err
	}
	return c.session.Offsets.Await(ctx, queued)
}

// Commits returns a group's commits as its earlier writes have left them. Call Refresh first.
func (c *Coordinator) Commits(ctx context.Context, name string) (offsets.WireView, error) {
	if offsets.CheckName(name) != nil {
		return offsets.WireView{}, nil
	}
	return c.session.Offsets.ForWire(ctx, name)
}

// AwaitTransaction returns once the commits of a transaction that has ended are in force, or dropped.
func (c *Coordinator) AwaitTransaction(ctx context.Context, producer int64) error {
	return c.session.Offsets.AwaitTransaction(ctx, producer)
}

// Refresh loads the commits, and has a read-only cluster catch up with the writer's.
func (c *Coordinator) Refresh(ctx context.Context) error {
	if c.engine.Registry.ReadOnly() {
		return c.session.Offsets.Load(ctx)
	}
	return c.session.Offsets.EnsureLoaded(ctx)
}
