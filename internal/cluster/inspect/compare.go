package inspect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const readBytes = 1 << 20

// compareLogs compares what both logs hold and know to be committed, and returns the first difference as damage of b. Logs
// that are compacted, each at its own pace, need only agree on the records that both still have.
func compareLogs(ctx context.Context, a, b *log.Log, compacted bool, codecs *record.Codecs) (*log.Damage, error) {
	end := min(a.Committed(), b.Committed())
	for at := int64(0); ; {
		firstA, _ := a.Offsets()
		firstB, _ := b.Offsets()
		at = max(at, firstA, firstB)
		x, y := &batches{log: a, next: at, end: end}, &batches{log: b, next: at, end: end}
		for x.advance(ctx) && y.advance(ctx) && (x.batch != nil || y.batch != nil) {
			var same bool
			at, same = step(x, y, compacted || a.Cleaned() > 0 || b.Cleaned() > 0, codecs)
			if !same {
				return difference(a, b, at), nil
			}
		}
		err := errors.Join(x.err, y.err)
		nowA, _ := a.Offsets()
		nowB, _ := b.Offsets()
		if !errors.Is(err, log.ErrOutOfRange) {
			return nil, err
		} else if nowA == firstA && nowB == firstB { // not retention but a rebuild, which leaves nothing to compare
			return nil, nil
		}
	}
}

// step takes the lower of the two batches, or both, and returns its base.
func step(x, y *batches, compacted bool, codecs *record.Codecs) (base int64, same bool) {
	if x.batch == nil || y.batch != nil && y.batch.Base() < x.batch.Base() {
		x, y = y, x
	}
	lower := x.batch
	x.batch = nil
	if y.batch == nil || y.batch.Base() > lower.Base() {
		return lower.Base(), compacted
	}
	other := y.batch
	y.batch = nil
	return lower.Base(), bytes.Equal(lower, other) || compacted && lower.Epoch() == other.Epoch() && agree(lower, other, codecs)
}

func agree(a, b record.Batch, codecs *record.Codecs) bool {
	var x, y record.Decoder
	if x.Reset(a, codecs) != nil || y.Reset(b, codecs) != nil {
		return false
	}
	var r, s record.Record
	for more := x.Next(&r) && y.Next(&s); more; {
		switch {
		case r.Offset < s.Offset:
			more = x.Next(&r)
		case s.Offset < r.Offset:
			more = y.Next(&s)
		case !reflect.DeepEqual(r, s):
			return false
		default:
			more = x.Next(&r) && y.Next(&s)
		}
	}
	return x.Err() == nil && y.Err() == nil
}

func difference(a, b *log.Log, offset int64) *log.Damage {
	file := func(l *log.Log) (path string) {
		for _, s := range l.Segments() {
			if s.Base <= offset || path == "" {
				path = s.Path
			}
		}
		return path
	}
	err := fmt.Errorf("%s: %w: it differs from %s at offset %d", file(b), record.ErrCorrupt, file(a), offset)
	return &log.Damage{File: file(b), Position: -1, Offset: offset, Err: err}
}

// batches walks a log.
type batches struct {
	log       *log.Log
	next, end int64
	rest      []byte
	batch     record.Batch // nil once taken, and at the end
	err       error
}

func (b *batches) advance(ctx context.Context) bool {
	for b.batch == nil && b.err == nil && (len(b.rest) > 0 || b.next < b.end) {
		if len(b.rest) > 0 {
			b.batch, b.rest, b.err = record.Cut(b.rest)
			continue
		}
		chunk, err := b.log.ReadBatches(log.Span{From: b.next, To: b.end, MaxBytes: readBytes})
		b.rest, b.next, b.err = chunk.Batches, chunk.Next, errors.Join(err, ctx.Err())
	}
	return b.err == nil
}
