// Package replay turns stored batches into a sequence of records.
package replay

import (
	"context"
	"fmt"
	"iter"

	"github.com/partlog/partlog/record"
)

// A reader that stops early should pay little, and a long one make few calls.
const (
	firstFetch = 16 << 10
	maxFetch   = 256 << 10
)

// Source is somewhere to read batches from.
type Source struct {
	Codecs *record.Codecs
	// Fetch gives checked batches from the one that holds an offset, and where to go on.
	Fetch func(from, to int64, maxBytes int) (batches []byte, next int64, err error)
	// Undecodable says where a batch lies whose checksum holds but whose records make no sense.
	Undecodable func(offset int64, cause error) error
}

// Records yields the records in [from, to). An error comes last, beside offset -1.
func (s Source) Records(ctx context.Context, from, to int64) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		if err := s.each(ctx, from, to, yield); err != nil {
			yield(record.Record{Location: record.Location{Offset: -1}}, err)
		}
	}
}

func (s Source) each(ctx context.Context, from, to int64, yield func(record.Record, error) bool) error {
	var decoder record.Decoder
	var r record.Record
	for size := firstFetch; ; size = min(2*size, maxFetch) {
		if err := ctx.Err(); err != nil {
			return err
		}
		batches, next, err := s.Fetch(from, to, size)
		if err != nil {
			return err
		}
		for len(batches) > 0 {
			var b record.Batch
			if b, batches, err = record.Cut(batches); err != nil {
				return err
			}
			if err := decoder.Reset(b, s.Codecs); err != nil {
				return s.Undecodable(b.Base(), err)
			}
			for decoder.Next(&r) {
				if r.Offset >= from && r.Offset < to && !yield(r, nil) {
					return nil
				}
			}
			if err := decoder.Err(); err != nil {
				return s.Undecodable(b.Base(), err)
			}
			if err := ctx.Err(); err != nil {
				return fmt.Errorf("read stopped at offset %d: %w", b.Next(), err)
			}
		}
		if next >= to || next <= from {
			return nil
		}
		from = next
	}
}
