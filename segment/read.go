package segment

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/record"
)

// Read yields the records from an offset to the end as of the call. An error
// comes last, beside a record with offset -1. The records stay valid for ever.
func (s *Segment) Read(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	source := replay.Source{
		Codecs: s.codecs,
		Fetch: func(from, to int64, maxBytes int) ([]byte, int64, error) {
			batches, next, _, err := s.Batches(from, to, maxBytes, false)
			return batches, next, err
		},
		Undecodable: func(offset int64, cause error) error {
			return fmt.Errorf("%s: offset %d: %w", s.path, offset, cause)
		},
	}
	return source.Records(ctx, from, s.Info().Next)
}

// Batches returns whole, checked batches in fresh memory: from the first that
// reaches past from, while their bases are below to and they fit in maxBytes.
// Next is where to go on. If the first batch alone is too large it is returned
// all the same, unless strict: then there is none, and need is its size.
//
// Intact batches before damage come first, and the next call gives [record.ErrCorrupt].
func (s *Segment) Batches(from, to int64, maxBytes int, strict bool) (batches []byte, next int64, need int, err error) {
	return inside{s}.BatchesInto(nil, from, to, maxBytes, strict)
}

type hiddenInside = hidden.Field[inside]

// inside is what the project's own packages may ask of a segment.
type inside struct{ segment *Segment }

// BatchesInto is Batches, but reads into a buffer, which it grows as needed. With a nil buffer the memory is fresh.
func (in inside) BatchesInto(buffer *[]byte, from, to int64, maxBytes int, strict bool) (batches []byte, next int64, need int, err error) {
	s := in.segment
	r, _ := s.readers.Get().(*reader)
	if r == nil {
		r = newReader()
	}
	defer s.release(r)
	q := query{from: max(from, s.Base()), to: to, maxBytes: int64(maxBytes), strict: strict, into: buffer}
	err = s.retrying(func() error { return s.read(r, q) })
	if err != nil {
		return nil, from, 0, err
	}
	return r.batches, r.next, r.need, nil
}

func (s *Segment) release(r *reader) {
	r.contents, r.batches, r.into = contents{}, nil, nil
	if cap(r.w.buffer) > 4*pageSize {
		r.w.buffer = nil
	}
	s.readers.Put(r)
}

// knownHole is the error of a read that met damage which needs no more diagnosis.
type knownHole struct{ error }

// retrying repeats a read that met a bad index or new damage, or whose index was replaced under it.
func (s *Segment) retrying(read func() error) error {
	for diagnosed := false; ; {
		err := read()
		if err == nil {
			return nil
		}
		if hole, ok := errors.AsType[knownHole](err); ok {
			return hole.error
		}
		switch {
		case errors.Is(err, errReplaced):
		case isCorrupt(err) && !diagnosed:
			if err := s.diagnose(); err != nil {
				return err
			}
			diagnosed = true
		default:
			return err
		}
	}
}

var errReplaced = errors.New("the index was replaced")

// view calls use with one of the stored indexes.
func (s *Segment) view(indexes *stored, file *index.File, use func([]byte)) error {
	err := file.View(use)
	if err != nil && s.snapshot().stored != indexes {
		return errReplaced
	}
	return err
}

func (s *Segment) read(r *reader, q query) (err error) {
	s.mu.Lock()
	r.contents, r.w.file = s.contents, s.file
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return s.errClosed()
	}
	r.query, r.batches, r.need = q, nil, 0
	for _, h := range r.holes {
		if h.From <= q.from && q.from < min(h.To, q.to) {
			return knownHole{h.Err}
		}
	}
	if q.from >= min(r.end, q.to) {
		r.next = max(q.from, min(q.to, max(r.end, r.contents.next)))
		return nil
	}
	if r.w.file == nil {
		if r.w.file, err = s.existing(); err != nil {
			return err
		}
	}
	switch {
	case q.from >= r.lastBase && len(r.holes) == 0:
		r.startAtLast()
	case r.stored == nil:
		r.locate(r.offsets)
	default:
		if err := s.view(r.stored, r.stored.offsets, r.locateStored); err != nil {
			return err
		}
	}
	r.avoidHoles()
	if err = r.fetch(); isCorrupt(err) {
		return fmt.Errorf("%s: offset %d, at position %d: %w", s.path, q.from, r.position, err)
	}
	return err
}

// TimeFloor gives an offset below which every record is earlier than t. It is the
// segment's end if they all are.
func (s *Segment) TimeFloor(t time.Time) (offset int64, err error) {
	millis := t.UnixMilli()
	err = s.retrying(func() error {
		c := s.snapshot()
		if c.maxTime < millis && len(c.holes) == 0 {
			offset = max(c.end, c.next)
			return nil
		}
		search := func(times index.Times) {
			offset = c.base
			if i := times.Search(millis); i > 0 {
				_, last := times.At(i - 1)
				offset += last + 1
			}
			if len(c.holes) > 0 { // nobody knows what times a hole held
				offset = min(offset, c.holes[0].From)
			}
		}
		if c.stored == nil {
			search(c.times)
			return nil
		}
		return s.view(c.stored, c.stored.times, func(file []byte) { search(prefix(file, c.stored.timeBytes)) })
	})
	return offset, err
}

func prefix(file []byte, n int64) []byte { return file[:min(int64(len(file)), n)] }
