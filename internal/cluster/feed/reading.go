package feed

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// mostBatchBytes ends a slice of TailBatches early, however many records its caller would take.
const mostBatchBytes = 4 << 20

// errStopped means that the reader left its loop.
var errStopped = errors.New("stopped")

// A Reading is some partitions and where to start in each. Each loop over one of its iterators starts there anew.
type Reading struct {
	Partitions []*partition.Partition
	From       []record.Position
	Err        error        // if the start could not be resolved
	Ended      func() error // why the topic can no longer be read; called for each record

	// These are set if a tail also follows the partitions that are added after the known ones.
	Watch func(changed func()) (stop func())
	Added func(known int) []*partition.Partition
}

func (r *Reading) interrupted(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.Ended()
}

func fail(yield func(record.Record, error) bool, err error) {
	if err != nil && !errors.Is(err, errStopped) {
		yield(record.Record{Location: record.Location{Offset: -1}}, err)
	}
}

// Read yields each partition in turn, to its high watermark as of this call, or further if compaction overtakes it.
func (r *Reading) Read(ctx context.Context) iter.Seq2[record.Record, error] {
	each := r.toEnds(ctx)
	return func(yield func(record.Record, error) bool) {
		fail(yield, each(func(c *Cursor) (bool, error) {
			c.mayPrefetch = true
			return r.drain(ctx, c, yield)
		}))
	}
}

// toEnds fixes where each partition ends. Each call of its result has take read the partitions in turn, up to there.
func (r *Reading) toEnds(ctx context.Context) func(take func(*Cursor) (more bool, err error)) error {
	ends, err := make([]*End, len(r.Partitions)), r.Err
	for i := 0; i < len(ends) && err == nil; i++ {
		_, ends[i], err = Bounds(ctx, r.Partitions[i])
	}
	return func(take func(*Cursor) (bool, error)) error {
		err := err
		for i := 0; i < len(ends) && err == nil; i++ {
			err = r.readTo(ctx, NewCursor(r.Partitions[i], r.From[i]), *ends[i], take)
		}
		return err
	}
}

func (r *Reading) readTo(ctx context.Context, c *Cursor, end End, take func(*Cursor) (bool, error)) error {
	defer c.stopPrefetcher()
	// Even with nothing to read, the position is checked.
	if err := c.partition.Check(ctx, c.at); err != nil {
		return err
	}
	if err := c.ReadTo(ctx, &end, func() (bool, error) { return take(c) }); err != nil {
		return err
	}
	return r.interrupted(ctx)
}

// ReadTo calls take, which reads from the cursor and reports whether it got anything, until the cursor is at the end.
func (c *Cursor) ReadTo(ctx context.Context, end *End, take func() (bool, error)) (err error) {
	c.onFetch = end.Note
	for {
		c.StopAt(end.Offset)
		for more := true; more && c.at.Offset < end.Offset; {
			if more, err = take(); err != nil {
				return err
			}
		}
		if c.at.Offset >= end.Offset {
			if moved, err := end.Extend(ctx); !moved {
				return err
			}
			continue
		}
		if end.Offset, err = c.Await(ctx, end.Offset); err != nil {
			return err
		}
	}
}

// drain yields what one read of the cursor gives, and reports whether there was any.
func (r *Reading) drain(ctx context.Context, c *Cursor, yield func(record.Record, error) bool) (bool, error) {
	var rec record.Record
	c.label(&rec)
	cancellable := ctx.Done() != nil
	for first := true; first || c.Buffered(); first = false {
		if ok, err := c.Fill(); !ok {
			return false, err
		}
		// This is a loop over c.Next and r.interrupted, less two calls for each record.
		for c.decoder.Next(&rec) && rec.Offset < c.batchNext {
			if cancellable && ctx.Err() != nil || r.Ended() != nil {
				return false, r.interrupted(ctx)
			}
			if c.pass(&rec) && !yield(rec, nil) {
				return false, errStopped
			}
		}
		c.endBatch()
	}
	return true, nil
}

// Tail yields records as the high watermark passes them.
func (r *Reading) Tail(ctx context.Context) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		fail(yield, r.follow(ctx, func(c *Cursor) (bool, error) { return r.drain(ctx, c, yield) }, nil))
	}
}

// TailBatches yields whole batches, as many at a time as are there and fit.
func (r *Reading) TailBatches(ctx context.Context, most int) iter.Seq2[[]record.Record, error] {
	return func(yield func([]record.Record, error) bool) {
		g := gatherer{most: most, yield: yield, interrupted: func() error { return r.interrupted(ctx) }}
		err := r.follow(ctx, g.take, g.flush)
		if !errors.Is(err, errStopped) && !errors.Is(g.flush(), errStopped) {
			yield(nil, err)
		}
	}
}

// follow gives take each cursor that may have something, and calls idle before it waits. It ends only with an error.
func (r *Reading) follow(ctx context.Context, take func(*Cursor) (more bool, err error), idle func() error) error {
	if r.Err != nil {
		return r.Err
	}
	var f Feed
	defer f.Close()
	for i, p := range r.Partitions {
		f.Add(NewCursor(p, r.From[i]))
	}
	changed, known := make(chan struct{}, 1), len(r.Partitions)
	if r.Watch != nil {
		defer r.Watch(func() { wake.Offer(changed) })()
	}
	for ready := f.Ready(); ; {
		if err := r.interrupted(ctx); err != nil {
			return err
		}
		if r.Added != nil {
			for _, p := range r.Added(known) {
				f.Add(NewCursor(p, record.Position{}))
				known++
			}
		}
		if c := f.Take(); c != nil {
			more, err := take(c)
			if err != nil {
				return err
			}
			if more {
				f.Again(c)
			}
			continue
		}
		if idle != nil {
			if err := idle(); err != nil {
				return err
			}
		}
		select {
		case <-ready:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// A gatherer collects batches for TailBatches.
type gatherer struct {
	most        int
	yield       func([]record.Record, error) bool
	interrupted func() error
	records     []record.Record
	bytes       int
}

func (g *gatherer) take(c *Cursor) (bool, error) {
	for first := true; first || c.Buffered(); first = false {
		if ok, err := c.Fill(); !ok {
			return false, err
		}
		if c.Count() > g.most-len(g.records) || g.bytes >= mostBatchBytes {
			if err := g.flush(); err != nil {
				return false, err
			}
		}
		g.records = slices.Grow(g.records, min(c.Count(), 1<<12))
		for rec := (record.Record{}); c.Next(&rec); {
			g.records = append(g.records, rec)
			g.bytes += len(rec.Key) + len(rec.Value) + record.HeaderSize
		}
	}
	return true, nil
}

func (g *gatherer) flush() error {
	records := g.records
	g.records, g.bytes = nil, 0
	if err := g.interrupted(); err != nil || len(records) == 0 {
		return err
	}
	if !g.yield(records, nil) {
		return errStopped
	}
	return nil
}
