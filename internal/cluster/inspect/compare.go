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

// compareLogs compares what both logs hold and know to be committed, and returns the first difference. That is damage
// of b, unless it is a key that only a has. Logs that are compacted, each at its own pace, need only agree on the
// records that both still have, and on which keys have a value.
func compareLogs(ctx context.Context, a, b *log.Log, compacted bool, codecs *record.Codecs) (*log.Damage, error) {
	end := min(a.Committed(), b.Committed())
	for at := int64(0); ; {
		firstA, _ := a.Offsets()
		firstB, _ := b.Offsets()
		at = max(at, firstA, firstB)
		c := comparison{newLoneValues(codecs), log.Range{From: at, To: end}}
		x, y := &batches{log: a, next: at, end: end}, &batches{log: b, next: at, end: end}
		for x.advance(ctx) && y.advance(ctx) && (x.batch != nil || y.batch != nil) {
			var same bool
			at, same = c.step(x, y, compacted || a.Cleaned() > 0 || b.Cleaned() > 0)
			if !same {
				return difference(a, b, at), nil
			}
		}
		var d *log.Damage
		err := errors.Join(x.err, y.err)
		if err == nil {
			d, err = c.unexplained(ctx, end, a, b)
		}
		nowA, _ := a.Offsets()
		nowB, _ := b.Offsets()
		if !errors.Is(err, log.ErrOutOfRange) {
			return d, err
		} else if nowA == firstA && nowB == firstB { // not retention but a rebuild, which leaves nothing to compare
			return nil, nil
		}
	}
}

// A comparison walks a range of two logs side by side.
type comparison struct {
	*loneValues
	log.Range
}

// step takes the lower of the two batches, or both, and returns its base.
func (c comparison) step(x, y *batches, compacted bool) (base int64, same bool) {
	if x.batch == nil || y.batch != nil && y.batch.Base() < x.batch.Base() {
		x, y = y, x
	}
	lower := x.batch
	x.batch = nil
	if y.batch == nil || y.batch.Base() > lower.Base() {
		c.seeBatch(lower, c.Range, x.log, y.log)
		return lower.Base(), compacted
	}
	other := y.batch
	y.batch = nil
	if bytes.Equal(lower, other) {
		c.seeBatch(lower, log.Range{To: lower.Next()}, nil, nil)
		return lower.Base(), true
	}
	return lower.Base(), compacted && lower.Epoch() == other.Epoch() && c.agree(lower, other, x.log, y.log)
}

// agree compares two versions of one batch.
func (c comparison) agree(a, b record.Batch, logA, logB *log.Log) bool {
	var x, y record.Decoder
	if x.Reset(a, c.codecs) != nil || y.Reset(b, c.codecs) != nil {
		return false
	}
	alone := func(r *record.Record, holder, other *log.Log) {
		if r.Offset >= c.From && r.Offset < c.To {
			c.see(r, holder, other)
		}
	}
	var r, s record.Record
	for inA, inB := x.Next(&r), y.Next(&s); inA || inB; {
		switch {
		case !inB || inA && r.Offset < s.Offset:
			alone(&r, logA, logB)
			inA = x.Next(&r)
		case !inA || s.Offset < r.Offset:
			alone(&s, logB, logA)
			inB = y.Next(&s)
		case !reflect.DeepEqual(r, s):
			return false
		default:
			c.see(&r, nil, nil)
			inA, inB = x.Next(&r), y.Next(&s)
		}
	}
	return x.Err() == nil && y.Err() == nil
}

// fileOf returns the path of the segment that stands for an offset.
func fileOf(l *log.Log, offset int64) (path string) {
	for _, s := range l.Segments() {
		if s.Base <= offset || path == "" {
			path = s.Path
		}
	}
	return path
}

func difference(a, b *log.Log, offset int64) *log.Damage {
	err := fmt.Errorf("%s: %w: it differs from %s at offset %d", fileOf(b, offset), record.ErrCorrupt, fileOf(a, offset), offset)
	return &log.Damage{File: fileOf(b, offset), Position: -1, Offset: offset, Err: err}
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
