// Package sender is the asynchronous producer's machinery.
//
// Each partition with work has a lane, which its batches pass through in order:
//
//	Send → unwritten → a writer → unreported → a reporter → done
//
// A lane has one writer at most, and a write rides out failovers, so order needs no sequence numbers. Reporters are
// goroutines apart from the writers, so that a done which blocks never holds up a write.
package sender

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// The buffer's size also bounds the goroutines, whose stacks would outweigh it with thousands of partitions.
const (
	bytesPerWorker = 32 << 10
	fewestWorkers  = 64
)

// A Sender is safe for concurrent use.
type Sender struct {
	fleet      *broker.Fleet
	batchBytes int
	began      time.Time
	writes     context.Context // ends when Close gives up
	abandon    context.CancelFunc

	mu        sync.Mutex
	closed    bool
	buffer    buffer
	lanes     map[*broker.Slot]*lane
	lastLane  *lane // spares most sends the map
	spareLane *lane
	writers   crew
	reporters crew
	ledger    ledger
	room      wake.Signal // the buffer has more room, or the wait for it is over
}

// New returns an idle Sender.
func New(fleet *broker.Fleet, bufferBytes, batchBytes int) *Sender {
	s := &Sender{fleet: fleet, batchBytes: min(batchBytes, bufferBytes/8), began: time.Now(), lanes: map[*broker.Slot]*lane{}}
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
	state, slot, err := s.route(topic, r)
	if err != nil {
		return err
	}
	size, err := s.measure(state, r)
	if err != nil {
		return fmt.Errorf("%s: %w", slot, err)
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
	l := s.lastLane
	if l == nil || l.slot != slot { // a retired lane has no slot
		l = s.lanes[slot]
		s.lastLane = l
	}
	limit := min(s.batchBytes, state.Settings.MaxBatchBytes)
	var b *batch
	if l != nil {
		b = l.unwritten.last
	}
	fresh := b == nil || size > limit-b.builder.Len()
	if fresh {
		b = s.buffer.newBatch(state.Settings.Compression, b != nil)
		now := time.Now()
		b.began = now.Round(0).Add(-now.Sub(s.began))
		limit = max(limit, record.HeaderSize+size)
	}
	if err := b.add(r, b.began.Add(elapsed), limit, done); err != nil {
		return fmt.Errorf("%s: %w", slot, err)
	}
	s.buffer.charge(b)
	if fresh {
		s.enqueue(slot, b)
	}
	return nil
}

func (s *Sender) route(topic string, r *record.Record) (*broker.TopicState, *broker.Slot, error) {
	t, err := s.fleet.Topic(topic)
	if err != nil {
		return nil, nil, err
	}
	state := t.State()
	if err := state.Accepts(r); err != nil {
		return nil, nil, err
	}
	sequence := t.Sequence(1)
	if len(state.Slots) == 1 && state.Router == partition.Murmur2() { // the default topic needs no hash
		return state, state.Slots[0], nil
	}
	n, err := state.Route(r.Key, sequence)
	if err != nil {
		return nil, nil, err
	}
	return state, state.Slots[n], nil
}

// measure returns the most that r adds to a batch, and refuses a record that no wait would find room for.
func (s *Sender) measure(t *broker.TopicState, r *record.Record) (int, error) {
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
	defer s.fleet.Watch(s.wakeSends)()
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
		if s.buffer.fits(size, claimed) || reentrant && s.ledger.open.unwritten == 0 {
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
	return s.fleet.Err()
}

// Flush waits for what has been sent so far.
func (s *Sender) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed := s.err()
	if err := s.ledger.await(ctx, &s.mu); err != nil {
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
	return s.ledger.await(ctx, &s.mu)
}
