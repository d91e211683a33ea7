// Package keyindex is the file that says where in a segment a key's records may be.
//
// The file is one side file frame. Its payload is big-endian 64-bit words: the fields of [Header] in their order, the
// length of the filter, the filter, and then the entries in ascending order.
//
//	+------+----+-------+-------+-----------+---------+-------+--------+---------+
//	| From | To | Epoch | Bytes | HeaderSum | TopicID | words | filter | entries |
//	+------+----+-------+-------+-----------+---------+-------+--------+---------+
package keyindex

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
)

const (
	kind           = "keys"
	word           = 8
	headerWords    = 7
	entriesPerWord = 4 // of the filter, which then passes about one absent key in 200

	// MaxDelta is how far past its segment's base an entry can point.
	MaxDelta = math.MaxUint32
	// MaxEntries keeps a file within the length that its frame can state.
	MaxEntries = 1 << 27
)

// A Hash stands for a key. Keys share hashes, so only the record itself can tell whose it is.
type Hash uint32

// HashOf is the same in every process.
func HashOf(key []byte) Hash { return Hash(xxhash.Sum64(key) >> 32) }

// An Entry is one record: its key's hash in the upper half, and its distance from the segment's base in the lower.
type Entry uint64

// NewEntry needs a delta of at most MaxDelta.
func NewEntry(h Hash, delta int64) Entry { return Entry(h)<<32 | Entry(delta) }

// Hash is that of the record's key.
func (e Entry) Hash() Hash { return Hash(e >> 32) }

// Delta is the record's offset, less its segment's base.
func (e Entry) Delta() int64 { return int64(uint32(e)) }

// A Header says what a file covers, and what it was made from.
type Header struct {
	From, To         int64 // it lists every committed record with a key among these offsets
	Epoch            int64 // of the offset before To
	Bytes, HeaderSum int64 // of the segment when the file was written
	TopicID          int64
}

// Size is the length of a file with that many entries.
func Size(entries int) int {
	return sidefile.Overhead + word*(headerWords+filterWords(entries)+entries)
}

func filterWords(entries int) int { return entries/entriesPerWord + 1 }

// filterBits gives the one word of a filter that a hash uses, and its five bits there.
func filterBits(h Hash, words int) (at int, bits uint64) {
	mixed := uint64(h) * 0x9e3779b97f4a7c15
	for range 5 {
		bits, mixed = bits|1<<(mixed>>58), mixed<<6
	}
	return int(uint64(h) * uint64(words) >> 32), bits
}

// Encode makes a file. It sorts the entries.
func Encode(h Header, entries []Entry) []byte {
	slices.Sort(entries)
	filter := make([]uint64, filterWords(len(entries)))
	for _, e := range entries {
		at, bits := filterBits(e.Hash(), len(filter))
		filter[at] |= bits
	}
	payload := make([]byte, 0, Size(len(entries)))
	payload = appendWords(payload, []int64{h.From, h.To, h.Epoch, h.Bytes, h.HeaderSum, h.TopicID, int64(len(filter))})
	return sidefile.Encode(kind, appendWords(appendWords(payload, filter), entries))
}

func appendWords[W ~int64 | ~uint64](dst []byte, words []W) []byte {
	for _, w := range words {
		dst = binary.BigEndian.AppendUint64(dst, uint64(w))
	}
	return dst
}

// A layout locates the parts of a file that has been checked.
type layout struct {
	Header
	filterAt, words    int
	entriesAt, entries int
}

func parse(file []byte) (layout, error) {
	payload, err := sidefile.Decode(kind, file)
	if err != nil {
		return layout{}, err
	}
	rest := len(payload)/word - headerWords
	if rest < 1 || len(payload)%word != 0 {
		return layout{}, fmt.Errorf("%w: a key index of %d bytes", record.ErrCorrupt, len(file))
	}
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(payload[i*word:])) }
	h, words := Header{field(0), field(1), field(2), field(3), field(4), field(5)}, field(6)
	if words < 1 || words > int64(rest) || h.From < 0 || h.To < h.From {
		return layout{}, fmt.Errorf("%w: a key index of offsets %d to %d, with a filter of %d words", record.ErrCorrupt, h.From, h.To, words)
	}
	filterAt := sidefile.PayloadAt + headerWords*word
	return layout{h, filterAt, int(words), filterAt + int(words)*word, rest - int(words)}, nil
}

func (l *layout) entry(file []byte, i int) Entry {
	return Entry(binary.BigEndian.Uint64(file[l.entriesAt+i*word:]))
}

// span gives the numbers of the entries that have a hash, and a delta from low up to high.
func (l *layout) span(file []byte, h Hash, low, high int64) (first, end int) {
	at, bits := filterBits(h, l.words)
	if low = max(low, 0); low >= high || low > MaxDelta || binary.BigEndian.Uint64(file[l.filterAt+at*word:])&bits != bits {
		return 0, 0
	}
	least, greatest := NewEntry(h, low), NewEntry(h, min(high-1, MaxDelta))
	first = sort.Search(l.entries, func(i int) bool { return l.entry(file, i) >= least })
	reach := 1 // most keys have few records, so the end is near
	for first+reach < l.entries && l.entry(file, first+reach) <= greatest {
		reach *= 2
	}
	return first, first + sort.Search(min(reach, l.entries-first), func(i int) bool { return l.entry(file, first+i) > greatest })
}
