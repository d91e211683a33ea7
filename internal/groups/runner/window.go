package runner

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog/record"
)

const (
	// headerOverhead is the size of a record.Header itself.
	headerOverhead = 40
	// minPinnedBytes is about one fetch: copying to free less would gain nothing.
	minPinnedBytes = 256 << 10
)

// window holds a lane's records from the oldest unfinished one on, and decides
// which may start. Records are known by their sequence number within the lane.
type window struct {
	ring    []entry // a power of two long
	head    int64   // the oldest unfinished record
	scan    int64   // the first that has not been looked at
	limit   int64   // none from here on may start; tail, until the lane closes
	tail    int64
	again   queue[int64]     // records before scan that may start now: retries, and the next of a key
	lastOf  map[uint64]int64 // by key hash, the last record in that key's queue
	running int
	bytes   int

	// Records share their fetch's memory, so one that waits keeps the finished ones around it alive.
	unpinned int64 // waiting records before this one have been copied
	pinned   int   // bytes of the finished records from unpinned on
}

type entry struct {
	record    record.Record
	hash      uint64      // of the key; 0: in no key's queue
	nextOfKey int64       // the next record with that hash; 0: none
	retry     *time.Timer // set while it waits for one
	size      int
	attempts  int
	state     entryState
}

type entryState uint8

const (
	pending entryState = iota
	running
	finished
)

func (w *window) len() int64          { return w.tail - w.head }
func (w *window) at(seq int64) *entry { return &w.ring[seq&int64(len(w.ring)-1)] }

func (w *window) add(records []record.Record) {
	if need := int(w.len()) + len(records); need > len(w.ring) {
		old := *w
		w.ring = make([]entry, 1<<bits.Len(uint(need-1)))
		for seq := w.head; seq < w.tail; seq++ {
			*w.at(seq) = *old.at(seq)
		}
	}
	for i := range records {
		s := w.at(w.tail)
		s.record = records[i]
		s.hash, s.nextOfKey, s.attempts, s.state = 0, 0, 0, pending
		s.size = Size(&records[i])
		w.bytes += s.size
		w.tail++
	}
	w.limit = w.tail
}

// Size is what a record counts for against the bounds on memory.
func Size(r *record.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// mayStart is false if next would surely find nothing.
func (w *window) mayStart(serial bool) bool {
	return w.again.len > 0 || w.scan < w.limit && (!serial || w.scan == w.head)
}

// next finds a record that may start. Older ones go first, because they hold the commit back.
func (w *window) next(serial bool, seed maphash.Seed) (seq int64, ok bool) {
	for w.again.len > 0 {
		if seq := w.again.pop(); seq < w.limit {
			return seq, true
		}
	}
	for w.mayStart(serial) {
		seq := w.scan
		w.scan++
		if serial || w.at(seq).record.Key == nil || w.queueByKey(seq, seed) {
			return seq, true
		}
	}
	return 0, false
}

// queueByKey puts a record in its key's queue, and reports whether it is first.
// Two keys with one hash share a queue, which costs time but keeps each in order.
func (w *window) queueByKey(seq int64, seed maphash.Seed) bool {
	if w.lastOf == nil {
		w.lastOf = map[uint64]int64{}
	}
	s := w.at(seq)
	s.hash = maphash.Bytes(seed, s.record.Key) | 1
	last, busy := w.lastOf[s.hash]
	if busy {
		w.at(last).nextOfKey = seq
	}
	w.lastOf[s.hash] = seq
	return !busy
}

// finish lets the key's next record go, and returns the bytes that it frees.
func (w *window) finish(seq int64) int {
	s := w.at(seq)
	s.state = finished
	s.record.Key, s.record.Value, s.record.Headers = nil, nil, nil
	w.bytes -= s.size
	if seq >= w.unpinned {
		w.pinned += s.size
	}
	if s.nextOfKey != 0 {
		w.again.push(s.nextOfKey)
	} else if s.hash != 0 {
		delete(w.lastOf, s.hash)
	}
	return s.size
}

// slide moves head past finished records, and returns their count and the last one's location.
func (w *window) slide() (passed int, last *record.Location) {
	for ; w.head < w.scan && w.at(w.head).state == finished; w.head++ {
		s := w.at(w.head)
		passed, last = passed+1, &s.record.Location
		if w.head >= w.unpinned {
			w.pinned -= s.size
		}
	}
	return passed, last
}

// unpin copies the records that wait behind their key, once the finished records that they keep alive are the
// larger part of the lane's memory.
func (w *window) unpin() {
	if w.pinned <= max(minPinnedBytes, w.bytes) {
		return
	}
	for seq := max(w.head, w.unpinned); seq < w.scan; seq++ {
		if s := w.at(seq); s.state == pending && s.attempts == 0 {
			s.detach()
		}
	}
	w.unpinned, w.pinned = w.scan, 0
}

// detach gives a record memory of its own.
func (s *entry) detach() {
	r := &s.record
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i] = record.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
}

// trim lowers limit to just past the last record that is running or finished.
func (w *window) trim() {
	w.limit = min(w.limit, w.scan)
	for w.limit > w.head && w.at(w.limit-1).state == pending {
		w.limit--
	}
}

// cutAtRetry lowers limit to the first record that waits for a retry: no commit will pass it.
func (w *window) cutAtRetry() {
	for seq := w.head; seq < min(w.scan, w.limit); seq++ {
		if w.at(seq).retry != nil {
			w.limit = seq
		}
	}
}

func (w *window) discard() {
	for seq := w.head; seq < w.scan; seq++ {
		if timer := w.at(seq).retry; timer != nil {
			timer.Stop()
		}
	}
	*w = window{}
}
