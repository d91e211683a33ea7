package runner

import (
	"math/bits"
	"sort"

	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/record"
)

const (
	// headerOverhead is the size of a record.Header itself.
	headerOverhead = 40
	// minPinnedBytes is about one fetch: copying to free less would gain nothing.
	minPinnedBytes = 256 << 10
)

// window holds a lane's records from the oldest that it is not done with on, and decides
// which may start. Records are known by their sequence number within the lane.
type window struct {
	ring    []entry // a power of two long
	head    int64   // the oldest that is not done
	reached int64   // just past the last that is done
	scan    int64   // the first that has not been looked at
	limit   int64   // none from here on may start; tail, until the lane closes
	tail    int64
	gone    int64            // how many from head on are done
	again   queue[int64]     // records before scan that may start now, as the next of their key
	lastOf  map[uint64]int64 // by key hash, the last record in that key's queue
	running int
	bytes   int

	// Records share their fetch's memory, so one that waits keeps the finished ones around it alive.
	unpinned int64 // waiting records before this one have been copied
	pinned   int   // bytes of the freed records from unpinned on
}

type entry struct {
	record    record.Record
	hash      uint64 // of the key, once it has been looked at
	nextOfKey int64  // the next record with that hash; 0: none
	size      int
	state     entryState
}

type entryState uint8

const (
	pending entryState = iota
	parked             // it is in the waitlist, and keeps its place here because the commit is all that is stored
	running
	done // it is finished, or left to the waitlist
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
		s.nextOfKey, s.state = 0, pending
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

// find returns the sequence number of a record that is in the window.
func (w *window) find(offset int64) int64 {
	return w.head + int64(sort.Search(int(w.len()), func(i int) bool { return w.at(w.head+int64(i)).record.Offset >= offset }))
}

// look moves scan past one record, and returns that.
func (w *window) look() (seq int64, s *entry) {
	seq, s = w.scan, w.at(w.scan)
	w.scan++
	s.hash = unfinished.HashKey(s.record.Key)
	return seq, s
}

// queueByKey puts a record in its key's queue, and reports whether it is first.
// Two keys with one hash share a queue, which costs time but keeps each in order.
func (w *window) queueByKey(seq int64, hash uint64) bool {
	if w.lastOf == nil {
		w.lastOf = map[uint64]int64{}
	}
	last, busy := w.lastOf[hash]
	if busy {
		w.at(last).nextOfKey = seq
	}
	w.lastOf[hash] = seq
	return !busy
}

// leaveQueue lets the key's next record go.
func (w *window) leaveQueue(s *entry) {
	if s.nextOfKey != 0 {
		w.again.push(s.nextOfKey)
	} else if len(w.lastOf) > 0 {
		delete(w.lastOf, s.hash)
	}
}

// free lets go of a record's bytes, and returns how many they were.
func (w *window) free(seq int64) int {
	s := w.at(seq)
	s.record.Key, s.record.Value, s.record.Headers = nil, nil, nil
	w.bytes -= s.size
	if seq >= w.unpinned {
		w.pinned += s.size
	}
	return s.size
}

func (w *window) markDone(seq int64) {
	w.at(seq).state = done
	w.gone++
	w.reached = max(w.reached, seq+1)
}

// slide moves head past the records that are done, and returns their count and the last one's location.
func (w *window) slide() (passed int, last *record.Location) {
	for ; w.head < w.scan && w.at(w.head).state == done; w.head++ {
		s := w.at(w.head)
		passed, last = passed+1, &s.record.Location
		if w.head >= w.unpinned {
			w.pinned -= s.size
		}
	}
	w.gone -= int64(passed)
	return passed, last
}

// unpin copies the records that wait behind their key, once the finished records that they keep alive are the
// larger part of the lane's memory.
func (w *window) unpin() {
	if w.pinned <= max(minPinnedBytes, w.bytes) {
		return
	}
	for seq := max(w.head, w.unpinned); seq < w.scan; seq++ {
		if s := w.at(seq); s.state == pending {
			replay.Detach(&s.record)
		}
	}
	w.unpinned, w.pinned = w.scan, 0
}

// trim lowers limit to just past the last record that is running or done.
func (w *window) trim() {
	w.limit = min(w.limit, w.scan)
	for w.limit > w.head && w.at(w.limit-1).state < running {
		w.limit--
	}
}
