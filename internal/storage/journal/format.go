// Package journal lets one sync serve all of a broker's logs. A synced append goes to its segment without a sync, and
// a copy goes to the journal, whose sync makes it durable. Before the journal's space is used again, the segments that
// it covers are synced in the background. After a crash, each log takes from it what its segment may lack.
//
// The journal is two files, which are filled in turn. One filling is a generation. Each file begins with a side file
// frame around a random number, the salt, and from byte 512 on has one block for each sync. Numbers are big-endian:
//
//	block │ salt │ xxHash64 of the rest │ generation │ oldest needed generation │ position │ length │ entries … │
//	      │  8   │          8           │     8      │            8             │    4     │   4    │           │
//
//	entry │ tag │ owner │ segment │ high watermark │ next │ first append │ last append │ bytes │ header sum │ length │ batches … │
//	      │  8  │   8   │    8    │       8        │  8   │      8       │      8      │   4   │     4      │   4    │           │
//
// From next to header sum, an entry describes its segment just after the batches. The tag is the Rewrites of the log's
// state file. A log picks it at random when it joins, and changes it whenever it takes bytes back, so an entry never
// brings back what was truncated, compacted, moved or deleted.
//
// A block is written only after the one before it is synced. So bad bytes before an intact block are damage, and any
// others are a torn tail. The salt keeps users' bytes from passing for a block.
package journal

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Files are the journal's names in a broker's folder. Generation g is in Files[g%2].
var Files = [2]string{"journal.0", "journal.1"}

const (
	fileKind    = "JRNL"
	firstBlock  = 512
	blockHeader = 40
	entryHeader = 68
)

// An Entry is batches that were appended to a segment.
type Entry struct {
	Tag int64
	// Owner tells the log's entries by its replica, in case its state file is lost. 0: unknown.
	Owner     int64
	Segment   int64 // its base
	Committed int64
	End       segment.Mark
	Batches   []byte
}

func (e *Entry) position() int64 { return e.End.Bytes - int64(len(e.Batches)) }

// count gives the number of batches, which is about that of the writers who wait for them.
func (e *Entry) count() (n int) {
	for rest := e.Batches; ; n++ {
		size, err := record.Size(rest)
		if err != nil || size >= len(rest) {
			return n + 1
		}
		rest = rest[size:]
	}
}

func (e *Entry) appendTo(b []byte) []byte {
	for _, n := range [...]int64{e.Tag, e.Owner, e.Segment, e.Committed, e.End.Next, e.End.FirstAppend, e.End.LastAppend} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	for _, n := range [...]uint32{uint32(e.End.Bytes), e.End.HeaderSum, uint32(len(e.Batches))} {
		b = binary.BigEndian.AppendUint32(b, n)
	}
	return append(b, e.Batches...)
}

// decode reports false unless b begins with an entry that makes sense.
func (e *Entry) decode(b []byte) (rest []byte, ok bool) {
	if len(b) < entryHeader {
		return nil, false
	}
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(b[8*i:])) }
	e.Tag, e.Owner, e.Segment, e.Committed = field(0), field(1), field(2), field(3)
	e.End.Next, e.End.FirstAppend, e.End.LastAppend = field(4), field(5), field(6)
	e.End.Bytes, e.End.HeaderSum = int64(binary.BigEndian.Uint32(b[56:])), binary.BigEndian.Uint32(b[60:])
	length := int64(binary.BigEndian.Uint32(b[64:]))
	if b = b[entryHeader:]; length > int64(len(b)) || length > e.End.Bytes || e.End.Bytes > math.MaxInt32 || e.Segment < 0 || e.End.Next <= e.Segment {
		return nil, false
	}
	e.Batches = b[:length]
	return b[length:], true
}

// A block is what one sync made durable.
type block struct {
	generation, oldest int64
	position           int64 // in its file
	entries            []byte
}

func (b block) end() int64 { return b.position + blockHeader + int64(len(b.entries)) }

// seal fills in the header at the start of data, which the entries follow.
func (b block) seal(data []byte, salt [8]byte) {
	copy(data, salt[:])
	binary.BigEndian.PutUint64(data[16:], uint64(b.generation))
	binary.BigEndian.PutUint64(data[24:], uint64(b.oldest))
	binary.BigEndian.PutUint32(data[32:], uint32(b.position))
	binary.BigEndian.PutUint32(data[36:], uint32(len(data)-blockHeader))
	binary.BigEndian.PutUint64(data[8:], xxhash.Sum64(data[16:]))
}

// blocksIn returns a file's intact blocks of whichever generations, in the order of their positions.
func blocksIn(file []byte, salt [8]byte) (blocks []block) {
	for at := firstBlock; at < len(file); {
		skip := bytes.Index(file[at:], salt[:])
		if at += skip; skip < 0 || len(file)-at < blockHeader {
			break
		}
		header := file[at:]
		length := int64(binary.BigEndian.Uint32(header[36:]))
		if int64(binary.BigEndian.Uint32(header[32:])) != int64(at) || length > int64(len(header)-blockHeader) ||
			binary.BigEndian.Uint64(header[8:]) != xxhash.Sum64(header[16:blockHeader+length]) {
			at++
			continue
		}
		b := block{int64(binary.BigEndian.Uint64(header[16:])), int64(binary.BigEndian.Uint64(header[24:])), int64(at), header[blockHeader:][:length]}
		blocks, at = append(blocks, b), int(b.end())
	}
	return blocks
}
