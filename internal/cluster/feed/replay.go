package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// IncludeOpen makes the cursor read up to the high watermark, and so give records whose transactions are undecided.
func (c *Cursor) IncludeOpen() { c.outcomes = new(producers.View) }

// Open returns the producer of the current batch if that was undecided when it was read, and otherwise -1.
func (c *Cursor) Open() int64 { return c.open }

func (c *Cursor) fetchOpen() (partition.Fetched, error) {
	got, err := (*hidden.Of(c.partition)).FetchStored(c.at, c.end, c.readBytes, false)
	c.readBytes = min(2*c.readBytes, mostReadBytes)
	*c.outcomes = got.View
	return partition.Fetched{Batches: got.Strip(got.Batches), Next: got.Next, Epoch: got.Epoch}, err
}

// noteOpen looks at a batch that has become the current one.
func (c *Cursor) noteOpen(b record.Batch) {
	if c.open = -1; c.outcomes.Of(b) == producers.Undecided {
		c.open = b.ProducerID()
	}
}

// Await is for a cursor that has found nothing before end. It waits for a leader, and for the transactions that hold the
// cursor up. It returns end, or the high watermark if an unclean election has left that lower.
func (c *Cursor) Await(ctx context.Context, end int64) (int64, error) {
	_, next, err := c.partition.Bounds(ctx)
	if end = min(end, next.Offset); err == nil && c.at.Offset < end && c.outcomes == nil {
		err = (*hidden.Of(c.partition)).AwaitOutcome(ctx, leader.AnyProducer, c.at.Offset)
	}
	return end, err
}

// Replay visits every record up to the high watermark as of the call, but for the aborted ones, or fails. It waits for no
// transaction: open is the record's producer if that is undecided, and otherwise -1.
func Replay(ctx context.Context, p *partition.Partition, visit func(r *record.Record, open int64) error) error {
	_, err := ReplayFrom(ctx, p, 0, visit)
	return err
}

// ReplayFrom is Replay for the offsets from one on. It returns where to go on.
func ReplayFrom(ctx context.Context, p *partition.Partition, from int64, visit func(r *record.Record, open int64) error) (next int64, err error) {
	first, end, err := Bounds(ctx, p)
	if err != nil {
		return from, err
	}
	if from > first.Offset {
		first = record.Position{Offset: from}
	}
	cursor := NewCursor(p, first)
	cursor.IncludeOpen()
	var r record.Record
	err = cursor.ReadTo(ctx, end, func() (bool, error) {
		ok, err := cursor.Fill()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
		for cursor.Next(&r) {
			if err := visit(&r, cursor.open); err != nil {
				return false, fmt.Errorf("%s: offset %d: %w", p, r.Offset, err)
			}
		}
		return ok, nil
	})
	return cursor.Position().Offset, err
}
