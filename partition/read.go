package partition

import (
	"errors"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Fetched is a run of checked batches. The first may begin before the position asked for, and the last may pass Next.
type Fetched struct {
	Batches []byte
	Next    int64 // where to go on; never past the high watermark
	Epoch   int32 // of a position at Next
}

// Fetch reads about maxBytes of committed batches from a position, up to the offset to. It never waits: at the high
// watermark, before an open transaction, with no leader, or while a cluster's replicated partition awaits a slow disk,
// Next is the position's own offset. Markers and aborted batches are left out. A position that is lost gives a *GapError.
func (p *Partition) Fetch(from record.Position, to int64, maxBytes int) (Fetched, error) {
	got, err := p.fetchStored(from, to, maxBytes, true)
	return Fetched{got.Strip(got.Batches), got.Next, got.Epoch}, err
}

func (p *Partition) fetchStored(from record.Position, to int64, maxBytes int, committedOnly bool) (leader.Stored, error) {
	return p.fetchInto(nil, from, to, maxBytes, committedOnly)
}

func (p *Partition) fetchInto(buffer *[]byte, from record.Position, to int64, maxBytes int, committedOnly bool) (leader.Stored, error) {
	for {
		l, err := p.leaders.Current(true)
		if l.Replica == nil {
			if leader.Offline(err) {
				err = nil
			}
			return leader.Stored{Next: from.Offset}, err
		}
		if got, err := p.fetch(l, buffer, from, to, maxBytes, committedOnly); p.leaders.StillLeads(l) {
			return got, err
		}
	}
}

func (p *Partition) fetch(l leader.Leader, buffer *[]byte, from record.Position, to int64, maxBytes int, committedOnly bool) (leader.Stored, error) {
	none := leader.Stored{Next: from.Offset, First: l.First, HighWatermark: l.HighWatermark, View: l.Outcomes()}
	if to = min(to, l.HighWatermark); committedOnly {
		to = min(to, none.Stable)
	}
	if err := p.check(l, from); err != nil || from.Offset >= to {
		return none, err
	}
	chunk, done, err := p.leaders.ReadSoon(l, log.Span{From: from.Offset, To: to, MaxBytes: maxBytes}, buffer)
	if errors.Is(err, log.ErrOutOfRange) { // retention came between the check and the read
		l.Status = l.Replica.Status()
		return none, p.outOfRange(l, from.Offset)
	} else if err != nil || !done {
		return none, err
	}
	next := p.leaders.Position(l, min(chunk.Next, to))
	p.countOut(chunk.Batches, next.Offset-from.Offset)
	got := none
	got.Batches, got.Next, got.Epoch = chunk.Batches, next.Offset, next.Epoch
	return got, nil
}

func (p *Partition) countOut(batches []byte, offsets int64) {
	p.bytesOut.Add(int64(len(batches)))
	var records int64
	for b, rest, err := record.Cut(batches); err == nil; b, rest, err = record.Cut(rest) {
		if !b.IsControl() {
			records += int64(b.Count())
		}
		if len(rest) == 0 {
			break
		}
	}
	p.recordsOut.Add(min(records, offsets))
}
