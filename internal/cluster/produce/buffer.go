package produce

import (
	"math/bits"
	"sync"
	"time"

	"github.com/partlog/partlog/record"
)

const (
	batchOverhead = 512 // a batch, its builder, and a queue with its place in the map
	doneBytes     = bits.UintSize / 8
)

// A batch is records for one partition, and then their outcome.
type batch struct {
	next    *batch
	number  uint64          // in the order of their making
	builder *record.Builder // nil once it is written
	codec   record.Codec
	began   time.Time                      // when its Sender did, by the wall clock as it is set now
	dones   []func(record.Location, error) // one for each record
	heard   bool                           // some record has a done
	unheard bool                           // some record has none
	charged int

	at  record.Location
	err error
}

func (b *batch) add(r *record.Record, now time.Time, limit int, done func(record.Location, error)) error {
	if err := b.builder.Add(r, now, limit); err != nil {
		return err
	}
	b.dones = append(b.dones, done)
	if done != nil {
		b.heard = true
	} else {
		b.unheard = true
	}
	return nil
}

// bytes is the memory that b holds, or will while it is written.
func (b *batch) bytes() int {
	n := batchOverhead + cap(b.dones)*doneBytes
	if b.builder != nil {
		n += b.builder.Cap()
		if b.codec != record.None {
			n += b.builder.Len()
		}
	}
	return n
}

// A buffer counts the batches' memory by capacity, and reuses it. The pools leave an idle producer's to the collector.
type buffer struct {
	limit   int
	step    int // a full batch, which is the most that a small record makes its batch grow by
	used    int
	claimed int // by a Send that waits

	batches, builders sync.Pool
}

// fits always lets a record into an empty buffer: its size has been checked against the limit.
func (m *buffer) fits(size, claimed int) bool {
	return m.used+claimed == 0 || size+batchOverhead <= m.limit-m.used-m.step-claimed
}

// newBatch hands out used memory, which may be a full batch's, only where it is likely to be filled or can be spared.
// Otherwise a few hundred partitions with a record each would fill the buffer.
func (m *buffer) newBatch(codec record.Codec, followsFull bool) (b *batch) {
	var builder *record.Builder
	if followsFull || m.used < m.limit/8 {
		b, _ = m.batches.Get().(*batch)
		builder, _ = m.builders.Get().(*record.Builder)
	}
	if b == nil {
		b = new(batch)
	}
	if builder == nil {
		builder = new(record.Builder)
	}
	b.builder, b.codec = builder, codec
	return b
}

func (m *buffer) charge(b *batch) {
	n := b.bytes()
	m.used += n - b.charged
	b.charged = n
}

// releaseRecords frees all but what the done calls need.
func (m *buffer) releaseRecords(b *batch) {
	if b.builder.Cap()/3 <= m.step { // a full batch and its compressed copy, but no outsize record
		b.builder.Reset()
		m.builders.Put(b.builder)
	}
	b.builder = nil
	m.charge(b)
}

func (m *buffer) release(b *batch) {
	m.used -= b.charged
	clear(b.dones)
	*b = batch{dones: b.dones[:0]}
	m.batches.Put(b)
}
