package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/record"
)

// Span asks for the batches that hold the offsets [From, To).
type Span struct {
	From, To int64
	MaxBytes int  // the first batch may exceed it,
	Strict   bool // unless this is set
}

// Chunk is a run of whole batches from one segment. It survives encoding/json.
type Chunk struct {
	Batches []byte
	Next    int64 // where to go on. It may lie past the span, but never past the end of the log
	Need    int   // the size of the first batch, if Strict kept it back

	Segment                 int64     // the base of the segment
	FirstAppend, LastAppend time.Time // of the segment
}

// ReadBatches gives checked batches in fresh memory: from the one that holds
// s.From, or the next after a gap, while their bases are below s.To. The chunk is
// empty if the span holds nothing. From outside the log is [ErrOutOfRange].
//
// Intact batches before damage come first, and the next call gives
// [record.ErrCorrupt]. It never waits for a write or a sync.
func (l *Log) ReadBatches(s Span) (Chunk, error) { return l.readInto(nil, s) }

func (l *Log) readInto(buffer *[]byte, s Span) (Chunk, error) {
	for looks := 0; ; {
		if l.closing.Load() {
			return Chunk{}, l.errClosed()
		}
		v := l.view.Load()
		c, err := l.readView(v, s, buffer)
		// A replaced view may have lost the segment, or lack the one that was wanted.
		if len(c.Batches) == 0 && l.view.Load() != v {
			continue
		}
		if err == nil {
			return c, nil
		}
		if l.closing.Load() {
			return Chunk{}, l.errClosed()
		}
		if !isCorrupt(err) {
			return Chunk{}, err
		}
		looks++
		if again, failed := l.overtaken(v, looks); failed != nil {
			return Chunk{}, failed
		} else if !again {
			l.noteDamage(err)
			return Chunk{}, err
		}
	}
}

func (l *Log) readView(v *view, s Span, buffer *[]byte) (Chunk, error) {
	end := max(l.end.Load(), v.start)
	if s.From < v.start || s.From > end {
		return Chunk{}, l.fail(ErrOutOfRange, "offset %d is outside [%d, %d]", s.From, v.start, end)
	}
	c, to := Chunk{Next: s.From}, min(s.To, end)
	for i := v.find(s.From); i < len(v.segments) && c.Next < to; i++ {
		var err error
		segment := v.segments[i]
		if c.Batches, c.Next, c.Need, err = hidden.Of(segment).BatchesInto(buffer, c.Next, to, s.MaxBytes, s.Strict); err != nil {
			return Chunk{}, err
		}
		if c.Need > 0 {
			c.Next = s.From
		}
		if len(c.Batches) > 0 || c.Need > 0 {
			m := segment.Mark()
			c.Segment, c.FirstAppend, c.LastAppend = segment.Base(), time.Unix(0, m.FirstAppend), time.Unix(0, m.LastAppend)
			break
		}
	}
	return c, nil
}

// Read yields the records from an offset to the end as of the call, stepping over
// gaps. An error comes last, beside a record with offset -1. The records stay valid for ever.
func (l *Log) Read(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	_, end := l.Offsets()
	return l.records(ctx, from, end)
}

func (l *Log) records(ctx context.Context, from, to int64) iter.Seq2[record.Record, error] {
	source := replay.Source{
		Codecs: l.codecs,
		Fetch: func(from, to int64, maxBytes int) ([]byte, int64, error) {
			c, err := l.ReadBatches(Span{From: from, To: to, MaxBytes: maxBytes})
			return c.Batches, c.Next, err
		},
		Undecodable: func(offset int64, cause error) error {
			v := l.view.Load()
			err := fmt.Errorf("%s: offset %d: %w", v.segments[v.find(offset)].Info().Path, offset, cause)
			l.noteDamage(err)
			return err
		},
	}
	return source.Records(ctx, from, to)
}

// Wait returns once the record at offset has been written, or lies in the past.
// If the log has stopped short of it, Wait says why.
func (l *Log) Wait(ctx context.Context, offset int64) (err error) {
	ended := l.watchers.Await(ctx, func() bool {
		if l.closing.Load() {
			err = l.errClosed()
		} else if _, end := l.Offsets(); offset < end {
			return true
		} else {
			err = l.checkRunning()
		}
		return err != nil
	})
	return cmp.Or(ended, err)
}

// OffsetAt gives the offset of the first record whose time is not before t, or else the end.
func (l *Log) OffsetAt(t time.Time) (int64, error) {
	t = t.Truncate(time.Millisecond) // as a record's time is, so that one written just after t is found
	for {
		if l.closing.Load() {
			return -1, l.errClosed()
		}
		v := l.view.Load()
		offset, err := l.searchView(v, t)
		lostSegment := errors.Is(err, record.ErrClosed) || errors.Is(err, ErrOutOfRange)
		if now := l.view.Load(); now == v || !lostSegment && (err != nil || now.active() == v.active()) {
			return offset, err
		}
	}
}

func (l *Log) searchView(v *view, t time.Time) (int64, error) {
	end := max(l.end.Load(), v.start)
	for _, s := range v.segments {
		floor, err := s.TimeFloor(t)
		if err != nil {
			return -1, err
		}
		from, to := max(floor, v.start), min(s.Info().Next, end)
		if from >= to {
			continue
		}
		for r, err := range l.records(context.Background(), from, to) {
			if err != nil || !r.Time.Before(t) {
				return r.Offset, err
			}
		}
	}
	return end, nil
}
