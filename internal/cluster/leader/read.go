package leader

import (
	"context"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
)

const (
	// readPatience is how long ReadSoon waits for the disk.
	readPatience = 100 * time.Millisecond
	// lateReadLife is how long the result of a slower read waits for its reader to come back.
	lateReadLife = 10 * time.Second
)

func (t *Tracker) detaches() bool { return t.Replicated != nil && t.Replicated() }

// OnDisk makes a call that uses the leader's disk. If the partition has other replicas, the call is left behind once
// ctx ends or the leader is replaced, so that a hung disk holds nobody.
func OnDisk[T any](ctx context.Context, t *Tracker, l Leader, call func() (T, error)) (T, error) {
	if !t.detaches() {
		return call()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	look := func() {
		if status := l.Replica.Status(); !status.Leading || status.Epoch != l.Epoch {
			cancel()
		}
	}
	defer t.Watch(look)()
	look()
	return wake.Detached(ctx, t.Calls, call)
}

// A pendingRead is a read on a goroutine of its own.
type pendingRead struct {
	leader Leader
	to     int64
	done   chan struct{}
	buffer []byte // taken from a reader that lends, which gets it back only once the read is done
	chunk  log.Chunk
	err    error
}

// lateReads are the reads that ReadSoon has left behind, by their first offset.
type lateReads struct {
	mu    sync.Mutex
	reads map[int64]*pendingRead
}

// ReadSoon is ReadInto for a caller with no context. If the partition has other replicas and the disk is slow, it
// reports false and reads on. Then it wakes the watchers, and the next such call gets the result.
func (t *Tracker) ReadSoon(l Leader, s log.Span, buffer *[]byte) (chunk log.Chunk, ok bool, err error) {
	if !t.detaches() {
		chunk, err = hidden.Of(l.Log()).ReadInto(buffer, s)
		return chunk, true, err
	}
	read := t.late.take(s.From, func(r *pendingRead) bool { return r.leader.same(l) && r.to <= s.To })
	isNew := read == nil
	if isNew {
		read = &pendingRead{leader: l, to: s.To, done: make(chan struct{})}
		var into *[]byte
		if buffer != nil {
			read.buffer, *buffer, into = *buffer, nil, &read.buffer
		}
		t.Calls.Go(func() {
			read.chunk, read.err = hidden.Of(l.Log()).ReadInto(into, s)
			close(read.done)
		})
	}
	patience := time.NewTimer(readPatience)
	defer patience.Stop()
	select {
	case <-read.done:
		if buffer != nil && *buffer == nil {
			*buffer = read.buffer
		}
		return read.chunk, true, read.err
	case <-patience.C:
	}
	if t.late.put(s.From, read); isNew {
		t.Calls.Go(func() { t.announce(s.From, read) })
	} else if wake.Received(read.done) { // it was announced before it was put back
		t.Wake()
	}
	return log.Chunk{}, false, nil
}

func (t *Tracker) announce(from int64, read *pendingRead) {
	<-read.done
	time.AfterFunc(lateReadLife, func() { t.late.take(from, func(r *pendingRead) bool { return r == read }) })
	t.Wake()
}

func (l *lateReads) put(from int64, read *pendingRead) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reads == nil {
		l.reads = map[int64]*pendingRead{}
	}
	l.reads[from] = read
}

func (l *lateReads) take(from int64, fits func(*pendingRead) bool) *pendingRead {
	l.mu.Lock()
	defer l.mu.Unlock()
	read := l.reads[from]
	if read == nil || !fits(read) {
		return nil
	}
	delete(l.reads, from)
	return read
}
