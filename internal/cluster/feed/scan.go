package feed

import (
	"context"
	"iter"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Scan is Read, but each loop has one record and one buffer, which it fills again and again. The buffer stays in the
// processor's cache from the read through the checksum to the loop's body, so nothing is fetched ahead.
func (r *Reading) Scan(ctx context.Context) iter.Seq2[*record.Record, error] {
	each := r.toEnds(ctx)
	return func(yield func(*record.Record, error) bool) {
		var rec record.Record
		var buffer []byte
		err := each(func(c *Cursor) (bool, error) {
			c.buffer, *hidden.Of(&c.decoder) = &buffer, true
			return r.lend(ctx, c, &rec, yield)
		})
		fail(func(none record.Record, err error) bool { return yield(&none, err) }, err)
	}
}

// lend is drain for a Scan. They share no loop, since that would cost one of them a call for each record.
func (r *Reading) lend(ctx context.Context, c *Cursor, rec *record.Record, yield func(*record.Record, error) bool) (bool, error) {
	cancellable := ctx.Done() != nil
	for more := true; more; more = c.Buffered() {
		if ok, err := c.Fill(); !ok {
			return false, err
		}
		for c.decoder.Next(rec) && rec.Offset < c.batchNext {
			c.label(rec) // each time, since the loop's body may have changed it
			switch {
			case cancellable && ctx.Err() != nil || r.Ended() != nil:
				return false, r.interrupted(ctx)
			case c.pass(rec) && !yield(rec, nil):
				return false, errStopped
			}
		}
		c.endBatch()
	}
	return true, nil
}

func (c *Cursor) fetchLent() (partition.Fetched, error) {
	got, err := (*hidden.Of(c.partition)).FetchInto(c.buffer, c.at, c.end, c.readBytes, true)
	c.readBytes = min(2*c.readBytes, mostReadBytes)
	return partition.Fetched{Batches: got.Strip(got.Batches), Next: got.Next, Epoch: got.Epoch}, err
}
