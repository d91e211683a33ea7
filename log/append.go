package log

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"time"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// AnyOffset as a Target's Offset appends at the end, wherever that is.
const AnyOffset = -1

// maxGroupBytes bounds the batches that share a write, and any buffer that is kept for reuse.
const maxGroupBytes = 4 << 20

// Target is what an append expects of the log.
type Target struct {
	Epoch  int32 // must be the open one, or the append gets [ErrFenced]
	Offset int64 // [AnyOffset], or the append gets [ErrConflict] unless the log ends there
	Skip   bool  // Offset may lie past the end, which leaves a gap

	anyEpoch bool
	origin   *byte // of a batch that is written from a copy
}

// Append writes the records as one batch, all or nothing, and returns the first
// one's offset. It keeps none of their slices. Errors are as for [Log.AppendBatch].
func (l *Log) Append(ctx context.Context, rs ...record.Record) (first int64, err error) {
	if len(rs) == 0 {
		return -1, l.fail(record.ErrInvalid, "no records to append")
	}
	builder, _ := l.builders.Get().(*record.Builder)
	if builder == nil {
		builder = new(record.Builder)
	}
	defer func() {
		if builder.Cap() <= maxGroupBytes {
			l.builders.Put(builder)
		}
	}()
	builder.Reset()
	settings, now := l.settings.Load(), time.Now()
	for i := range rs {
		if err := builder.Add(&rs[i], now, settings.maxBatchBytes); err != nil {
			return -1, fmt.Errorf("log %s: record %d: %w", l.dir, i, err)
		}
	}
	b, err := builder.Finish(settings.compression, l.codecs)
	if err != nil {
		return -1, fmt.Errorf("log %s: %w", l.dir, err)
	}
	return l.AppendBatch(ctx, b, Target{Offset: AnyOffset, anyEpoch: true})
}

// AppendBatch writes a batch, which it may stamp in place but does not keep. It
// trusts the checksum: call [record.Batch.Check] on one that is not fresh from a
// [record.Builder] or a read. It shares a write and a sync with other callers.
// The caller that does this work finishes it even if its context ends.
//
// If first is -1 the batch is not in the log. An error beside any other first
// wraps [ErrUnknownOutcome], and (t.Epoch, first) will never name another batch.
// There is one exception: if ctx ends while someone else is writing the batch,
// first is -1 although the error is ErrUnknownOutcome.
func (l *Log) AppendBatch(ctx context.Context, b record.Batch, t Target) (first int64, err error) {
	if err := l.checkAppend(b, t); err != nil {
		return -1, err
	}
	w := l.turns.join(b, t)
	if w != nil {
		if leads, first, err := l.await(ctx, w); !leads {
			return first, err
		}
	}
	defer l.turns.pass()
	if err := l.admit(ctx, t); err != nil {
		return -1, err
	}
	return l.lead(b, t, w != nil)
}

func (l *Log) checkAppend(b record.Batch, t Target) error {
	size, err := record.Size(b)
	switch limit := l.settings.Load().maxBatchBytes; {
	case err != nil:
		return l.fail(record.ErrInvalid, "bad batch: %v", err)
	case size != len(b) || b.Next()-b.Base() < 1 || b.Next()-b.Base() > maxSegmentOffsets:
		return l.fail(record.ErrInvalid, "%d bytes are not one batch", len(b))
	case size > limit && b.Codec() == record.None:
		return l.fail(record.ErrTooLarge, "batch of %d bytes, and MaxBatchBytes is %d", size, limit)
	case t.Offset < AnyOffset:
		return l.fail(record.ErrInvalid, "target offset %d", t.Offset)
	}
	return nil
}

// await waits until a queued append has the turn, or else its result.
func (l *Log) await(ctx context.Context, w *waiter) (leads bool, first int64, err error) {
	// Whoever ends an epoch or closes the log empties the queue, but may have done so already.
	if err = l.admit(ctx, w.target); err == nil {
		select {
		case <-w.wake:
			return l.turns.woken(w)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	first, err = l.giveUp(w, err)
	return false, first, err
}

func (l *Log) admit(ctx context.Context, t Target) error {
	if err := l.checkWritable(); err != nil {
		return err
	}
	if open := l.turns.epoch.Load(); !t.allows(open) {
		return l.errFenced(t, open)
	}
	return ctx.Err()
}

func (t Target) allows(epoch int32) bool { return epoch != 0 && (t.anyEpoch || t.Epoch == epoch) }

func (l *Log) errFenced(t Target, open int32) error {
	if open == 0 {
		return l.fail(ErrFenced, "no epoch is open")
	}
	return l.fail(ErrFenced, "the epoch is %d, not %d", open, t.Epoch)
}

func (l *Log) giveUp(w *waiter, cause error) (int64, error) {
	switch was, first := l.turns.leave(w); was {
	case leading:
		l.turns.pass()
	case writing:
		return -1, l.unknown(cause)
	case written:
		return first, l.unknown(cause)
	case settled:
		return w.first, w.err
	}
	return -1, cause
}

func (l *Log) unknown(cause error) error {
	return fmt.Errorf("log %s: %w: %w", l.dir, ErrUnknownOutcome, cause)
}

// lead writes the caller's batch, and as many of those that wait as can go with it.
func (l *Log) lead(b record.Batch, t Target, contended bool) (first int64, err error) {
	first, journaled, err := l.prepareAppend(b, t)
	if err != nil {
		return -1, err
	}
	epoch := l.turns.epoch.Load()
	if !t.allows(epoch) {
		return -1, l.errFenced(t, epoch)
	}
	b.Stamp(first, epoch)
	batches, riders := []byte(b), 0
	if (contended || !l.settings.Load().sync.Lazy()) && l.turns.queueLength() > 0 {
		buffer := l.takeBuffer()
		defer l.buffers.Put(buffer)
		batches, riders = l.gather(b, nil, buffer)
	}
	gone, err := l.writeGroup(batches, riders, journaled)
	if gone {
		return -1, err
	}
	return first, err
}

// prepareAppend gives a batch its first offset, and says whether it may go to the journal.
func (l *Log) prepareAppend(b record.Batch, t Target) (first int64, journaled bool, err error) {
	first, offsets := l.tailOffset(), b.Next()-b.Base()
	switch {
	case t.Offset == AnyOffset || t.Offset == first:
	case t.Skip && t.Offset > first:
		first = t.Offset
	default:
		return -1, false, l.fail(ErrConflict, "the log ends at offset %d, not %d", first, t.Offset)
	}
	if first > math.MaxInt64-offsets {
		return -1, false, l.fail(record.ErrInvalid, "no room for %d offsets from %d", offsets, first)
	}
	if err := l.derived.Admit(b, cmp.Or(t.origin, &b[0]), first+offsets); err != nil {
		return -1, false, err
	}
	l.useEpoch()
	lazy := l.settings.Load().sync.Lazy()
	if !lazy {
		journaled, err = l.joinJournal(len(b))
	}
	if err == nil {
		err = l.prepare(first, first+offsets, len(b))
	}
	switch w := &l.writer; {
	case err != nil || lazy:
	case !journaled && w.company > 0:
		wake.AwaitCompany(w.company, l.turns.queueLength)
	case journaled && w.crowded && !l.derived.Inspects(b):
		runtime.Gosched() // so that the others whom the last sync released share this write
	}
	return first, journaled, l.noteFull(err)
}

// writeGroup writes batches, syncs them or copies them to the journal as the policy asks, and tells the riders.
func (l *Log) writeGroup(batches []byte, riders int, journaled bool) (gone bool, err error) {
	now := time.Now().UnixNano()
	firstSize, _ := record.Size(batches)
	l.writer.crowded = len(batches) > firstSize || l.Synced() < l.writer.tail.Next
	gone, err = l.write(batches, now, now)
	l.writer.company = 0
	if err == nil && !l.settings.Load().sync.Lazy() && (!journaled || !l.copyToJournal(batches)) {
		if riders > 0 {
			l.turns.markWritten()
		}
		err = l.syncActive()
		l.writer.company = riders + l.turns.queueLength()
	}
	if err != nil && !gone {
		err = l.unknown(err)
	}
	if riders > 0 {
		l.turns.settleRiders(gone, err)
	}
	return gone, err
}

func (l *Log) takeBuffer() *[]byte {
	if buffer, ok := l.buffers.Get().(*[]byte); ok {
		return buffer
	}
	return new([]byte)
}

// gather copies the waiting batches that can follow b behind it. They are copied
// under the lock, because their callers may leave at any moment. If b is a copy
// of the first waiter's, that one rides too; if it has left, there are no riders.
func (l *Log) gather(b record.Batch, owner *waiter, buffer *[]byte) (batches []byte, riders int) {
	t := &l.turns
	t.mu.Lock()
	defer t.mu.Unlock()
	batches = b
	if owner != nil {
		if owner.phase != queued {
			return nil, 0
		}
		owner.phase, owner.first, riders = writing, b.Base(), 1
	}
	next := b.Next()
	room := min(maxGroupBytes, l.settings.Load().segmentBytes-l.writer.tail.Bytes) // only a lone batch may overfill a segment
	for _, w := range t.waiting[riders:] {
		if w.batch == nil || l.derived.Inspects(w.batch) || t.epoch.Load() == 0 || !w.target.allows(b.Epoch()) ||
			w.target.Offset != AnyOffset && w.target.Offset != next {
			break
		}
		size, offsets := len(batches)+len(w.batch), w.batch.Next()-w.batch.Base()
		if int64(size) > room || next > math.MaxInt64-offsets || !l.fits(size, next+offsets) {
			break
		}
		if riders++; riders == 1 {
			batches = append((*buffer)[:0], b...)
		}
		batches = append(batches, w.batch...)
		record.Batch(batches[size-len(w.batch):]).Stamp(next, b.Epoch())
		w.phase, w.first = writing, next
		next += offsets
	}
	if riders > 0 {
		*buffer = batches
		t.riders = append(t.riders, t.waiting[:riders]...)
		t.dequeue(riders)
	}
	return batches, riders
}
