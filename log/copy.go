package log

import (
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/record"
)

// Copy is a follower's append: it writes another log's batches as they are, with
// their offsets, gaps, epochs and append times, and syncs by the policy. It rolls
// where that log did, and by its own limits. A chunk with no batches moves the end
// to c.Next, over a gap.
//
// A bad batch is [record.ErrCorrupt], though this log is not damaged, and one that
// overlaps the log is [ErrConflict]; then nothing is written. Only an empty log
// takes a batch that straddles its start. After any other error, a part of the
// chunk may have been written.
func (l *Log) Copy(c Chunk) error {
	batches, err := checkChunk(c)
	if err != nil {
		return fmt.Errorf("log %s: batches to copy: %w", l.dir, err)
	}
	straddles := len(batches) > 0 && batches[0].Base() < l.view.Load().start
	if straddles {
		l.layout.Lock()
		defer l.layout.Unlock()
	}
	var journaled bool
	err = l.inTurn(func() (err error) {
		if len(batches) == 0 {
			return l.skipTo(c.Next)
		}
		if err := l.makeWayFor(batches[0], straddles); err != nil {
			return err
		}
		defer l.leaveEpoch()
		if l.settings.Load().sync.Lazy() {
			return l.noteFull(l.copyBatches(c, batches))
		}
		if journaled, err = l.joinJournal(len(c.Batches)); err == nil {
			err = l.copyBatches(c, batches)
		}
		if journaled = err == nil && journaled && l.copyToJournal(c.Batches); journaled || err != nil {
			return l.noteFull(err)
		}
		return l.syncActive()
	})
	if !journaled {
		return err
	}
	if l.awaitJournal(); l.Synced() >= batches[len(batches)-1].Next() {
		return nil
	}
	return l.Sync() // the journal has failed, or found no room
}

func checkChunk(c Chunk) (batches []record.Batch, err error) {
	for rest := c.Batches; len(rest) > 0; {
		var b record.Batch
		if b, rest, err = record.Cut(rest); err == nil {
			err = b.Check()
		}
		if err != nil {
			return nil, err
		}
		n := len(batches)
		if n > 0 && (b.Base() < batches[n-1].Next() || b.Epoch() < batches[n-1].Epoch()) || b.Next()-b.Base() > maxSegmentOffsets {
			return nil, fmt.Errorf("%w: the batch at offset %d is out of order", record.ErrCorrupt, b.Base())
		}
		batches = append(batches, b)
	}
	return batches, nil
}

func (l *Log) skipTo(next int64) error {
	if next <= l.tailOffset() {
		return nil
	}
	defer l.leaveEpoch()
	return l.rollDurably(next)
}

// makeWayFor checks that a batch may come next. One that straddles the start needs the layout lock.
func (l *Log) makeWayFor(b record.Batch, hasLayout bool) error {
	w, end := &l.writer, l.tailOffset()
	start := w.state.Start
	if b.Next() <= end || b.Base() < end && (!hasLayout || end > start || l.Bytes() > 0 && b.Base() < w.tail.Next) {
		return l.fail(ErrConflict, "the log ends at offset %d, and the batch starts at %d", end, b.Base())
	}
	var last int32 = -1
	for _, s := range slices.Backward(l.view.Load().segments) {
		if s.EachEpoch(func(epoch int32, _, _ int64) { last = epoch }); last >= 0 {
			break
		}
	}
	if b.Epoch() < last {
		return l.fail(ErrConflict, "a batch of epoch %d cannot follow one of epoch %d", b.Epoch(), last)
	}
	if b.Base() >= w.active.Base() {
		return nil
	}
	// A segment's name must not lie above its first batch.
	return l.restart(b.Base(), start, l.epochs.Load().history)
}

func (l *Log) copyBatches(c Chunk, batches []record.Batch) error {
	w := &l.writer
	known := l.epochs.Load().history
	history := known
	for _, b := range batches {
		history = history.Cover(b.Epoch(), b.Base(), b.Next())
	}
	if !slices.Equal(history, known) {
		l.setHistory(history)
	}
	if err := l.begin(); err != nil {
		return err
	}
	if at := min(c.Segment, batches[0].Base()); w.tail.Bytes > 0 && at >= l.tailOffset() {
		if err := l.roll(at); err != nil {
			return err
		}
	}
	first, last := appendTimes(c)
	for data := c.Batches; len(batches) > 0; {
		if err := l.prepare(batches[0].Base(), batches[0].Next(), len(batches[0])); err != nil {
			return err
		}
		n, size, room := 1, len(batches[0]), l.settings.Load().segmentBytes-w.tail.Bytes
		for ; n < len(batches) && int64(size+len(batches[n])) <= room && l.fits(size+len(batches[n]), batches[n].Next()); n++ {
			if batches[n].Base() > batches[n-1].Next() && !w.state.Gaps {
				break
			}
			size += len(batches[n])
		}
		if _, err := l.write(data[:size], first, last); err != nil {
			return err
		}
		data, batches = data[size:], batches[n:]
	}
	return nil
}

func appendTimes(c Chunk) (first, last int64) {
	if c.FirstAppend.IsZero() || c.LastAppend.IsZero() {
		now := time.Now().UnixNano()
		return now, now
	}
	return c.FirstAppend.UnixNano(), c.LastAppend.UnixNano()
}
