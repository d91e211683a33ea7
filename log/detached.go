package log

import (
	"cmp"
	"context"

	"github.com/partlog/partlog/record"
)

// appendDetached is AppendBatch for a caller that must make no disk call, so that a disk that hangs cannot keep it from
// its context or from another leader. A goroutine of the log's writes a copy of the batch.
func (l *Log) appendDetached(ctx context.Context, b record.Batch, t Target) (first int64, err error) {
	if err := cmp.Or(l.checkAppend(b, t), l.admit(ctx, t)); err != nil {
		return -1, err
	}
	t.origin = &b[0]
	w := newWaiter()
	w.batch, w.target, w.detached = b, t, true
	l.turns.mu.Lock()
	l.turns.waiting = append(l.turns.waiting, w)
	free := !l.turns.taken
	l.turns.taken = true
	l.turns.mu.Unlock()
	if free {
		l.turns.pass()
	}
	_, first, err = l.await(ctx, w)
	return first, err
}

// writeDetached has the turn for as long as a detached append is the first to wait.
func (l *Log) writeDetached() {
	buffer := l.takeBuffer()
	for more := true; more; more = l.turns.handOver() {
		if w := l.turns.copyFirst(buffer); w != nil {
			l.writeFor(w, buffer)
		}
	}
	if cap(*buffer) <= 2*maxGroupBytes {
		l.buffers.Put(buffer)
	}
	l.turns.writers.Add(-1)
	l.notify() // for whoever waits until the disk has answered
}

// copyFirst copies the batch of the first waiter, unless that is not detached.
func (t *turns) copyFirst(buffer *[]byte) *waiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 || !t.waiting[0].detached {
		return nil
	}
	*buffer = append((*buffer)[:0], t.waiting[0].batch...)
	return t.waiting[0]
}

// writeFor leaves w in the queue while it prepares, so that w can still be refused or give up with nothing written.
func (l *Log) writeFor(w *waiter, buffer *[]byte) {
	b := record.Batch(*buffer)
	first, journaled, err := int64(-1), false, l.admit(context.Background(), w.target)
	if err == nil {
		first, journaled, err = l.prepareAppend(b, w.target)
	}
	if err != nil {
		l.turns.refuse(w, err)
		return
	}
	b.Stamp(first, w.target.Epoch) // if that epoch has ended, w has been refused
	if batches, riders := l.gather(b, w, buffer); riders > 0 {
		_, _ = l.writeGroup(batches, riders, journaled) // the riders have been told
		l.writer.company = max(0, l.writer.company-1)   // w was one of them
		if journaled {
			l.flush() // they may have left
		}
	}
}

func (t *turns) refuse(w *waiter, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.phase == queued {
		t.dequeue(1)
		w.settle(-1, err)
	}
}
