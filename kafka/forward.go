package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const (
	pollRecords         = 64 << 10
	defaultForwardDrain = 5 * time.Second
)

// ForwardConfig configures one call of [Forward].
type ForwardConfig struct {
	// Group is the local group that notes how far Kafka has the records. Name it in a topic's UntilConsumedBy, and
	// the topic is an outbox: each record stays until it has been forwarded.
	Group  string
	Topics []string
	Start  partlog.Start           // as in ConsumerConfig
	OnGap  func(partlog.Gap) error // as in ConsumerConfig

	// Rename gives a topic's name on Kafka. nil: the same name.
	Rename func(topic string) string
	// DeadLetter is a local topic, created if missing, for records that Kafka refuses for good. They gain the headers
	// of Consume's dead letters. "": such a record ends Forward, which has then committed all before it.
	DeadLetter string
	// Drain is how long Kafka gets to answer for the records on their way, after ctx has ended. 0: 5 s.
	Drain time.Duration
}

// Forward follows local topics and produces their records to Kafka, partition for partition and in order, with their
// keys, headers and times. It commits only what Kafka has acknowledged, so that it loses nothing when either side
// dies, and may then repeat records. It rides out an outage of any length, and logs it to the cluster's Logger.
//
// A topic that Kafka lacks is created with as many partitions and no limit on age or size; one with fewer is
// ErrConfigMismatch, and one that would drop the records gets a warning. When ctx ends, Forward commits and returns nil.
func Forward(ctx context.Context, from *partlog.Cluster, to *Client, c ForwardConfig) error {
	err := forward(ctx, from, to, c)
	if err == nil || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return fmt.Errorf("forward as group %q: %w", c.Group, err)
}

type forwarder struct {
	ForwardConfig
	from     *partlog.Cluster
	engine   *engine.Engine
	consumer *partlog.Consumer
	sender   *sender
}

func forward(ctx context.Context, from *partlog.Cluster, to *Client, c ForwardConfig) error {
	switch {
	case from == nil || to == nil:
		return fmt.Errorf("%w: it needs a cluster and a client", partlog.ErrInvalid)
	case c.Drain < 0:
		return fmt.Errorf("%w: Drain is %v", partlog.ErrInvalid, c.Drain)
	case c.DeadLetter != "" && slices.Contains(c.Topics, c.DeadLetter):
		return fmt.Errorf("%w: DeadLetter %q is one of Topics, so a refused record would go round for ever", partlog.ErrInvalid, c.DeadLetter)
	}
	running, end, err := to.begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	f := &forwarder{ForwardConfig: c, from: from, engine: *hidden.Of(from)}
	running, stop := context.WithCancel(running)
	defer stop()
	defer f.engine.Watch(func() { // nothing else would notice while Kafka is down
		if f.engine.Err() != nil {
			stop()
		}
	})()
	if err = f.run(running, to); ctx.Err() == nil && running.Err() != nil {
		return cmp.Or(f.engine.Err(), errClosed())
	}
	return err
}

func (f *forwarder) run(ctx context.Context, to *Client) (err error) {
	f.sender = &sender{client: to, logger: f.engine.Logger, routes: map[string]*route{}, drain: cmp.Or(f.Drain, defaultForwardDrain)}
	defer f.sender.disconnect()
	for _, name := range f.Topics {
		r := &route{to: name}
		if f.Rename != nil {
			r.to = f.Rename(name)
		}
		if r.from, err = f.engine.Topic(name); err != nil {
			return err
		}
		if err := registry.CheckName(r.to); err != nil {
			return fmt.Errorf("Rename(%q): %w", name, err)
		}
		f.sender.routes[name] = r
	}
	f.consumer, err = f.from.NewConsumer(ctx, partlog.ConsumerConfig{
		Group: f.Group, Topics: f.Topics, Start: f.Start, OnGap: f.OnGap,
		MaxPollTime: century, // it stays in its group while it waits for Kafka
	})
	if err != nil {
		return err
	}
	defer f.consumer.Close()
	if err := f.ensureDeadLetter(ctx); err != nil {
		return fmt.Errorf("DeadLetter: %w", err)
	}
	if err := persist(ctx, f.sender.warn, func() error { return f.sender.connect(ctx) }); err != nil {
		return err
	}
	for {
		records, err := f.consumer.Poll(ctx, pollRecords)
		if errors.Is(err, partlog.ErrFenced) {
			continue
		} else if err != nil {
			return err
		}
		runs := runsOf(records)
		err = f.deliver(ctx, runs)
		if failed := f.commit(ctx, runs); failed != nil || err != nil {
			return cmp.Or(failed, err)
		}
	}
}

// ensureDeadLetter makes a topic that can hold a record of any size, since size is what Kafka mostly refuses.
func (f *forwarder) ensureDeadLetter(ctx context.Context) error {
	if _, err := f.from.Topic(f.DeadLetter); f.DeadLetter == "" || err == nil {
		return nil
	}
	_, err := f.from.EnsureTopic(ctx, f.DeadLetter, partlog.TopicConfig{MaxBatchBytes: record.MaxBatchBytes})
	return err
}

// deliver goes on until each record is on Kafka or dead-lettered.
func (f *forwarder) deliver(ctx context.Context, runs []*run) error {
	for slices.ContainsFunc(runs, (*run).unfinished) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := persist(ctx, f.sender.warn, func() error { return f.sender.send(ctx, runs) }); err != nil {
			return err
		}
		for _, r := range runs {
			if r.refusal == nil {
				continue
			}
			if err := f.bury(ctx, r.records[r.done], r.refusal); err != nil {
				return err
			}
			r.done, r.refusal = r.done+1, nil
		}
	}
	return nil
}

func (f *forwarder) bury(ctx context.Context, r partlog.Record, cause error) error {
	refusal := fmt.Errorf("topic %q partition %d offset %d cannot go to Kafka: %w", r.Topic, r.Partition, r.Offset, cause)
	if f.DeadLetter == "" {
		return refusal
	}
	f.engine.Logger.Warn("record goes to the dead-letter topic", "group", f.Group, "error", refusal)
	letter := runner.Letter(r, 1, cause)
	err := persist(ctx, f.warn, func() error {
		if err := f.ensureDeadLetter(ctx); err != nil { // it may have been deleted
			return err
		}
		_, err := f.from.Produce(ctx, f.DeadLetter, letter)
		return err
	})
	if err != nil {
		return fmt.Errorf("%w; dead-letter topic %q refused it too: %w", refusal, f.DeadLetter, err)
	}
	return nil
}

// commit stores how far each run has got. A crash before it repeats those records.
func (f *forwarder) commit(ctx context.Context, runs []*run) error {
	lastChance, cancel := outlive(ctx, defaultForwardDrain)
	defer cancel()
	var last []partlog.Record
	for _, r := range runs {
		if r.done > 0 {
			last = append(last, r.records[r.done-1])
		}
	}
	whole := !slices.ContainsFunc(runs, (*run).unfinished)
	err := persist(lastChance, f.warn, func() (err error) {
		if whole { // this also passes a gap after the last record
			err = f.consumer.Commit(lastChance)
		} else if len(last) > 0 {
			err = f.consumer.CommitThrough(lastChance, last...)
		}
		if errors.Is(err, partlog.ErrFenced) { // their new owner repeats them
			return nil
		}
		return err
	})
	if err != nil && lastChance.Err() != nil { // not wrapped, or it would pass for the end of ctx
		return fmt.Errorf("the last commit did not succeed within %v, so records will be repeated: %s", defaultForwardDrain, err.Error())
	}
	return err
}

func (f *forwarder) warn(err error) {
	f.engine.Logger.Warn("a local write failed, and will be tried again", "group", f.Group, "error", err)
}

// outlive returns a context that ends a while after ctx does.
func outlive(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = wake.Sleep(longer, by)
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
