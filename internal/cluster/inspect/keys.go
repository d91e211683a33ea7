package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"slices"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// A loneValue is a record with a key and a value, which one of two compacted logs has and the other lacks.
type loneValue struct {
	holder, other *log.Log
	offset        int64
}

// loneValues are those that no later record of their key has explained so far. One that is left at the end is a key
// that one replica has and the other has lost or deleted.
type loneValues struct {
	codecs *record.Codecs
	seed   maphash.Seed
	byKey  map[uint64]loneValue // a collision can only hide one
}

func newLoneValues(codecs *record.Codecs) *loneValues {
	return &loneValues{codecs, maphash.MakeSeed(), map[uint64]loneValue{}}
}

// see takes the next record. holder is nil unless the other log lacks it.
func (v *loneValues) see(r *record.Record, holder, other *log.Log) {
	if r.Key == nil {
		return
	}
	if key := maphash.Bytes(v.seed, r.Key); holder != nil && r.Value != nil {
		v.byKey[key] = loneValue{holder, other, r.Offset}
	} else if v.byKey[key].offset < r.Offset {
		delete(v.byKey, key)
	}
}

// seeBatch takes the next batch's records within a range, as see does.
func (v *loneValues) seeBatch(b record.Batch, within log.Range, holder, other *log.Log) {
	var d record.Decoder
	if holder == nil && len(v.byKey) == 0 || d.Reset(b, v.codecs) != nil { // the log's own Verify finds a bad one
		return
	}
	for r := new(record.Record); d.Next(r); {
		if r.Offset >= within.From && r.Offset < within.To {
			v.see(r, holder, other)
		}
	}
}

// unexplained reads both logs on from an offset, since each may have been compacted for the sake of what is there.
// It returns the first value that is still alone then.
func (v *loneValues) unexplained(ctx context.Context, from int64, logs ...*log.Log) (*log.Damage, error) {
	for _, l := range logs {
		for rest := (&batches{log: l, next: from}); len(v.byKey) > 0; rest.batch = nil {
			if _, rest.end = l.Offsets(); !rest.advance(ctx) {
				return nil, rest.err
			} else if rest.batch == nil {
				break
			}
			v.seeBatch(rest.batch, log.Range{From: from, To: math.MaxInt64}, nil, nil)
		}
	}
	for _, lone := range slices.SortedFunc(maps.Values(v.byKey), func(a, b loneValue) int { return cmp.Compare(a.offset, b.offset) }) {
		if still, err := lone.stillAlone(ctx); err != nil {
			return nil, err
		} else if still {
			file := fileOf(lone.holder, lone.offset)
			err := fmt.Errorf("%s: %w: the key at offset %d is missing from %s", file, record.ErrCorrupt, lone.offset, fileOf(lone.other, lone.offset))
			return &log.Damage{File: file, Position: -1, Offset: lone.offset, Err: err}, nil
		}
	}
	return nil, nil
}

// stillAlone looks again, since clean-up may have taken the value, and then its tombstone, during the comparison.
func (v loneValue) stillAlone(ctx context.Context) (bool, error) {
	holds := func(l *log.Log) (bool, error) {
		if err := l.Refresh(); err != nil && !errors.Is(err, record.ErrInvalid) { // only a read-only log needs it
			return false, err
		}
		for r, err := range l.Read(ctx, v.offset) {
			return r.Offset == v.offset, err
		}
		return false, nil
	}
	inOther, err := holds(v.other)
	if inOther || err != nil || v.other.Committed() <= v.offset {
		return false, err
	}
	if held, err := holds(v.holder); !held || err != nil {
		return false, err
	}
	return v.committed()
}

// committed reports false for a value in an aborted transaction, which each replica drops in its own time.
func (v loneValue) committed() (bool, error) {
	outcomes := hidden.Of(v.holder).Seam().View(v.holder.Committed())
	chunk, err := v.holder.ReadBatches(log.Span{From: v.offset, To: v.offset + 1})
	b := record.Batch(chunk.Batches)
	return len(b) > 0 && b.Count() > 0 && outcomes.Of(b) == producers.Committed, err
}
