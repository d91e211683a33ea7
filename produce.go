package partlog

import (
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/produce"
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
	t, err := c.engine.Topic(topic)
	if err != nil {
		return produced(produce.Refuse(topic, make([]Location, len(rs)), err))
	}
	return c.produce(ctx, t, engine.Routed, partition.Target{}, rs)
}

// Produce routes records to their partitions, and returns once the whole ISR has them: one location per record, in
// order, with offset -1 unless it was written. The records for one partition are one batch: all or nothing. An error
// is a *ProduceError, and only records that it marks ErrUnknownOutcome may still appear. Produce keeps none of the
// caller's slices.
func (t *Topic) Produce(ctx context.Context, rs ...Record) ([]Location, error) {
	return t.cluster.produce(ctx, t.topic, engine.Routed, partition.Target{}, rs)
}

// Produce is [Topic.Produce] with every record going to this partition.
func (p *Partition) Produce(ctx context.Context, rs ...Record) ([]Location, error) {
	return p.topic.cluster.produce(ctx, p.topic.topic, p.partition.Key.Partition, partition.Target{}, rs)
}

// ProduceAt is Produce, but gives ErrConflict unless the log ends at next. Repeating it after ErrUnknownOutcome, even
// after a restart, cannot write twice.
func (p *Partition) ProduceAt(ctx context.Context, next int64, rs ...Record) ([]Location, error) {
	return p.topic.cluster.produce(ctx, p.topic.topic, p.partition.Key.Partition, partition.Target{Offset: next, Exact: true}, rs)
}

func (c *Cluster) produce(ctx context.Context, t *engine.Topic, number int, to partition.Target, rs []Record) ([]Location, error) {
	return produced(c.calls.Produce(ctx, t, number, to, rs))
}

// produced makes one error of the records' errors.
func produced(locations []Location, errs []error) ([]Location, error) {
	switch {
	case errs == nil:
		return locations, nil
	case len(locations) == 0:
		return locations, errs[0]
	}
	return locations, &ProduceError{errs}
}
