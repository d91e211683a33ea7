package partlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/groups/consumer"
	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/record"
)

// Client is what application code depends on. *Cluster and *kafka.Client both satisfy it.
type Client interface {
	Produce(ctx context.Context, topic string, rs ...Record) ([]Location, error)
	Consume(ctx context.Context, g GroupConfig, h Handler) error
}

var _ Client = (*Cluster)(nil)

// A Handler processes one record. An error or a panic fails that attempt, and [Later] puts it off. It may keep the
// record, but what it changes in its bytes shows in the dead letter, and may in the next attempt.
type Handler func(context.Context, Record) error

// GroupConfig configures one call of [Cluster.Consume].
type GroupConfig struct {
	Name   string
	Topics []string
	Start  Start           // as in ConsumerConfig
	OnGap  func(Gap) error // as in ConsumerConfig; an error ends Consume

	// Workers is how many handlers run at once, over all partitions. 0: 1, which keeps each partition
	// in order. With more, each key stays in order, while different keys and nil keys run side by
	// side, up to 10,000 records ahead of one that is running. A record that waits for a retry
	// holds up only its key, until 10,000 of its partition wait for a retry or behind one.
	Workers int
	// MaxAttempts is how often a record is tried. 0: for ever. Without DurableRetries the count
	// restarts with the process, and when the partition moves.
	MaxAttempts int
	// Backoff gives the wait after a failed attempt. Workers may call it at once.
	// nil: 100 ms doubling to 1 minute, with jitter.
	Backoff func(attempt int, err error) time.Duration
	// DeadLetter is a topic, created if missing, for records that fail for good. They keep key, value
	// and headers, and gain the headers partlog-topic, partlog-partition, partlog-offset,
	// partlog-attempts and partlog-error. "": such a record ends Consume, uncommitted.
	DeadLetter string
	// Drain is how long handlers get to finish, after ctx has ended or when their partition
	// is wanted elsewhere. Then their contexts end and their results are ignored. 0: 30 s.
	Drain time.Duration
	// DurableRetries stores each waiting record's attempts and the time of its next one, so that they survive a restart
	// and a move of the partition, and writes each dead letter exactly once. It is
	// errors.ErrUnsupported with an OffsetStore of your own, and on Kafka.
	DurableRetries bool
}

// Permanent marks a handler's error as not worth retrying. Permanent(nil) is nil.
func Permanent(err error) error { return runner.Permanent(err) }

// Later is a handler's result that asks for the same record again at t, or now if t has passed. It is no failure and
// counts as no attempt. It may be wrapped, but Permanent outranks it. Meanwhile only later records of the same key
// wait, and the partition pauses once a million do. The time survives a restart only with DurableRetries.
func Later(t time.Time) error { return runner.Later(t) }

// Emit, in a handler, queues records that are written if and only if this attempt finishes its record, in one
// transaction with the group's progress. So a pipeline of Consume and Emit writes each output exactly once, and those
// of one input key in order. An attempt that fails, returns Later or outlasts Drain emits nothing, and neither does a
// record that becomes a dead letter. Emit copies the records.
//
// A missing topic, an invalid record, or an attempt's outputs outgrowing a batch is Emit's own error. Outside a handler,
// or once that has returned, it is ErrInvalid. With an OffsetStore of your own, and on Kafka, it is errors.ErrUnsupported.
// If an output's topic is deleted before the store, Consume ends with ErrNotFound.
func Emit(ctx context.Context, topic string, rs ...Record) error { return runner.Emit(ctx, topic, rs) }

// Attempt counts a handler's tries at its record, from 1. Outside a handler it is 0.
func Attempt(ctx context.Context) int { return runner.Attempt(ctx) }

// Consume joins a group and calls h for each of its records, at least once. It
// commits as it goes, up to the oldest unfinished record, and remembers which later ones are finished.
//
// When ctx ends, Consume stops fetching, lets handlers finish, commits and returns nil.
// It returns an error when a record fails for good and there is no DeadLetter, when
// records cannot be read, when a topic is deleted, and when the cluster is closed.
func (c *Cluster) Consume(ctx context.Context, g GroupConfig, h Handler) error {
	run := runner.Config{
		Name: g.Name, Topics: g.Topics, Workers: g.Workers, MaxAttempts: g.MaxAttempts, Backoff: g.Backoff,
		DeadLetter: g.DeadLetter, Drain: g.Drain, Closed: c.closed, Logger: c.engine.Logger,
		DurableRetries: g.DurableRetries, Rereads: true, Remembers: c.groups.Offsets.Remembers(),
	}
	if run.Remembers {
		run.Outputs, run.RouteLetter, run.Budget = &c.groups.outputs, c.routeLetters(g.DeadLetter), c.engine.Budget
	}
	if err := run.Validate(runner.Handler(h)); err != nil {
		return err
	}
	if err := c.groups.writable(g.Name); err != nil {
		return err
	}
	storeLetter, err := c.deadLetters(ctx, g)
	if err == nil {
		member := c.member(ConsumerConfig{Group: g.Name, Topics: g.Topics, Start: g.Start, OnGap: g.OnGap})
		var joined *consumer.Source
		if joined, err = consumer.NewSource(ctx, member, storeLetter); err == nil {
			defer joined.Close()
			run.Counts = c.groups.monitor.Counts(g.Name)
			return runner.Run(ctx, run, joined, runner.Handler(h))
		}
	}
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) {
		return nil // asked to stop before it had begun
	}
	return err
}

// deadLetters makes the topic now, so that a bad name shows at the start and not at the first bad record.
func (c *Cluster) deadLetters(ctx context.Context, g GroupConfig) (func(context.Context, Record) error, error) {
	if g.DeadLetter == "" {
		return nil, nil
	}
	for _, name := range g.Topics { // a call that will be refused creates nothing
		if _, err := c.Topic(name); err != nil {
			return nil, fmt.Errorf("group %q: %w", g.Name, err)
		}
	}
	c.engine.Budget.ExpectDraining(g.DeadLetter)
	if err := c.ensureDeadLetters(ctx, g.DeadLetter); err != nil {
		return nil, fmt.Errorf("group %q: DeadLetter: %w", g.Name, err)
	}
	return func(ctx context.Context, letter Record) error {
		if err := c.ensureDeadLetters(ctx, g.DeadLetter); err != nil {
			return err
		}
		t, err := c.engine.Topic(g.DeadLetter)
		if err != nil {
			return err
		}
		return t.AppendLetter(ctx, letter)
	}, nil
}

// routeLetters is for letters that are stored in one transaction with the group's progress.
func (c *Cluster) routeLetters(topic string) func(context.Context, Record, *output.Attempt) error {
	return func(ctx context.Context, letter Record, into *output.Attempt) error {
		err := c.ensureDeadLetters(ctx, topic)
		if err == nil {
			err = c.groups.outputs.Route(topic, []Record{letter}, into.Add)
		}
		return consumer.MarkPermanent(err)
	}
}

// ensureDeadLetters makes a missing topic with the largest limit, since a letter outweighs its record.
func (c *Cluster) ensureDeadLetters(ctx context.Context, topic string) error {
	if _, err := c.Topic(topic); err == nil {
		return nil
	}
	_, err := c.EnsureTopic(ctx, topic, TopicConfig{MaxBatchBytes: record.MaxBatchBytes})
	if errors.Is(err, ErrConfigMismatch) { // somebody else was quicker
		return nil
	}
	return err
}
