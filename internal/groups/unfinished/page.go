// Package unfinished describes how far a group has got past its commit in one partition. It keeps a frontier, and lists
// the records before it that are not finished. So its size follows the number that wait, however many others finish.
// A member keeps its [List] up to date, and hands each [Update] to the group's [Stored] copy. The package does no I/O.
//
// The list is cut into pages of 32 offsets, and a change rewrites only its own page. A page that lists nothing does not
// exist. Fixed integers are big-endian, and "Δ" is a signed varint, counted from the page's previous such field:
//
//	page     │ a bit for each listed offset │ their records … │
//	         │              4               │                 │
//
//	record   │ wait │ key hash │ epoch │ time │ failures │ due │    the last two only if wait is not 0
//	         │  1   │    8     │   Δ   │  Δ   │    Δ     │  Δ  │
package unfinished

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/partlog/partlog/record"
)

const (
	// PageOffsets is how many offsets a page covers. Page n begins at offset n * PageOffsets.
	PageOffsets = 32

	bitmapSize = 4
	fixedSize  = 1 + 8
)

// DiskSize is about what a group's pages take as records of a log, and seldom less.
func DiskSize(group string, pages, records int) int64 {
	const pageBytes, recordBytes = 48, 20
	return int64(pages)*int64(pageBytes+len(group)) + int64(records)*recordBytes
}

// A Wait says what a record waits for.
type Wait uint8

// The kinds of wait.
const (
	Turn  Wait = iota // only for a worker, or for an earlier record of its key
	Retry             // for the end of its backoff
	Later             // for the time that its handler has named
	Waits             // how many kinds there are
)

// A Record is what is remembered of an unfinished record.
type Record struct {
	Offset   int64
	Epoch    int32  // of a position at Offset
	KeyHash  uint64 // see HashKey
	Time     int64  // in Unix milliseconds
	Wait     Wait
	Failures int32 // attempts so far
	Due      int64 // in Unix milliseconds
}

// HashKey gives 0 for a nil key, and only then. Hashes are stored, so that keys keep their order without being read.
func HashKey(key []byte) uint64 {
	if key == nil {
		return 0
	}
	return xxhash.Sum64(key) | 1
}

// A Page is an encoded page. It never changes, so a List and a Stored share its memory. "" lists nothing.
type Page string

// CheckPage refuses a page that encode could not have made. Every other function takes its pages to be sound.
func CheckPage(number int64, p Page) error {
	if number >= 0 && number <= math.MaxInt64/PageOffsets {
		var buffer [PageOffsets]Record
		if records := p.decode(number, buffer[:0]); len(records) > 0 && encode(records) == p {
			return nil
		}
	}
	return fmt.Errorf("%w: page %d of unfinished records is malformed", record.ErrCorrupt, number)
}

func bitOf(offset int64) uint32 { return 1 << (offset % PageOffsets) }

func bitmapOf(records []Record) (bitmap uint32) {
	for i := range records {
		bitmap |= bitOf(records[i].Offset)
	}
	return bitmap
}

// encode takes one page's records, in offset order.
func encode(records []Record) Page {
	if len(records) == 0 {
		return ""
	}
	b := binary.BigEndian.AppendUint32(make([]byte, 0, 1024), bitmapOf(records))
	var last Record
	for _, r := range records {
		b = binary.BigEndian.AppendUint64(append(b, byte(r.Wait)), r.KeyHash)
		b = binary.AppendVarint(binary.AppendVarint(b, int64(r.Epoch-last.Epoch)), r.Time-last.Time)
		last.Epoch, last.Time = r.Epoch, r.Time
		if r.Wait != Turn {
			b = binary.AppendVarint(binary.AppendVarint(b, int64(r.Failures-last.Failures)), r.Due-last.Due)
			last.Failures, last.Due = r.Failures, r.Due
		}
	}
	return Page(b)
}

// decode appends the page's records. It stops at the first that is malformed.
func (p Page) decode(number int64, records []Record) []Record {
	b := []byte(p[min(bitmapSize, len(p)):])
	delta := func() int64 {
		d, n := binary.Varint(b)
		b = b[max(n, 0):]
		return d
	}
	var last Record
	for offset := range offsetsOf(number, p.bitmap()) {
		if len(b) < fixedSize || Wait(b[0]) >= Waits {
			break
		}
		r := Record{Offset: offset, Wait: Wait(b[0]), KeyHash: binary.BigEndian.Uint64(b[1:])}
		b = b[fixedSize:]
		last.Epoch += int32(delta())
		last.Time += delta()
		r.Epoch, r.Time = last.Epoch, last.Time
		if r.Wait != Turn {
			last.Failures += int32(delta())
			last.Due += delta()
			r.Failures, r.Due = last.Failures, last.Due
		}
		if r.Failures < 0 {
			break
		}
		records = append(records, r)
	}
	return records
}

func (p Page) bitmap() uint32 {
	if len(p) < bitmapSize {
		return 0
	}
	return binary.BigEndian.Uint32([]byte(p[:bitmapSize]))
}

func (p Page) len() int { return bits.OnesCount32(p.bitmap()) }

// checksum is a page's share of a sum over all pages.
func (p Page) checksum(number int64) uint64 {
	if p == "" {
		return 0
	}
	return xxhash.Sum64String(string(p)) * uint64(2*number+1)
}

func offsetsOf(number int64, bitmap uint32) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for rest := bitmap; rest != 0 && yield(number*PageOffsets+int64(bits.TrailingZeros32(rest))); {
			rest &= rest - 1
		}
	}
}

// pagesBetween yields, in order, the pages that cover some offset from one up to another. It takes time in proportion
// to the range or to the pages, whichever is less.
func pagesBetween(pages map[int64]Page, from, to int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if from >= to {
			return
		}
		n, last := from/PageOffsets, (to-1)/PageOffsets
		for probes := len(pages); n <= last && probes > 0; n, probes = n+1, probes-1 {
			if _, ok := pages[n]; ok && !yield(n) {
				return
			}
		}
		if n > last {
			return
		}
		var rest []int64
		for number := range pages {
			if n <= number && number <= last {
				rest = append(rest, number)
			}
		}
		slices.Sort(rest)
		slices.Values(rest)(yield)
	}
}
