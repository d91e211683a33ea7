package produce

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// The buffer's size also bounds the goroutines, whose stacks would outweigh it with thousands of partitions.
const (
	bytesPerWorker = 32 << 10
	fewestWorkers  = 64
)

// A Sender is the inside of a Producer. It is safe for concurrent use.
//
// Each partition with work has a queue, which its batches pass through in order:
//
//	Send → unwritten → a writer → unreported → a reporter → done
//
// A queue has one writer at most, and a write rides out failovers, so order needs no sequence numbers. Reporters are
// goroutines apart from the writers, so that a done which blocks never holds up a write.
type Sender struct {
	engine     *engine.Engine
	batchBytes int
	began      time.Time
	writes     context.Context // ends when Close gives up
	abandon    context.CancelFunc

	mu         sync.Mutex
	closed     bool
	buffer     buffer
	queues     map[*engine.Partition]*queue
	lastQueue  *queue // spares most sends the map
	spareQueue *queue
	writers    workerPool
	reporters  workerPool
	flushes    flushTracker
	room       wake.Signal // the buffer has more room, or the wait for it is over
}

// NewSender returns an idle Sender.
func NewSender(e *engine.Engine, bufferBytes, batchBytes int) *Sender {
	s := &Sender{engine: e, batchBytes: min(batchBytes, bufferBytes/8, e.Budget.BatchBytes()), began: time.Now(), queues: map[*engine.Partition]*queue{}}
	s.writes, s.abandon = context.WithCancel(context.Background())
	s.buffer.limit, s.buffer.step = bufferBytes, s.batchBytes
	most := max(bufferBytes/bytesPerWorker, fewestWorkers)
	s.writers.init(&s.mu, most, s.write)
	s.reporters.init(&s.mu, most, s.report)
	return s
}

// Send accepts a record, or says why not.
func (s *Sender) Send(ctx context.Context, topic string, r *record.Record, done func(record.Location, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	state, p, err := s.route(topic, r)
	if err != nil {
		return err
	}
	size, err := s.measure(state, r)
	if err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	// time.Now reads two clocks. A record reads only the monotonic one, and its batch ties that to the wall's.
	elapsed := time.Since(s.began)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || !s.buffer.fits(size, s.buffer.claimed) {
		if err := s.awaitRoom(ctx, size); err != nil {
			return err
		}
	}
	q := s.lastQueue
	if q == nil || q.partition != p { // a retired queue has no partition
		q = s.queues[p]
		s.lastQueue = q
	}
	limit := min(s.batchBytes, state.Settings.MaxBatchBytes)
	var b *batch
	if q != nil {
		b = q.unwritten.last
	}
	fresh := b == nil || size > limit-b.builder.Len()
	if fresh {
		b = s.buffer.newBatch(state.Settings.Compression, b != nil)
		now := time.Now()
		b.began = now.Round(0).Add(-now.Sub(s.began))
		limit = max(limit, record.HeaderSize+size)
	}
	if err := b.add(r, b.began.Add(elapsed), limit, done); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	s.buffer.charge(b)
	if fresh {
		s.enqueue(p, b)
	}
	return nil
}

func (s *Sender) route(topic string, r *record.Record) (*engine.TopicState, *engine.Partition, error) {
	t, err := s.engine.Topic(topic)
	if err != nil {
		return nil, nil, err
	}
	router := t.Router(engine.Routed, 1)
	n, err := router.Next(r.Key)
	if err != nil {
		return nil, nil, err
	}
	return router.TopicState, router.Partitions[n], nil
}

// measure returns the most that r adds to a batch, and refuses a record that no wait would find room for.
func (s *Sender) measure(t *engine.TopicState, r *record.Record) (int, error) {
	const recordFraming, headerFraming = 36, 10 // with every varint at its longest
	size := int64(len(r.Key)) + int64(len(r.Value)) + recordFraming
	for i := range r.Headers {
		size += int64(len(r.Headers[i].Key)) + int64(len(r.Headers[i].Value)) + headerFraming
	}
	if limit := min(t.Settings.MaxBatchBytes, s.buffer.limit); record.HeaderSize+size > int64(limit) {
		var trial record.Builder // only the encoder knows to the byte
		if err := trial.Add(r, time.Now(), limit); err != nil && limit < t.Settings.MaxBatchBytes {
			return 0, fmt.Errorf("with BufferBytes of %d: %w", limit, err)
		} else if err != nil {
			return 0, err
		}
	}
	return int(size), nil
}

// awaitRoom waits, with s.mu held, until a record fits. One waiter at a time claims its room, so that small records
// cannot starve a large one.
func (s *Sender) awaitRoom(ctx context.Context, size int) error {
	defer s.engine.Watch(s.wakeSends)()
	reentrant, claims := insideDone(), false
	for {
		if err := s.err(); err != nil {
			return err
		}
		claimed := s.buffer.claimed
		if claims {
			claimed = 0
		}
		// With nothing left to write, only done calls can make room, and they may be waiting for this one.
		if s.buffer.fits(size, claimed) || reentrant && s.flushes.open.unwritten == 0 {
			return nil
		}
		if s.buffer.claimed == 0 {
			s.buffer.claimed, claims = size, true
			defer s.dropClaim()
		}
		if err := s.room.Wait(ctx, &s.mu); err != nil {
			return fmt.Errorf("the producer's buffer is full: %w", err)
		}
	}
}

func (s *Sender) dropClaim() {
	s.buffer.claimed = 0
	s.room.Broadcast()
}

func (s *Sender) wakeSends() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.room.Broadcast()
}

func (s *Sender) err() error {
	if s.closed {
		return fmt.Errorf("producer: %w", record.ErrClosed)
	}
	return s.engine.Err()
}

// Flush waits for what has been sent so far.
func (s *Sender) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed := s.err()
	if err := s.flushes.await(ctx, &s.mu); err != nil {
		return err
	}
	return closed
}

// Close refuses further sends, flushes, and fails what is left if ctx ends first.
func (s *Sender) Close(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.abandon()
	s.closed = true
	s.room.Broadcast()
	return s.flushes.await(ctx, &s.mu)
}
