package producers

import (
	"encoding/binary"
	"fmt"

	"github.com/partlog/partlog/record"
)

// A Snapshot is a State as of an offset. It is encoded as zigzag varints:
//
//	Next, Epoch,
//	producers, and for each: id, epoch, time, batches, and for each: first and last sequence, offset
//	unstable transactions, and for each: id, epoch, first offset, marker's offset
//	aborted transactions, and for each: id, first offset, marker's offset, floor
type Snapshot struct {
	*State
	Next  int64 // it covers the batches below this
	Epoch int32 // the leader epoch at Next - 1, which tells whether the log still has those batches
}

// Encode returns the snapshot's bytes.
func (s Snapshot) Encode() (b []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	put := func(numbers ...int64) {
		for _, n := range numbers {
			b = binary.AppendVarint(b, n)
		}
	}
	put(s.Next, int64(s.Epoch), int64(len(s.producers)))
	for id, h := range s.producers {
		put(id, int64(h.epoch), h.written, int64(len(h.batches)))
		for _, r := range h.batches {
			put(int64(r.sequence), int64(r.last), r.offset)
		}
	}
	put(int64(len(s.unstable)))
	for _, t := range s.unstable {
		put(t.ID, int64(t.Epoch), t.First, t.marker)
	}
	put(int64(len(s.aborted)))
	for _, a := range s.aborted {
		put(a.Producer, a.First, a.Last, a.floor)
	}
	return b
}

// Decode reads what Encode wrote.
func Decode(b []byte) (Snapshot, error) {
	intact := true
	get := func() int64 {
		n, size := binary.Varint(b)
		intact, b = intact && size > 0, b[max(size, 0):]
		return n
	}
	s := Snapshot{New(), get(), int32(get())}
	for n := get(); n > 0 && intact; n-- {
		id, h := get(), &history{epoch: int16(get()), written: get()}
		for n := get(); n > 0 && intact; n-- {
			h.batches = append(h.batches, recent{int32(get()), int32(get()), get()})
		}
		s.producers[id] = h
	}
	for n := get(); n > 0 && intact; n-- {
		s.unstable = append(s.unstable, Transaction{Producer{get(), int16(get())}, get(), get()})
	}
	for n := get(); n > 0 && intact; n-- {
		s.aborted = append(s.aborted, abort{Aborted{get(), get(), get()}, get()})
	}
	if !intact || len(b) > 0 {
		return Snapshot{}, fmt.Errorf("%w: the producers' state makes no sense", record.ErrCorrupt)
	}
	return s, nil
}
