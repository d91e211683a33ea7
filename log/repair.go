package log

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Range is the offsets [From, To).
type Range struct{ From, To int64 }

// Repair makes a damaged log healthy. It keeps every intact batch, fills the holes
// with the spares' intact batches of the same epoch, and rebuilds bad side files.
// The damaged bytes are set aside in files that end in .damaged.
//
// A spare may hold values that compaction had dropped, so Cleaned falls to the first
// batch that is borrowed. Give no spare that is compacted less far than a tombstone
// which this log has dropped, such as an old backup: it would bring the key back.
//
// It returns the offsets that could not be saved, also beside an error. They become
// gaps, and are never used again. A log that a failed sync has stopped must be reopened first.
func (l *Log) Repair(ctx context.Context, spares ...*Log) (lost []Range, err error) {
	l.layout.Lock()
	defer l.layout.Unlock()
	if err := l.checkOpen(); err != nil {
		return nil, err
	}
	if err := l.checkRunning(); err != nil && !isCorrupt(err) {
		return nil, err
	}
	l.abortRewrite(ErrConflict)
	if err := l.repairActive(ctx); err != nil {
		return nil, err
	}
	atEnd, err := l.acceptJournalLoss()
	if err != nil {
		return nil, err
	}
	defer func() { lost = append(lost, atEnd...) }()
	spares = slices.DeleteFunc(slices.Clone(spares), func(s *Log) bool { return s == nil || s == l })
	segments := l.view.Load().segments
	for _, s := range segments[:len(segments)-1] {
		if _, err := s.Verify(ctx, true); err != nil {
			return lost, err
		}
		if len(s.Holes()) == 0 {
			continue
		}
		gone, err := l.repairSegment(ctx, s, spares)
		if err != nil {
			return lost, err
		}
		for _, r := range gone {
			lost = addRange(lost, r)
		}
	}
	if err := l.inTurn(l.repairOwnFiles); err != nil {
		return lost, err
	}
	l.updateHealth(func(h *Health) { h.Damage = nil })
	return lost, nil
}

// repairActive seals the active segment if it is damaged, so that it can be replaced
// like any other. The seal keeps the evidence, which so far was in the recovery point.
func (l *Log) repairActive(ctx context.Context) error {
	l.turns.take()
	defer l.turns.pass()
	if err := l.finishPutOffCut(); err != nil {
		return err
	}
	active := l.writer.active
	if _, err := active.Verify(ctx, true); err != nil || len(active.Holes()) == 0 {
		return err
	}
	l.awaitSync()
	stopped := l.Health().Stopped
	if stopped != nil && !isCorrupt(stopped) {
		return l.checkRunning()
	}
	if err := l.recoverSegment(active); err != nil {
		return l.stop(err)
	}
	l.updateHealth(func(h *Health) { h.Stopped = nil })
	err := l.rollDurably(l.tailOffset())
	if err != nil && stopped != nil && l.writer.active == active {
		_ = l.stop(stopped) // as it was before
	}
	return err
}

func (l *Log) repairOwnFiles() error {
	if err := l.repairProducers(); err != nil {
		return err
	}
	faults, err := l.checkOwnFiles()
	if len(faults) == 0 {
		return err
	}
	// The handle may be to a file that has since been deleted.
	if err := l.writer.stateFile.Close(); err != nil {
		return l.stop(err)
	}
	l.writer.epochsDue, l.writer.changing = true, false
	if err := l.begin(); err != nil {
		return err
	}
	return l.saveEpochs()
}

func (l *Log) repairSegment(ctx context.Context, s *segment.Segment, spares []*Log) ([]Range, error) {
	r, err := l.stage([]*segment.Segment{s}, s.Info().Next)
	if err != nil {
		return nil, err
	}
	defer l.abortRewrite(ErrConflict) // does nothing once the swap is decided
	p := patcher{ctx: ctx, out: r, spares: spares, history: l.epochs.Load().history, outcomes: l.derived.View(l.Committed())}
	from, start, holes := s.Base(), l.view.Load().start, s.Holes()
	for _, h := range holes {
		if err := p.keep(s, from, h.From); err != nil {
			return nil, err
		}
		if err := p.fill(max(h.From, start), h.To); err != nil {
			return nil, err
		}
		from = h.To
	}
	if err := p.keep(s, from, r.next); err != nil {
		return nil, err
	}
	if err := r.seal(); err != nil {
		return nil, err
	}
	if err := s.SetAside(logdir.Name{Base: holes[0].From, Ending: logdir.Damaged}.In(l.dir), holes); err != nil {
		return nil, err
	}
	return p.lost, l.swap(r)
}

// patcher writes a damaged segment's replacement.
type patcher struct {
	ctx      context.Context
	out      *rewrite
	spares   []*Log
	history  logdir.History
	outcomes producers.View
	lost     []Range
}

// keep copies a segment's intact batches.
func (p *patcher) keep(s *segment.Segment, from, to int64) error {
	for from < to {
		batches, next, _, err := s.Batches(from, to, rewriteBuffer, false)
		if err = cmp.Or(err, p.ctx.Err()); err != nil {
			return err
		}
		p.out.buffer, p.out.end = append(p.out.buffer, batches...), next
		if err := p.out.flush(); err != nil {
			return err
		}
		from = next
	}
	return nil
}

// fill takes what the spares have of a hole, and notes the rest as lost.
func (p *patcher) fill(from, to int64) error {
	for from < to {
		reached, retry := from, to
		for _, spare := range p.spares {
			var hope int64
			var err error
			if reached, hope, err = p.borrow(spare, from, to); err != nil {
				return err
			}
			if retry = min(retry, hope); reached > from {
				break
			}
		}
		if reached == from {
			p.lost, reached = addRange(p.lost, Range{from, retry}), retry
			if err := p.restoreAborts(Range{from, retry}); err != nil {
				return err
			}
		}
		if err := cmp.Or(p.ctx.Err(), p.out.flush()); err != nil {
			return err
		}
		from = reached
	}
	return nil
}

// borrow copies a spare's batches, and says how far they reach. If it has none
// at from, hope is the next offset at which it might.
func (p *patcher) borrow(spare *Log, from, to int64) (reached, hope int64, err error) {
	c, err := spare.ReadBatches(Span{From: from, To: to, MaxBytes: rewriteBuffer})
	if isCorrupt(err) || errors.Is(err, ErrOutOfRange) {
		return from, spare.readableAfter(from, to), nil
	}
	if err != nil {
		return from, to, err
	}
	if len(c.Batches) == 0 { // compaction has emptied it there, which loses nothing
		return max(from, min(c.Next, spare.Committed())), to, nil
	}
	reached = from
	for rest := c.Batches; len(rest) > 0; {
		var b record.Batch
		if b, rest, err = record.Cut(rest); err != nil {
			return from, to, err
		}
		// Only the same epoch at the same offset makes it the same batch.
		if epoch, known := p.history.At(b.Base()); !known || epoch != b.Epoch() || b.Next() > to || p.out.add(b) != nil {
			return reached, b.Next(), nil
		}
		reached, p.out.dirty = b.Next(), min(p.out.dirty, b.Base())
	}
	return reached, to, nil
}

// readableAfter gives the first offset past an unreadable one that may be readable, or else limit.
func (l *Log) readableAfter(offset, limit int64) int64 {
	v := l.view.Load()
	if offset < v.start {
		return v.start
	}
	for _, h := range v.segments[v.find(offset)].Holes() {
		if h.To > offset {
			return h.To
		}
	}
	return limit
}

func addRange(ranges []Range, r Range) []Range {
	if n := len(ranges); n > 0 && ranges[n-1].To == r.From {
		ranges[n-1].To = r.To
		return ranges
	}
	return append(ranges, r)
}
