package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/groups/runner"
)

// Produce returns once Kafka's whole ISR has the records: one location per record, in order, with offset -1 unless it
// was written. An error is a *partlog.ProduceError, and only records that it marks ErrUnknownOutcome may still
// appear. Produce keeps none of the caller's slices.
//
// A record that is invalid, dated after April 2262, or larger than [kgo.ProducerBatchMaxBytes], fails the whole call
// before anything is sent. Otherwise a partition's records stay in order, but may go in several batches. Produce
// rides out a broker that is down until ctx ends; records that were on their way then go on being sent, until Close.
func (c *Client) Produce(ctx context.Context, topic string, rs ...partlog.Record) ([]partlog.Location, error) {
	locations := slices.Repeat([]partlog.Location{{Topic: topic, Offset: -1}}, len(rs))
	answers, err := c.produce(ctx, topic, rs)
	if len(rs) == 0 {
		return locations, err
	}
	if err != nil {
		return locations, &partlog.ProduceError{Errs: slices.Repeat([]error{err}, len(rs))}
	}
	var errs []error
	for i, a := range answers {
		locations[i].Partition = int(max(a.partition, 0))
		if a.err == nil {
			locations[i].Offset = a.offset
			continue
		}
		if errs == nil {
			errs = make([]error, len(rs))
		}
		errs[i] = fmt.Errorf("topic %q: record %d: %w", topic, i, a.outcome())
	}
	if errs != nil {
		return locations, &partlog.ProduceError{Errs: errs}
	}
	return locations, nil
}

// produce returns an error only if it has sent nothing.
func (c *Client) produce(ctx context.Context, topic string, rs []partlog.Record) ([]answer, error) {
	if c.life.Err() != nil {
		return nil, errClosed()
	}
	if err := registry.CheckName(topic); err != nil {
		return nil, fmt.Errorf("%w: %w", partlog.ErrNotFound, err)
	}
	s, limit := screen{now: time.Now()}, c.batchBytes(topic)
	for i := range rs {
		if err := s.check(&rs[i], limit); err != nil {
			return nil, fmt.Errorf("topic %q: record %d: %w", topic, i, err)
		}
	}
	if err := c.reach(ctx, c.warnUnreached); err != nil {
		return nil, fmt.Errorf("topic %q: no broker has been reached: %w", topic, err)
	}
	id := c.producingTo(ctx, topic)
	answers, err := c.send(ctx, c.shared, topic, rs, nil)
	c.followRecreated(ctx, topic, id, rs, answers)
	if err == nil && slices.ContainsFunc(answers, func(a answer) bool { return blamesRecord(a.err) }) {
		c.appeal(ctx, topic, rs, answers)
	}
	return answers, err
}

// reach waits for the client's first contact with a broker. franz-go's producer would retry a wrong password for
// ever, and never say what is wrong with an address or a certificate. Its other requests would be slow to.
func (c *Client) reach(ctx context.Context, warn func(error)) error {
	if c.reached.Load() {
		return nil
	}
	ctx, release := until(ctx, c.life)
	defer release()
	err := persist(ctx, warn, func() error { return c.shared.Ping(ctx) })
	if err == nil {
		c.reached.Store(true)
	} else if c.life.Err() != nil {
		return errClosed()
	}
	return err
}

func (c *Client) warnUnreached(err error) {
	c.logger.Warn("Kafka cannot be reached, and will be tried again", "error", err)
}

// appeal sends refused records again, with no other caller's beside them, so that nobody fails for another's record.
func (c *Client) appeal(ctx context.Context, topic string, rs []partlog.Record, answers []answer) {
	overtaken := map[int32]bool{} // a later record is, or may be, in the partition
	var refused []int
	for i, a := range slices.Backward(answers) {
		if !blamesRecord(a.err) {
			overtaken[a.partition] = true
		} else if !overtaken[a.partition] {
			refused = append(refused, i)
		}
	}
	slices.Reverse(refused)
	if len(refused) == 0 || c.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer c.turn.Release(1)
	again, partitions := make([]partlog.Record, len(refused)), make([]int32, len(refused))
	for j, i := range refused {
		again[j], partitions[j] = rs[i], answers[i].partition
	}
	second, _ := c.send(ctx, c.alone, topic, again, partitions) // with nothing sent, the refusals stand
	for j, a := range second {
		answers[refused[j]] = a
	}
}

// noPartition stays in a record until franz-go has queued it for a partition, and so shows that it was never sent.
const noPartition = -1

// An answer is what has become of a record.
type answer struct {
	given     bool
	partition int32
	offset    int64
	err       error
}

// send waits for room in the buffer, and then for the answers, while ctx lasts. Records that are still without one
// get ctx's error. It returns an error only if it has sent nothing. partitions is nil if the producer chooses them.
func (c *Client) send(ctx context.Context, producer *kgo.Client, topic string, rs []partlog.Record, partitions []int32) ([]answer, error) {
	var total int64
	for i := range rs {
		total += weight(&rs[i])
	}
	total = min(total, c.bufferBytes)
	// Close needs no watching here: it answers every record, which makes room.
	if err := c.buffer.Acquire(ctx, total); err != nil || len(rs) == 0 {
		return nil, err
	}
	var (
		mu      sync.Mutex
		answers = make([]answer, len(rs))
		waiting = len(rs)
		done    = make(chan struct{})
	)
	// When a record's context ends, franz-go fails the other callers' records in its partition too.
	lasting := context.WithoutCancel(ctx)
	out := make([]kgo.Record, len(rs))
	for i := range rs {
		toKafka(&out[i], topic, &rs[i])
		detach(&out[i], runner.Size(&rs[i]))
		out[i].Partition = noPartition
		if partitions != nil {
			out[i].Partition = partitions[i]
		}
	}
	for i := range out {
		producer.Produce(lasting, &out[i], func(r *kgo.Record, err error) {
			mu.Lock()
			defer mu.Unlock()
			answers[i] = answer{true, r.Partition, r.Offset, err}
			if waiting--; waiting == 0 {
				c.buffer.Release(total)
				close(done)
			}
		})
	}
	select {
	case <-done:
		return answers, nil
	case <-ctx.Done():
	}
	mu.Lock()
	defer mu.Unlock()
	known := slices.Clone(answers)
	for i := range known {
		if !known[i].given {
			known[i].err = ctx.Err()
		}
	}
	return known, nil
}
