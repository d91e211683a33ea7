// Package sidefile frames the small checksummed files that sit beside Kafka's own.
//
//	+------+---------+--------+---------+----------+---------+
//	| kind | version | length | payload | checksum | padding |
//	|  4   |    4    |   4    | length  |    8     |   any   |
//	+------+---------+--------+---------+----------+---------+
//
// Numbers are big-endian. The checksum is the xxHash64 of everything before it.
// Padding is ignored, so that a frame can be overwritten in place by a shorter
// one. Every later version must keep this frame: the version is believed only
// once the checksum holds, which is what tells a newer file from a damaged one.
package sidefile

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	// Overhead is the size of a frame with no payload.
	Overhead = headerSize + checksumSize
	// PayloadAt is where the payload begins.
	PayloadAt = headerSize

	version      = 1
	kindSize     = 4
	headerSize   = kindSize + 4 + 4
	checksumSize = 8
	maxFileSize  = 256 << 20
)

// tag is a kind as it is stored: four bytes, padded with zeros.
func tag(kind string) (t [kindSize]byte) {
	copy(t[:], kind)
	return t
}

// Encode frames payload. Kind is four bytes that say what the file is for.
func Encode(kind string, payload []byte) []byte {
	return Append(make([]byte, 0, Overhead+len(payload)), kind, payload)
}

// Append is Encode onto the end of dst, for callers that must not allocate.
func Append(dst []byte, kind string, payload []byte) []byte {
	start, t := len(dst), tag(kind)
	dst = append(dst, t[:]...)
	dst = binary.BigEndian.AppendUint32(dst, version)
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(payload)))
	dst = append(dst, payload...)
	return binary.BigEndian.AppendUint64(dst, xxhash.Sum64(dst[start:]))
}

// Decode returns the payload, which aliases file. Damage and another kind are
// record.ErrCorrupt, and a newer version is errors.ErrUnsupported.
func Decode(kind string, file []byte) ([]byte, error) {
	if len(file) < Overhead {
		return nil, fmt.Errorf("%w: %d bytes are too few for a side file", record.ErrCorrupt, len(file))
	}
	if [kindSize]byte(file) != tag(kind) {
		return nil, fmt.Errorf("%w: side file of kind %q, want %q", record.ErrCorrupt, file[:kindSize], kind)
	}
	length := binary.BigEndian.Uint32(file[kindSize+4:])
	if int64(length) > int64(len(file)-Overhead) {
		return nil, fmt.Errorf("%w: side file of %d bytes claims a payload of %d", record.ErrCorrupt, len(file), length)
	}
	end := headerSize + int(length)
	if binary.BigEndian.Uint64(file[end:]) != xxhash.Sum64(file[:end]) {
		return nil, fmt.Errorf("%w: side file fails its checksum", record.ErrCorrupt)
	}
	switch found := binary.BigEndian.Uint32(file[kindSize:]); {
	case found > version:
		return nil, fmt.Errorf("%w: side file has version %d, newer than %d", errors.ErrUnsupported, found, version)
	case found < version:
		return nil, fmt.Errorf("%w: side file has version %d", record.ErrCorrupt, found)
	}
	return file[headerSize:end:end], nil
}

// Write replaces a side file atomically and durably.
func Write(fs vfs.FS, path, kind string, payload []byte) error {
	if len(payload) > maxFileSize-Overhead {
		return fmt.Errorf("%s: %w: %d bytes for a side file", path, record.ErrTooLarge, len(payload))
	}
	return vfs.WriteFile(fs, path, Encode(kind, payload))
}

// Read returns a side file's payload. A missing file matches fs.ErrNotExist.
func Read(fs vfs.FS, path, kind string) ([]byte, error) {
	file, err := vfs.ReadFile(fs, path, maxFileSize)
	if errors.Is(err, record.ErrTooLarge) {
		return nil, fmt.Errorf("%w: %w", record.ErrCorrupt, err) // Write makes none so large
	}
	if err != nil {
		return nil, err
	}
	payload, err := Decode(kind, file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return payload, nil
}
