package partlog

import (
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/draft"
	"github.com/partlog/partlog/partition"
)

// A ProduceError says what became of each record of a call that failed in whole or in part. Use it as a pointer.
// [errors.Is] matches it with each of its errors.
type ProduceError struct {
	Errs []error // one per record; nil: written
}

func (e *ProduceError) Error() string {
	failed := e.Unwrap()
	if len(failed) == 0 {
		return "produce: no record failed"
	}
	return fmt.Sprintf("produce: %d of %d records failed: %v", len(failed), len(e.Errs), failed[0])
}

// Unwrap returns the errors that are not nil.
func (e *ProduceError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errs), func(err error) bool { return err == nil })
}

// Produce is [Topic.Produce] on the topic of that name.
func (c *Cluster) Produce(ctx context.Context, topic string, rs ...Record) ([]Location, error) {
	t, err := c.fleet.Topic(topic)
	if err != nil {
		return refuse(topic, make([]Location, len(rs)), err)
	}
	return c.produce(ctx, t, routed, partition.Target{}, rs)
}

// Produce routes records to their partitions, and returns once the whole ISR has them: one location per record, in
// order, with offset -1 unless it was written. The records for one partition are one batch: all or nothing. An error
// is a *ProduceError, and only records that it marks ErrUnknownOutcome may still appear. Produce keeps none of the
// caller's slices.
func (t *Topic) Produce(ctx context.Context, rs ...Record) ([]Location, error) {
	return t.cluster.produce(ctx, t.topic, routed, partition.Target{}, rs)
}

// Produce is [Topic.Produce] with every record going to this partition.
func (p *Partition) Produce(ctx context.Context, rs ...Record) ([]Location, error) {
	return p.topic.cluster.produce(ctx, p.topic.topic, p.number, partition.Target{}, rs)
}

// ProduceAt is Produce, but gives ErrConflict unless the log ends at next. Repeating it after ErrUnknownOutcome, even
// after a restart, cannot write twice.
func (p *Partition) ProduceAt(ctx context.Context, next int64, rs ...Record) ([]Location, error) {
	return p.topic.cluster.produce(ctx, p.topic.topic, p.number, partition.Target{Offset: next, Exact: true}, rs)
}

// routed stands for the partition of records that the partitioner places.
const routed = -1

func (c *Cluster) produce(ctx context.Context, t *broker.Topic, number int, to partition.Target, rs []Record) ([]Location, error) {
	locations := make([]Location, len(rs))
	state, err := t.State(), t.Err()
	var sequence uint64
	if number == routed {
		sequence = t.Sequence(len(rs))
		if len(state.Slots) == 1 && state.Router == partition.Murmur2() { // the default topic needs no hash
			number = 0
		}
	}
	for i := 0; i < len(rs) && err == nil; i++ {
		locations[i].Partition = number
		if err = state.Accepts(&rs[i]); err == nil && number == routed {
			locations[i].Partition, err = state.Route(rs[i].Key, sequence+uint64(i))
		}
	}
	if err != nil || len(rs) == 0 {
		return refuse(t.Name, locations, err)
	}
	d := c.drafts.Get().(*draft.Draft)
	errs := d.Produce(ctx, state, &c.fleet.Codecs, to, rs, locations)
	c.drafts.Put(d)
	if errs != nil {
		return locations, &ProduceError{errs}
	}
	return locations, nil
}

// refuse fails a whole call before anything is written.
func refuse(topic string, locations []Location, err error) ([]Location, error) {
	if len(locations) == 0 {
		return locations, err
	}
	for i := range locations {
		locations[i].Topic, locations[i].Offset = topic, -1
	}
	return locations, &ProduceError{slices.Repeat([]error{err}, len(locations))}
}
