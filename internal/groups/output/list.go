package output

import (
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/record"
)

const (
	// largeRecord is the size from which one allocation is cheaper than copying a record from list to list.
	largeRecord = 2 << 10
	// itemBytes is the size of an item itself.
	itemBytes = 40

	whenStored = -1
)

// A List holds outputs in their order. Small ones share a buffer, so a list that is used again allocates nothing. The
// zero value is empty.
type List struct {
	items []item
	data  []byte // the small records' keys and values
	bytes int    // that the records take in batches
}

type item struct {
	partition  *engine.Partition
	whole      *record.Record // if it is large, or has headers
	millis     int64          // its Time, or whenStored
	key, value int32          // lengths in data; -1: nil
	size       int32          // in a batch
	limit      int32          // of a batch in its topic
}

// Len counts the outputs.
func (l *List) Len() int { return len(l.items) }

// Size is about what the outputs take in memory, and no less than on the disk.
func (l *List) Size() int { return l.bytes + itemBytes*len(l.items) }

// Append adds another list's outputs.
func (l *List) Append(other *List) {
	l.items, l.data, l.bytes = append(l.items, other.items...), append(l.data, other.data...), l.bytes+other.bytes
}

// Reset drops the outputs, and keeps the memory.
func (l *List) Reset() {
	clear(l.items)
	l.items, l.data, l.bytes = l.items[:0], l.data[:0], 0
}

func (l *List) add(to *engine.Partition, r *record.Record, size, limit int) {
	it := item{partition: to, millis: whenStored, size: int32(size), limit: int32(min(limit, record.MaxBatchBytes))}
	if size >= largeRecord || len(r.Headers) > 0 {
		it.whole = new(*r)
		replay.Detach(it.whole)
	} else {
		if !r.Time.IsZero() {
			it.millis = r.Time.UnixMilli()
		}
		it.key, it.value = l.put(r.Key), l.put(r.Value)
	}
	l.items, l.bytes = append(l.items, it), l.bytes+size
}

func (l *List) put(b []byte) int32 {
	if b == nil {
		return -1
	}
	l.data = append(l.data, b...)
	return int32(len(b))
}

// all yields each output with its record, which is only lent.
func (l *List) all(yield func(*item, *record.Record) bool) {
	var small record.Record
	data := l.data
	if data == nil {
		data = []byte{} // or an empty key would come out nil
	}
	take := func(n int32) (b []byte) {
		if n >= 0 {
			b, data = data[:n], data[n:]
		}
		return b
	}
	for i := range l.items {
		it := &l.items[i]
		r := it.whole
		if r == nil {
			r, small.Key, small.Value, small.Time = &small, take(it.key), take(it.value), time.Time{}
			if it.millis != whenStored {
				small.Time = time.UnixMilli(it.millis)
			}
		}
		if !yield(it, r) {
			return
		}
	}
}
