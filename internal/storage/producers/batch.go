// Package producers is Kafka's producer model for one log: the producer's fields in a batch, the markers that end a
// transaction, and the State that follows from a log's batches. It does no I/O.
//
// A marker is a control batch with one record. Numbers are big-endian:
//
//	key    │ version = 0 │ 0: abort, 1: commit │
//	       │      2      │          2          │
//
//	value  │ version = 0 │ coordinator epoch = 0 │
//	       │      2      │           4           │
package producers

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/partlog/partlog/record"
)

// Where the header fields start that package record does not give out.
const (
	atLength     = 8
	atEpoch      = 12
	atMagic      = 16
	atCRC        = 17
	atAttributes = 21
	atBaseTime   = 27
	atMaxTime    = 35
	atID         = 43
	atIDEpoch    = 51
	atSequence   = 53
	atCount      = 57
)

const (
	flagAppendTime    = 1 << 3
	flagTransactional = 1 << 4
	flagControl       = 1 << 5
	flagDeleteHorizon = 1 << 6
)

// NoSequence is in the batches that the cluster writes itself. It finds their repeats by leader epoch.
const NoSequence = -1

// MarkerBytes is the size of a marker.
const MarkerBytes = 78

// A Producer is who wrote a batch. A higher epoch fences the lower ones.
type Producer struct {
	ID    int64
	Epoch int16
}

// None is the producer of an ordinary batch.
var None = Producer{-1, -1}

// Of returns a batch's producer.
func Of(b record.Batch) Producer {
	return Producer{b.ProducerID(), int16(binary.BigEndian.Uint16(b[atIDEpoch:]))}
}

// Sequence returns the sequence number of a batch's first record.
func Sequence(b record.Batch) int32 { return int32(binary.BigEndian.Uint32(b[atSequence:])) }

// Sign makes a batch the producer's, in place.
func Sign(b record.Batch, p Producer, sequence int32, transactional bool) {
	binary.BigEndian.PutUint64(b[atID:], uint64(p.ID))
	binary.BigEndian.PutUint16(b[atIDEpoch:], uint16(p.Epoch))
	binary.BigEndian.PutUint32(b[atSequence:], uint32(sequence))
	if b[atAttributes+1] &^= flagTransactional; transactional {
		b[atAttributes+1] |= flagTransactional
	}
	binary.BigEndian.PutUint32(b[atCRC:], checksum(b))
}

func checksum(b record.Batch) uint32 {
	return crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli))
}

// ChecksumHolds tells a client's batch that was damaged on its way from one that makes no sense.
func ChecksumHolds(b record.Batch) bool { return binary.BigEndian.Uint32(b[atCRC:]) == checksum(b) }

// HasAppendTime reports whether a batch says that its time is a broker's.
func HasAppendTime(b record.Batch) bool { return b[atAttributes+1]&flagAppendTime != 0 }

// SetMaxTime corrects a batch's greatest time, in place.
func SetMaxTime(b record.Batch, millis int64) {
	binary.BigEndian.PutUint64(b[atMaxTime:], uint64(millis))
	binary.BigEndian.PutUint32(b[atCRC:], checksum(b))
}

// Filter is [record.Filter], but the result stays its producer's, and part of its transaction.
func Filter(b record.Batch, with *record.Codecs, horizon time.Time, keep func(*record.Record) bool) (record.Batch, error) {
	left, err := record.Filter(b, with, horizon, keep)
	if err == nil && b.ProducerID() >= 0 { // so left is a copy
		Sign(left, Of(b), Sequence(b), b.IsTransactional())
	}
	return left, err
}

// A Marker ends its producer's transaction in one partition.
type Marker struct {
	Producer
	Commit bool
}

// Batch encodes the marker. With a horizon, compaction may drop it from that time on.
func (m Marker) Batch(written, horizon time.Time) record.Batch {
	b, baseTime := make(record.Batch, record.HeaderSize, MarkerBytes), written.UnixMilli()
	b[atMagic], b[atAttributes+1] = 2, flagControl
	if !horizon.IsZero() {
		baseTime = horizon.UnixMilli()
		b[atAttributes+1] |= flagDeleteHorizon
	}
	var kind byte
	if m.Commit {
		kind = 1
	}
	b = append(b, 0, 0) // the record's length, which is set below, and its attributes
	b = binary.AppendVarint(b, written.UnixMilli()-baseTime)
	b = append(b, 0, 4<<1, 0, 0, 0, kind)    // the offset delta, and the key
	b = append(b, 6<<1, 0, 0, 0, 0, 0, 0, 0) // the value, and no headers
	b[record.HeaderSize] = byte(len(b)-record.HeaderSize-1) << 1

	binary.BigEndian.PutUint32(b[atLength:], uint32(len(b)-atEpoch))
	binary.BigEndian.PutUint64(b[atBaseTime:], uint64(baseTime))
	binary.BigEndian.PutUint64(b[atMaxTime:], uint64(written.UnixMilli()))
	binary.BigEndian.PutUint32(b[atCount:], 1)
	Sign(b, m.Producer, NoSequence, true)
	return b
}

// MarkerOf reports false for any batch but a marker.
func MarkerOf(b record.Batch) (Marker, bool) {
	if !b.IsControl() || !b.IsTransactional() || b.Count() == 0 || b.Codec() != record.None {
		return Marker{}, false
	}
	rest := b[record.HeaderSize:]
	for range 5 { // the length, attributes, time delta, offset delta and key length
		_, n := binary.Varint(rest)
		if n <= 0 {
			return Marker{}, false
		}
		rest = rest[n:]
	}
	if len(rest) < 4 || binary.BigEndian.Uint16(rest[2:]) > 1 {
		return Marker{}, false
	}
	return Marker{Of(b), rest[3] == 1}, true
}

// sequenceAfter counts on from a sequence number. They wrap to 0.
func sequenceAfter(sequence int32, by int64) int32 {
	return int32((int64(sequence) + by) & math.MaxInt32)
}
