package produce

import (
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// A queue is one partition's batches. It exists only while it has some.
type queue struct {
	partition          *engine.Partition
	unwritten          batchList // the last takes more records
	unreported         batchList
	writing, reporting bool // it is with that pool
}

type batchList struct{ first, last *batch }

func (q *batchList) push(b *batch) {
	if q.last == nil {
		q.first = b
	} else {
		q.last.next = b
	}
	q.last = b
}

func (q *batchList) pop() *batch {
	b := q.first
	if q.first, b.next = b.next, nil; q.first == nil {
		q.last = nil
	}
	return b
}

func (s *Sender) enqueue(p *engine.Partition, b *batch) {
	q := s.queues[p]
	if q == nil {
		if q, s.spareQueue = s.spareQueue, nil; q == nil {
			q = new(queue)
		}
		q.partition, s.queues[p] = p, q
	}
	s.flushes.begin(b)
	q.unwritten.push(b)
	if !q.writing {
		q.writing = true
		s.writers.assign(q)
	}
}

func (s *Sender) retire(q *queue) {
	if !q.writing && !q.reporting {
		delete(s.queues, q.partition)
		q.partition, s.spareQueue = nil, q
	}
}

// write writes a queue's first batch, with s.mu released meanwhile, and reports whether it has more.
func (s *Sender) write(q *queue) bool {
	b := q.unwritten.pop()
	s.mu.Unlock()
	at, err := s.produce(q.partition, b)
	s.mu.Lock()
	s.settle(q, b, at, err)
	// Each batch behind it would wait out an offline partition anew, and a full buffer would take an hour to fail.
	for q.unwritten.first != nil && errors.Is(err, replica.ErrNotEnoughReplicas) {
		s.settle(q, q.unwritten.pop(), at, err)
	}
	s.room.Broadcast()
	q.writing = q.unwritten.first != nil
	s.retire(q)
	return q.writing
}

func (s *Sender) produce(p *engine.Partition, b *batch) (record.Location, error) {
	encoded, err := b.builder.Finish(b.codec, &s.engine.Codecs)
	if err != nil {
		return p.Key.Unwritten(), err
	}
	at, err := p.Append(s.writes, encoded, partition.Target{})
	if err != nil && s.writes.Err() != nil && !errors.Is(err, log.ErrUnknownOutcome) {
		err = fmt.Errorf("%s: the producer gave up: %w", p, record.ErrClosed)
	}
	return at, err
}

func (s *Sender) settle(q *queue, b *batch, at record.Location, err error) {
	b.at, b.err = at, err
	s.flushes.written(b)
	s.buffer.releaseRecords(b)
	if !b.heard {
		s.finish(b)
		return
	}
	q.unreported.push(b)
	if !q.reporting {
		q.reporting = true
		s.reporters.assign(q)
	}
}

// report calls the dones of a queue's first written batch, with s.mu released meanwhile, and reports whether it has more.
func (s *Sender) report(q *queue) bool {
	b := q.unreported.pop()
	s.mu.Unlock()
	callDones(b)
	s.mu.Lock()
	s.finish(b)
	s.room.Broadcast()
	q.reporting = q.unreported.first != nil
	s.retire(q)
	return q.reporting
}

func (s *Sender) finish(b *batch) {
	s.flushes.reported(b)
	s.buffer.release(b)
}
