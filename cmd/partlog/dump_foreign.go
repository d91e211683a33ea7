package main

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/partlog/partlog/internal/storage/logdir"
)

// Redpanda's batch header begins with a little-endian checksum of the rest of it.
const redpandaHeaderSize = 61

// otherFormat describes a file that is known by its name or its first bytes to hold no batches of Kafka's. Otherwise it gives "".
func (s *scanner) otherFormat(name string) string {
	_, _, fault := s.batchAt(0)
	start, _ := s.read(0, redpandaHeaderSize) // the scan reports a read that fails
	switch {
	case fault == nil || len(start) == 0:
		return ""
	case logdir.IsRedpandas(name), len(start) >= redpandaHeaderSize &&
		binary.LittleEndian.Uint32(start) == crc32.Checksum(start[4:redpandaHeaderSize], crc32.MakeTable(crc32.Castagnoli)):
		return "it is in Redpanda's format, not Kafka's; copy its records with a Kafka client"
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		return "it is compressed with gzip; unpack it first"
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		return "it is compressed with zstd; unpack it first"
	}
	return ""
}
