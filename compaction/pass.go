package compaction

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sort"
	"time"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// pass cleans the log from its start to end, with one filling of the key map.
type pass struct {
	*cleaner
	facts
	began    time.Time
	end      int64
	keys     *keyMap // of [cleaned, end); nil if that is empty
	expected []int64 // for each cleanable segment, about the most that will be left of its bytes

	storedCleaned int64  // Log.Cleaned at the start
	lastMapped    []byte // the header of the last batch that was mapped
	incomplete    bool   // a segment was passed over for want of room
	rewrote       bool
	survivors     survivors

	decoder  record.Decoder
	records  [window]record.Record
	verdicts []bool
}

func (c *cleaner) newPass() *pass {
	p := &pass{cleaner: c, storedCleaned: c.log.Cleaned(), facts: factsOf(c.log), began: time.Now()}
	p.end = p.cleaned
	for _, s := range p.cleanable {
		p.expected = append(p.expected, s.Bytes)
	}
	return p
}

// worthRepeating reports whether another pass may get further than this one did.
func (p *pass) worthRepeating(err error) bool {
	return p.rewrote && (err == nil || errors.Is(err, vfs.ErrDiskFull))
}

// decode visits b's records, with the key map made ready for them.
func (p *pass) decode(b record.Batch, visit func(*record.Record) error) error {
	if err := p.decoder.Reset(b, p.Codecs); err != nil {
		return err
	}
	for n := window; n == window; {
		for n = 0; n < window && p.decoder.Next(&p.records[n]); {
			n++
		}
		if p.keys != nil && n > 1 {
			p.keys.prefetch(p.records[:n])
		}
		for i := range n {
			if err := visit(&p.records[i]); err != nil {
				return err
			}
		}
		clear(p.records[:n]) // or they would keep this batch in memory
	}
	return p.decoder.Err()
}

// tally is what mapping learns about a segment.
type tally struct {
	survivors int64
	markers   int64 // bytes
	largest   int64 // record, with a batch of its own
}

// mapKeys moves end on for as long as the keys fit, even to inside a batch.
func (p *pass) mapKeys(ctx context.Context) error {
	p.keys, p.end = newKeyMap(p.MapBytes, p.hash), p.cleanableEnd()
	tallies := make([]tally, len(p.cleanable))
	current := 0
	err := p.scan(ctx, p.cleaned, p.end, p.checkUntruncated, func(b record.Batch) error {
		for current < len(tallies)-1 && p.cleanable[current].Next <= b.Base() {
			current++
		}
		t := &tallies[current]
		p.lastMapped = append(p.lastMapped[:0], b[:record.HeaderSize]...)
		if b.IsControl() {
			t.markers += int64(len(b))
		} else if p.outcomes.Of(b) == producers.Rejected { // an aborted value displaces nothing
			return nil
		}
		return p.decode(b, func(r *record.Record) error {
			t.largest = max(t.largest, sizeAlone(r))
			switch {
			case r.Offset < p.cleaned:
			case r.Key == nil:
				t.survivors++
			case !p.keys.put(r.Key, r.Offset):
				p.end = r.Offset
				return errEnough
			}
			return nil
		})
	})
	if err == nil {
		p.expectSurvivors(tallies)
	}
	return err
}

// expectSurvivors lets segments that will shrink be merged in their first rewrite.
func (p *pass) expectSurvivors(tallies []tally) {
	for offset := range p.keys.offsets {
		tallies[sort.Search(len(tallies)-1, func(i int) bool { return p.cleanable[i].Next > offset })].survivors++
	}
	for i, s := range p.cleanable {
		if s.Base >= p.cleaned && s.Next <= p.end {
			p.expected[i] = min(s.Bytes, tallies[i].survivors*tallies[i].largest+tallies[i].markers)
		}
	}
}

// sizeAlone bounds a batch that holds only r.
func sizeAlone(r *record.Record) int64 {
	const recordFraming, headerFraming = 36, 10
	size := record.HeaderSize + recordFraming + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerFraming + len(h.Key) + len(h.Value)
	}
	return int64(size)
}

// checkUntruncated makes sure that what the pass has learned still holds. A
// rewrite notices only a truncation that happens while it runs, and after an
// earlier one the map could drop a value for the sake of one that is gone.
func (p *pass) checkUntruncated() error {
	intact := p.log.Cleaned() >= p.storedCleaned
	if intact && p.lastMapped != nil {
		next := record.Batch(p.lastMapped).Next()
		chunk, err := p.log.ReadBatches(log.Span{From: next - 1, To: next})
		if err != nil {
			return err
		}
		intact = bytes.HasPrefix(chunk.Batches, p.lastMapped)
	}
	if !intact {
		return fmt.Errorf("%w: the log was truncated under the cleaner", log.ErrConflict)
	}
	return nil
}

func (p *pass) isLastMapped(b record.Batch) bool {
	return p.lastMapped != nil && b.Base() == record.Batch(p.lastMapped).Base()
}
