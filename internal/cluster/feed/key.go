package feed

import (
	"bytes"
	"context"
	"iter"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// A Span is a run of offsets, which may be empty.
type Span struct {
	From record.Position
	To   int64
}

// A Locator says where a key's records may be from an offset on: up to the end of the last span, there are none outside
// the spans. With no spans it does not know.
type Locator func(ctx context.Context, key []byte, from int64) ([]Span, error)

// ReadKey is Read, less the records of other keys. It needs a locator for each of the topic's partitions.
func (r *Reading) ReadKey(ctx context.Context, key []byte, locators []Locator) iter.Seq2[record.Record, error] {
	key, each := bytes.Clone(key), r.toEnds(ctx)
	return func(yield func(record.Record, error) bool) {
		ofKey := func(rec record.Record, _ error) bool {
			return rec.Key == nil || !bytes.Equal(rec.Key, key) || yield(rec, nil)
		}
		fail(yield, each(func(c *Cursor) (bool, error) {
			spans, err := locators[c.at.Partition](ctx, key, c.at.Offset)
			if err != nil {
				return false, err
			}
			return r.drainSpans(ctx, c, spans, ofKey)
		}))
	}
}

// drainSpans is drain, but reads only the spans, if there are any.
func (r *Reading) drainSpans(ctx context.Context, c *Cursor, spans []Span, yield func(record.Record, error) bool) (bool, error) {
	if len(spans) == 0 {
		return r.drain(ctx, c, yield)
	}
	end := c.end
	defer c.StopAt(end)
	for _, span := range spans {
		if span.From.Offset > end {
			return true, c.jump(ctx, record.Position{Offset: end})
		}
		if err := c.jump(ctx, span.From); err != nil {
			return false, err
		}
		for c.StopAt(min(span.To, end)); c.at.Offset < c.end; {
			if more, err := r.drain(ctx, c, yield); !more {
				return false, err
			}
		}
	}
	return true, nil
}

// jump passes offsets unread, but fails where reading them would have, and tells the End that they were skipped.
func (c *Cursor) jump(ctx context.Context, to record.Position) error {
	if to.Offset <= c.at.Offset {
		return nil
	}
	if err := c.partition.Check(ctx, c.at); err != nil {
		return err
	}
	c.onFetch(c.at.Offset, partition.Fetched{Next: to.Offset})
	c.skipTo(to.Offset, to.Epoch)
	return nil
}
