package record

import (
	"encoding/binary"
	"math/bits"
)

func zigzag(v int64) uint64 { return uint64(v<<1) ^ uint64(v>>63) }

func varintSize(v int64) int64 {
	// Branches that predict well are quicker than counting bits.
	switch {
	case uint64(v+1<<6) < 1<<7:
		return 1
	case uint64(v+1<<13) < 1<<14:
		return 2
	}
	return int64(bits.Len64(zigzag(v))+6) / 7
}

// putVarint writes v at b[at:] and returns where it ends.
func putVarint(b []byte, at int, v int64) int {
	u := zigzag(v)
	for ; u >= 0x80; u >>= 7 {
		b[at] = byte(u) | 0x80
		at++
	}
	b[at] = byte(u)
	return at + 1
}

// Bits of what unpackShort gives.
const (
	negative = 1       // alone, it is -1
	longer   = 1 << 14 // the varint has more than two bytes, and the rest means nothing
)

// unpackShort takes a varint, still zigzagged, off the low end of word, and adds its size to at.
func unpackShort(word uint64, at int) (u, rest uint64, end int) {
	if word&0x80 == 0 {
		return word & 0x7f, word >> 8, at + 1
	}
	return word&0x7f | word>>1&0x7f80, word >> 16, at + 2
}

// packShort puts a zigzagged number of at most two bytes in front of the low bits of word.
func packShort(u, word uint64, bits uint) (uint64, uint) {
	if u < 0x80 {
		return word<<8 | u, bits + 8
	}
	return word<<16 | u&0x7f | 0x80 | u>>7<<8, bits + 16
}

// varint64 reads the varint at b[at:] and returns where it ends. If it is cut
// short or overlong, the end lies past len(b), where every later read fails too:
// a caller may read several and check once.
func varint64(b []byte, at int) (v int64, end int) {
	if at < len(b) {
		if v, n := binary.Varint(b[at:]); n > 0 {
			return v, at + n
		}
	}
	return 0, len(b) + 1
}

// varint32 is varint64 for a field of 32 bits.
func varint32(b []byte, at int) (v, end int) {
	wide, end := varint64(b, at)
	if end-at > binary.MaxVarintLen32 || wide != int64(int32(wide)) {
		return 0, len(b) + 1
	}
	return int(wide), end
}

// shortVarint reads a varint of one or two bytes, and gives an end of 0 for
// anything else. Unlike the general readers it is small enough to be inlined.
func shortVarint(b []byte, at int) (v, end int) {
	if uint(at) < uint(len(b)) {
		u := int(b[at])
		if at++; u < 0x80 {
			return u>>1 ^ -(u & 1), at
		}
		if uint(at) < uint(len(b)) && b[at] < 0x80 {
			return (u&0x7f>>1 | int(b[at])<<6) ^ -(u & 1), at + 1
		}
	}
	return 0, 0
}

// nullableLen is the length that is stored for b.
func nullableLen(b []byte) int64 {
	if b == nil {
		return -1
	}
	return int64(len(b))
}

// nullable takes n bytes at b[at:], or nil for an n of -1. It fails as varint64 does.
func nullable(b []byte, at, n int) (field []byte, end int) {
	switch {
	case n >= 0 && n <= len(b)-at:
		return b[at : at+n : at+n], at + n
	case n == -1:
		return nil, at
	}
	return nil, len(b) + 1
}

// prefixed reads a length and then its bytes.
func prefixed(b []byte, at int) (field []byte, end int) {
	n, end := shortVarint(b, at)
	if end == 0 {
		n, end = varint32(b, at)
	}
	return nullable(b, end, n)
}
