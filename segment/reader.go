package segment

import (
	"slices"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/record"
)

const (
	// leastSlack is read past a batch's start, in the hope of getting all of it in the same call.
	leastSlack = 512
	// Reading this much at once is cheaper than a second call.
	shortRead = 3 * indexInterval
)

type query struct {
	from, to, maxBytes int64
	strict             bool
	into               *[]byte // nil: fresh memory
}

// memory returns room for the result.
func (q query) memory(size int) []byte {
	if q.into == nil {
		return make([]byte, size)
	}
	*q.into = slices.Grow((*q.into)[:0], size)
	return (*q.into)[:size]
}

// entry is an offset index entry, with an absolute offset.
type entry struct{ last, position int64 }

// reader carries out one read of a snapshot. It is reused, so that a read
// allocates only what it returns.
type reader struct {
	contents
	query
	w            window
	locateStored func(file []byte)
	batchBytes   int // about the largest of the small batches that it has been asked for lately

	position int64   // of the batch that comes next
	expected int64   // its base, or -1 if only the index knows
	limit    int64   // no wanted batch reaches past this position
	entries  []entry // the index from position to limit
	copied   []entry // the memory behind entries

	batches []byte
	next    int64
	need    int
}

func newReader() *reader {
	r := new(reader)
	r.locateStored = func(file []byte) { r.locate(prefix(file, r.stored.offsetBytes)) }
	return r
}

// startAtLast serves a reader at the tail, with no index.
func (r *reader) startAtLast() {
	r.position, r.expected, r.limit, r.entries = r.lastPosition, r.lastBase, r.size, nil
	r.w.ahead = indexInterval
}

// locate copies the part of the index that the read needs, so that no mapping
// is held during a call to the disk.
func (r *reader) locate(x index.Offsets) {
	at := func(i int) entry {
		last, position := x.At(i)
		return entry{r.base + last, position}
	}
	// The first wanted batch is this entry's, or lies between it and the one before.
	first := x.Search(r.from - r.base)
	below, above := entry{r.base - 1, 0}, entry{r.end - 1, r.lastPosition}
	if first > 0 {
		below = at(first - 1)
	}
	if first < x.Len() {
		above = at(first)
	}
	start := first
	if first == x.Len() || at(first).last != r.from {
		start--
	}
	r.position, r.expected, r.limit = 0, r.base, r.size
	if start >= 0 {
		r.position, r.expected = at(start).position, -1
	}
	r.entries = r.copied[:0]
	for i := max(start, 0); i < x.Len(); i++ {
		e := at(i)
		if i > first && (at(i-1).last >= r.to-1 || e.position-above.position > r.maxBytes) {
			r.limit = min(e.position, r.size)
			break
		}
		r.entries = append(r.entries, e)
	}
	r.copied = r.entries
	r.w.ahead = r.firstRead(below, above)
}

// firstRead guesses how many bytes hold what is wanted, which lies between two entries.
func (r *reader) firstRead(below, above entry) int {
	distance := max(above.position-r.position, 0)
	switch {
	case r.to > r.from+1 && r.limit-r.position <= shortRead: // several batches may be wanted, and few follow
		return int(r.limit - r.position)
	case distance > 2*indexInterval: // a large batch, of which the header will do
		return leastSlack
	}
	// Batches tend to be alike, so the offset says about how far to read. The slack is for the entry's batch and the wanted one.
	slack := max(leastSlack, 2*r.batchBytes)
	return slack + int(min(distance, distance*max(r.from-below.last, 0)/max(above.last-below.last, 1)))
}

func (r *reader) noteBatch(size int) {
	r.batchBytes -= r.batchBytes / 8 // so that one odd batch is soon forgotten
	if size <= indexInterval {
		r.batchBytes = max(r.batchBytes, size)
	}
}

// avoidHoles keeps the read between the holes on either side of its first offset.
func (r *reader) avoidHoles() {
	for _, h := range r.holes {
		if h.To > r.from {
			r.limit = min(r.limit, h.Position)
			break
		}
		if h.End >= r.position {
			r.position, r.expected = h.End, h.To
		}
	}
	for len(r.entries) > 0 && r.entries[0].position < r.position {
		r.entries = r.entries[1:]
	}
}

// fetch reads the wanted batches.
func (r *reader) fetch() error {
	r.w.buffer, r.w.limit, r.w.growing = r.w.buffer[:0], r.limit, true
	header, size, err := r.seek()
	if err != nil {
		return err
	}
	r.noteBatch(size)
	switch {
	case header.Base() >= r.to:
		r.next = r.to
		return r.checkWhole(size)
	case r.strict && int64(size) > r.maxBytes:
		r.next, r.need = r.from, size
		return nil
	case header.Next() < r.to:
		size = max(size, int(r.worthReading()))
	}
	data := r.memory(size)
	held := copy(data, r.w.held(r.position))
	rest, err := r.w.read(data[held:], r.position+int64(held))
	if err != nil {
		return err
	}
	return r.take(data[:held+len(rest)])
}

// worthReading is maxBytes, less what surely belongs to a batch that will not fit.
func (r *reader) worthReading() int64 {
	if r.limit-r.position <= r.maxBytes {
		return r.limit - r.position
	}
	// Every batch starts within an interval of the entry before it.
	for _, e := range slices.Backward(r.entries) {
		if e.position-r.position <= r.maxBytes {
			return min(r.maxBytes, e.position-r.position+indexInterval)
		}
	}
	return r.maxBytes
}

// seek steps to the first batch that reaches past from, and returns its header.
func (r *reader) seek() (record.Batch, int, error) {
	for {
		header, err := r.w.at(r.position, record.HeaderSize)
		if err != nil {
			return nil, 0, err
		}
		size, err := r.checkHeader(header)
		if err != nil {
			return nil, 0, err
		}
		next := record.Batch(header).Next()
		if next > r.from {
			return header, size, nil
		}
		// With no gaps, the next batch's base confirms this one's length and end.
		if r.gaps {
			if err := r.checkWhole(size); err != nil {
				return nil, 0, err
			}
		}
		r.step(size, next)
	}
}

func (r *reader) checkWhole(size int) error {
	b, err := r.w.at(r.position, size)
	if err != nil {
		return err
	}
	return record.Batch(b).Check()
}

// take keeps the intact batches that data starts with. It fails if there is none.
func (r *reader) take(data []byte) error {
	taken := 0
	for taken == 0 || len(data)-taken >= record.HeaderSize && r.expected < r.to {
		rest := data[taken:]
		size, err := r.checkHeader(rest)
		var b record.Batch
		if err == nil {
			if b = rest[:min(size, len(rest))]; taken > 0 && (size > len(rest) || b.Base() >= r.to) {
				break
			}
			err = b.Check()
		}
		if err != nil && taken == 0 {
			return err
		}
		if err != nil {
			break
		}
		taken += size
		r.step(size, b.Next())
	}
	r.batches, r.next = data[:taken:taken], r.expected
	return nil
}

// checkHeader holds the fields that the CRC leaves out to the index, the batch before and the seal.
func (r *reader) checkHeader(b record.Batch) (size int, err error) {
	if size, err = record.Size(b); err != nil {
		return 0, err
	}
	limit, entries, gapAllowed := r.limit, r.entries, false
	if len(b) < record.HeaderSize {
		return 0, corrupt("batch of %d bytes is cut short", size)
	}
	if len(entries) > 0 && entries[0].position == r.position {
		if b.Next()-1 != entries[0].last {
			return 0, corrupt("batch ends at offset %d, expected %d", b.Next()-1, entries[0].last)
		}
		entries, gapAllowed = entries[1:], r.expected < 0 || r.gaps && b.Base() > r.expected
	}
	if len(entries) > 0 {
		limit = min(limit, entries[0].position)
	}
	if r.position+int64(size) > limit {
		return 0, corrupt("batch of %d bytes runs into the next", size)
	}
	if b.Base() != r.expected && !gapAllowed {
		return 0, corrupt("batch starts at offset %d, expected %d", b.Base(), r.expected)
	}
	if epoch, known := r.epochAt(b.Base()); !known || epoch != b.Epoch() {
		return 0, corrupt("batch has epoch %d, expected %d", b.Epoch(), epoch)
	}
	return size, nil
}

func (r *reader) step(size int, next int64) {
	if len(r.entries) > 0 && r.entries[0].position == r.position {
		r.entries = r.entries[1:]
	}
	r.position, r.expected = r.position+int64(size), next
}
