package compaction

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"

	"github.com/partlog/partlog/record"
)

const (
	window     = 64 // the most records for one prefetch
	slotBytes  = 8
	minSlots   = 8
	maxLoad    = 0.8
	chunkBits  = 16
	entryStart = 8 // an entry's offset comes before its key
)

// keyMap maps keys to offsets in bounded memory. It holds and compares whole
// keys, so a hash collision costs only time. It grows with use, and has no
// pointer per key for the collector to follow.
type keyMap struct {
	budget int
	hash   func(key []byte) uint32
	// Open addressing. A slot is 0, or the hash, the number of a chunk counted
	// from 1 and a position in it, in 32, 16 and 16 bits.
	slots []uint64
	// Entries, end to end: the offset, the key's length as a uvarint, the key.
	chunks     [][]byte
	chunkBytes int
	count      int
	touched    byte // keeps the compiler from dropping the loads of prefetch
}

// seededHash is different in every run, so that chosen keys cannot slow the map.
func seededHash() func([]byte) uint32 {
	seed := maphash.MakeSeed()
	return func(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }
}

func newKeyMap(budget int, hash func([]byte) uint32) *keyMap {
	return &keyMap{budget: budget, hash: hash, slots: make([]uint64, minSlots)}
}

func (m *keyMap) bytes() int { return len(m.slots)*slotBytes + m.chunkBytes }

func (m *keyMap) home(hash uint32) int { return int(uint64(hash) * uint64(len(m.slots)) >> 32) }

func (m *keyMap) entry(slot uint64) []byte { return m.chunks[uint16(slot>>chunkBits)-1][uint16(slot):] }

// parseEntry splits the first entry off b.
func parseEntry(b []byte) (offset int64, key, rest []byte) {
	length, n := binary.Uvarint(b[entryStart:])
	rest = b[entryStart+n:]
	return int64(binary.LittleEndian.Uint64(b)), rest[:length], rest[length:]
}

// find gives the key's entry, or nil.
func (m *keyMap) find(key []byte, hash uint32) []byte {
	for i := m.home(hash); m.slots[i] != 0; {
		if slot := m.slots[i]; uint32(slot>>32) == hash {
			entry := m.entry(slot)
			if _, found, _ := parseEntry(entry); bytes.Equal(found, key) {
				return entry
			}
		}
		if i++; i == len(m.slots) {
			i = 0
		}
	}
	return nil
}

// prefetch draws these keys' slots, and then their entries, into the processor's
// cache. A lookup is two cache misses in a row, and here many overlap.
func (m *keyMap) prefetch(records []record.Record) {
	var hashes [window]uint32
	for i := range records {
		hashes[i] = m.hash(records[i].Key)
	}
	for _, hash := range hashes[:len(records)] {
		m.touched += byte(m.slots[m.home(hash)])
	}
	for _, hash := range hashes[:len(records)] {
		for _, slot := range m.slots[m.home(hash):] {
			if slot == 0 {
				break
			}
			if uint32(slot>>32) == hash {
				m.touched += m.entry(slot)[entryStart]
				break
			}
		}
	}
}

// hasNewer reports whether the key is mapped to a later offset.
func (m *keyMap) hasNewer(key []byte, offset int64) bool {
	entry := m.find(key, m.hash(key))
	return entry != nil && int64(binary.LittleEndian.Uint64(entry)) > offset
}

// put reports false if the key is new and does not fit. The first always fits.
func (m *keyMap) put(key []byte, offset int64) bool {
	hash := m.hash(key)
	if entry := m.find(key, hash); entry != nil {
		binary.LittleEndian.PutUint64(entry, uint64(offset))
		return true
	}
	if !m.roomForSlot() || !m.roomForEntry(entryStart+binary.MaxVarintLen32+len(key)) {
		return false
	}
	chunk := &m.chunks[len(m.chunks)-1]
	m.place(uint64(hash)<<32 | uint64(len(m.chunks))<<chunkBits | uint64(len(*chunk)))
	*chunk = binary.LittleEndian.AppendUint64(*chunk, uint64(offset))
	*chunk = append(binary.AppendUvarint(*chunk, uint64(len(key))), key...)
	m.count++
	return true
}

func (m *keyMap) place(slot uint64) {
	i := m.home(uint32(slot >> 32))
	for m.slots[i] != 0 {
		if i++; i == len(m.slots) {
			i = 0
		}
	}
	m.slots[i] = slot
}

// roomForSlot grows the table, but only to the size at which it and the
// entries, if they go on as they have, will use up the budget together.
func (m *keyMap) roomForSlot() bool {
	if float64(m.count+1) <= maxLoad*float64(len(m.slots)) {
		return true
	}
	perSlot := slotBytes + maxLoad*float64(m.chunkBytes)/float64(m.count)
	size := min(2*len(m.slots), int(float64(m.budget)/perSlot))
	if size < len(m.slots)+max(minSlots, len(m.slots)/16) {
		return false
	}
	old := m.slots
	m.slots = make([]uint64, size)
	for _, slot := range old {
		if slot != 0 {
			m.place(slot)
		}
	}
	return true
}

func (m *keyMap) roomForEntry(size int) bool {
	if n := len(m.chunks); n > 0 && len(m.chunks[n-1])+size <= min(cap(m.chunks[n-1]), 1<<chunkBits) {
		return true
	}
	left := m.budget - m.bytes()
	if size > left && m.count > 0 {
		return false
	}
	size = max(size, min(128+m.chunkBytes/4, 1<<chunkBits, left))
	m.chunks = append(m.chunks, make([]byte, 0, size))
	m.chunkBytes += size
	return true
}

// offsets yields each key's offset, in no useful order.
func (m *keyMap) offsets(yield func(int64) bool) {
	for _, chunk := range m.chunks {
		for len(chunk) > 0 {
			var offset int64
			if offset, _, chunk = parseEntry(chunk); !yield(offset) {
				return
			}
		}
	}
}
