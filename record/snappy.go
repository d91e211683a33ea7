package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/klauspost/compress/s2"
)

// Java frames snappy as the xerial library does: a header, then blocks that each
// follow their big-endian int32 length. librdkafka writes one bare block.
const (
	xerialMagic  = "\x82SNAPPY\x00"
	xerialHeader = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01" // its version, and the oldest that can read it
	xerialBlock  = 32 << 10
	// maxSnappyRatio follows from the format: at best, 3 bytes copy 64.
	maxSnappyRatio = 22
)

func appendXerial(dst, src []byte) []byte {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, xerialBlock) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		start := len(dst) + 4
		size := len(s2.EncodeSnappy(dst[start:cap(dst)], block))
		dst = binary.BigEndian.AppendUint32(dst, uint32(size))[:start+size]
	}
	return dst
}

func decodeSnappy(src, into []byte) ([]byte, error) {
	total := 0
	err := eachSnappyBlock(src, func(block []byte, size uint64) error {
		if size > uint64(maxBody-total) {
			return errBomb
		}
		if size > maxSnappyRatio*uint64(len(block)) {
			return errors.New("a block claims more than it can hold")
		}
		total += int(size)
		return nil
	})
	if err != nil {
		return nil, err
	}
	body := sized(into, total)
	rest := body
	return body, eachSnappyBlock(src, func(block []byte, size uint64) error {
		_, err := s2.Decode(rest[:size:size], block)
		rest = rest[size:]
		return err
	})
}

// eachSnappyBlock visits the blocks of either framing, each with the size that it claims to hold.
func eachSnappyBlock(src []byte, visit func(block []byte, size uint64) error) error {
	framed := len(src) >= len(xerialHeader) && bytes.HasPrefix(src, []byte(xerialMagic))
	if framed {
		src = src[len(xerialHeader):]
	}
	for len(src) > 0 {
		block := src
		if framed {
			if len(src) < 4 || binary.BigEndian.Uint32(src) > uint32(len(src)-4) {
				return errors.New("a block is cut short")
			}
			block = src[4 : 4+binary.BigEndian.Uint32(src)]
			src = src[4:]
		}
		src = src[len(block):]
		size, n := binary.Uvarint(block)
		if n <= 0 {
			return errors.New("a block has no size")
		}
		if err := visit(block, size); err != nil {
			return err
		}
	}
	return nil
}
