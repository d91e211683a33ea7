package partlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/groups/consumer"
	"github.com/partlog/partlog/internal/groups/membership"
)

// ConsumerConfig configures a [Consumer].
type ConsumerConfig struct {
	Group  string
	Topics []string
	// Start is for a topic in which the group has no commit yet. It is resolved once and stored.
	// Partitions that are added later start at their beginning.
	Start Start
	// OnGap is called when the group's position was deleted or lost. Return nil to resume at Gap.To.
	// If OnGap is nil, Poll returns ErrOutOfRange or ErrDiverged.
	OnGap func(Gap) error
	// MaxPollTime is how long a member may stay out of Poll. After that it is dead: its partitions
	// move, its commits are ErrFenced, and its next Poll joins the group again. 0: 5 minutes.
	MaxPollTime time.Duration
}

// A Consumer is one member of a group, for callers that want to poll and commit
// by themselves; [Cluster.Consume] does both for a handler. It is safe for concurrent use.
type Consumer struct {
	poller  *consumer.Poller
	cluster *Cluster
}

// NewConsumer joins a group, without waiting for other members to give up their partitions.
func (c *Cluster) NewConsumer(ctx context.Context, cfg ConsumerConfig) (*Consumer, error) {
	if err := c.groups.writable(cfg.Group); err != nil {
		return nil, err
	}
	poller, err := consumer.Join(ctx, c.member(cfg))
	if err != nil {
		return nil, err
	}
	return &Consumer{poller, c}, nil
}

func (c *Cluster) member(cfg ConsumerConfig) consumer.Config {
	topics := slices.Clone(cfg.Topics)
	start := func(ctx context.Context) ([]Position, error) {
		return c.groupStart(ctx, cfg.Start, topics, cfg.OnGap != nil)
	}
	return consumer.Config{
		MemberConfig: membership.MemberConfig{Group: cfg.Group, Topics: topics, Start: start, MaxPollTime: cfg.MaxPollTime},
		Session:      c.groups.Session,
		Partition:    c.groups.partition,
		OnGap:        cfg.OnGap,
		Outputs:      &c.groups.outputs,
		Monitor:      &c.groups.monitor,
	}
}

// Poll waits for at least one record, and returns no more than max.
//
// Partitions move to other members only inside Poll, so a loop of poll, work and commit never
// repeats a record. If one of the consumer's topics is deleted, Poll returns ErrNotFound once.
// The consumer stays usable after any error but ErrClosed.
func (c *Consumer) Poll(ctx context.Context, max int) ([]Record, error) {
	return c.poller.Poll(ctx, max)
}

// Commit durably commits everything polled so far. If some of it was in a partition that has
// since moved, Commit still commits the rest, and returns ErrFenced.
func (c *Consumer) Commit(ctx context.Context) error { return c.poller.Commit(ctx) }

// CommitWith is [Cluster.Transact] and Commit as one: it stores both or neither. It is ErrFenced, and writes nothing,
// if a partition that was polled has moved. After any error the records stay polled, so a later Commit would pass them.
// After ErrFenced or ErrUnknownOutcome, repeating the call could write twice: close the consumer and make a new one.
// With an OffsetStore of your own it is errors.ErrUnsupported.
func (c *Consumer) CommitWith(ctx context.Context, tx Tx) ([]Location, error) {
	in := tx.internal()
	if !c.cluster.groups.Offsets.Remembers() {
		return in.Unwritten(), fmt.Errorf("%w: CommitWith needs the cluster's own offset store", errors.ErrUnsupported)
	}
	return c.poller.CommitWith(ctx, in, func() ([]Location, error) { return c.cluster.Transact(ctx, tx) })
}

// CommitThrough commits these records, and all before them in their partitions. It never moves
// a commit back. If a partition has moved since its record was polled, it commits nothing and
// returns ErrFenced.
func (c *Consumer) CommitThrough(ctx context.Context, last ...Record) error {
	return c.poller.CommitThrough(ctx, last)
}

// Assignment lists the consumer's partitions in order, each with the next offset that it will poll.
func (c *Consumer) Assignment() []Position { return c.poller.Assignment() }

// Close leaves the group, whose other members get the partitions at once. It never commits.
func (c *Consumer) Close() error {
	c.poller.Close()
	return nil
}
