// Package output holds what handlers emit until their group stores its progress. Records are checked and routed when they
// are emitted, so that a bad one is its own attempt's error, and encoded only when many can share a batch.
package output

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/record"
)

// largeBuilder is the capacity from which a builder is not kept for the next call.
const largeBuilder = 1 << 20

// An Output is a record with memory of its own, and where it goes.
type Output struct {
	Partition *engine.Partition
	Record    record.Record
	Size      int // in a batch
	Limit     int // of a batch in its topic
}

// A Router makes outputs for one cluster. It is safe for concurrent use.
type Router struct {
	Engine   *engine.Engine
	builders sync.Pool
}

// Route checks and copies records, and appends them to outputs.
func (r *Router) Route(outputs []Output, topic string, records []record.Record) ([]Output, error) {
	t, err := r.Engine.Topic(topic)
	if err != nil {
		return nil, err
	}
	r.Engine.Budget.ExpectDraining(topic)
	builder, ok := r.builders.Get().(*record.Builder)
	if !ok {
		builder = new(record.Builder)
	}
	router, now := t.Router(engine.Routed, len(records)), time.Now()
	for i := range records {
		n, err := router.Next(records[i].Key)
		if err != nil {
			return nil, err
		}
		o := Output{Partition: router.Partitions[n], Record: records[i], Limit: router.Settings.MaxBatchBytes}
		builder.Reset()
		if err := builder.Add(&o.Record, now, o.Limit); err != nil {
			return nil, fmt.Errorf("%s: record %d: %w", o.Partition, i, err)
		}
		if o.Size = builder.Len() - record.HeaderSize; o.Record.Time.IsZero() {
			o.Record.Time = now
		}
		Detach(&o.Record)
		outputs = append(outputs, o)
	}
	if builder.Cap() < largeBuilder {
		r.builders.Put(builder)
	}
	return outputs, nil
}

// Attempt is the outputs of one attempt. The zero value has none.
type Attempt struct {
	Outputs []Output
	Bytes   int
	sizes   map[*engine.Partition]int // kept only once some partition's batch could be full
}

// Add takes all the outputs, or none if they would outgrow a batch.
func (a *Attempt) Add(outputs []Output) error {
	bytes, limit := a.Bytes, record.MaxBatchBytes
	for i := range outputs {
		bytes, limit = bytes+outputs[i].Size, min(limit, outputs[i].Limit)
	}
	if record.HeaderSize+bytes > record.MaxBatchBytes {
		return fmt.Errorf("%w: the attempt's outputs take more than %d bytes", record.ErrTooLarge, record.MaxBatchBytes)
	}
	if a.sizes == nil && record.HeaderSize+bytes > limit {
		a.sizes = map[*engine.Partition]int{}
		a.count(a.Outputs, 1)
	}
	if a.sizes != nil {
		a.count(outputs, 1)
		for _, o := range outputs {
			if record.HeaderSize+a.sizes[o.Partition] > o.Limit {
				a.count(outputs, -1)
				return fmt.Errorf("%s: %w: the attempt's outputs outgrow a batch of %d bytes", o.Partition, record.ErrTooLarge, o.Limit)
			}
		}
	}
	a.Outputs, a.Bytes = append(a.Outputs, outputs...), bytes
	return nil
}

func (a *Attempt) count(outputs []Output, sign int) {
	for i := range outputs {
		a.sizes[outputs[i].Partition] += sign * outputs[i].Size
	}
}

// Reset drops the outputs.
func (a *Attempt) Reset() {
	clear(a.Outputs)
	*a = Attempt{Outputs: a.Outputs[:0]}
}

// Batches encodes lists of outputs in their order, in as many batches for each partition as they need.
func (r *Router) Batches(lists [][]Output) ([]txn.Batch, error) {
	var batches []txn.Batch
	var builders []*record.Builder
	last := map[*engine.Partition]*record.Builder{}
	for _, outputs := range lists {
		for i := range outputs {
			o := &outputs[i]
			err := record.ErrTooLarge
			if builder := last[o.Partition]; builder != nil {
				err = builder.Add(&o.Record, o.Record.Time, o.Limit)
			}
			if errors.Is(err, record.ErrTooLarge) {
				last[o.Partition] = new(record.Builder)
				batches, builders = append(batches, txn.Batch{Partition: o.Partition}), append(builders, last[o.Partition])
				err = last[o.Partition].Add(&o.Record, o.Record.Time, o.Limit)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", o.Partition, err)
			}
		}
	}
	var failed error
	for i, builder := range builders {
		var err error
		batches[i].Batch, err = builder.Finish(batches[i].Partition.Topic.State().Settings.Compression, &r.Engine.Codecs)
		failed = cmp.Or(failed, err)
	}
	return batches, failed
}
