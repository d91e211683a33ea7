package sender

import (
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// A lane is one partition's batches. It exists only while it has some.
type lane struct {
	slot               *broker.Slot
	unwritten          queue // the last takes more records
	unreported         queue
	writing, reporting bool // it is with that crew
}

type queue struct{ first, last *batch }

func (q *queue) push(b *batch) {
	if q.last == nil {
		q.first = b
	} else {
		q.last.next = b
	}
	q.last = b
}

func (q *queue) pop() *batch {
	b := q.first
	if q.first, b.next = b.next, nil; q.first == nil {
		q.last = nil
	}
	return b
}

func (s *Sender) enqueue(slot *broker.Slot, b *batch) {
	l := s.lanes[slot]
	if l == nil {
		if l, s.spareLane = s.spareLane, nil; l == nil {
			l = new(lane)
		}
		l.slot, s.lanes[slot] = slot, l
	}
	s.ledger.begin(b)
	l.unwritten.push(b)
	if !l.writing {
		l.writing = true
		s.writers.assign(l)
	}
}

func (s *Sender) retire(l *lane) {
	if !l.writing && !l.reporting {
		delete(s.lanes, l.slot)
		l.slot, s.spareLane = nil, l
	}
}

// write writes a lane's first batch, with s.mu released meanwhile, and reports whether it has more.
func (s *Sender) write(l *lane) bool {
	b := l.unwritten.pop()
	s.mu.Unlock()
	at, err := s.produce(l.slot, b)
	s.mu.Lock()
	s.settle(l, b, at, err)
	// Each batch behind it would wait out an offline partition anew, and a full buffer would take an hour to fail.
	for l.unwritten.first != nil && errors.Is(err, replica.ErrNotEnoughReplicas) {
		s.settle(l, l.unwritten.pop(), at, err)
	}
	s.room.Broadcast()
	l.writing = l.unwritten.first != nil
	s.retire(l)
	return l.writing
}

func (s *Sender) produce(slot *broker.Slot, b *batch) (record.Location, error) {
	encoded, err := b.builder.Finish(b.codec, &s.fleet.Codecs)
	if err != nil {
		c := slot.Config()
		return record.Location{Topic: c.Topic, TopicID: c.TopicID, Partition: c.Number, Offset: -1}, err
	}
	at, err := slot.Produce(s.writes, encoded, partition.Target{})
	if err != nil && s.writes.Err() != nil && !errors.Is(err, log.ErrUnknownOutcome) {
		err = fmt.Errorf("%s: the producer gave up: %w", slot, record.ErrClosed)
	}
	return at, err
}

func (s *Sender) settle(l *lane, b *batch, at record.Location, err error) {
	b.at, b.err = at, err
	s.ledger.written(b)
	s.buffer.releaseRecords(b)
	if !b.heard {
		s.finish(b)
		return
	}
	l.unreported.push(b)
	if !l.reporting {
		l.reporting = true
		s.reporters.assign(l)
	}
}

// report calls the dones of a lane's first written batch, with s.mu released meanwhile, and reports whether it has more.
func (s *Sender) report(l *lane) bool {
	b := l.unreported.pop()
	s.mu.Unlock()
	callDones(b)
	s.mu.Lock()
	s.finish(b)
	s.room.Broadcast()
	l.reporting = l.unreported.first != nil
	s.retire(l)
	return l.reporting
}

func (s *Sender) finish(b *batch) {
	s.ledger.reported(b)
	s.buffer.release(b)
}
