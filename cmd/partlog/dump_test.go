package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
)

func batchOf(t *testing.T, offset int64, codec record.Codec, r record.Record) []byte {
	var builder record.Builder
	require.NoError(t, builder.Add(&r, time.UnixMilli(1500), record.MaxBatchBytes))
	b, err := builder.Finish(codec, nil)
	require.NoError(t, err)
	b.Stamp(offset, 1)
	return b
}

func withByte(b []byte, at int, value byte) []byte {
	b = slices.Clone(b)
	b[at] = value
	return b
}

func resealed(b []byte) []byte {
	binary.BigEndian.PutUint32(b[atMagic+1:], crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func segmentOf(t *testing.T, parts ...[]byte) string {
	path := filepath.Join(t.TempDir(), "00000000000000000000.log")
	require.NoError(t, os.WriteFile(path, slices.Concat(parts...), 0o600))
	return path
}

func TestDumpPrintsBatchesRecordsAndMarkers(t *testing.T) {
	data := batchOf(t, 0, record.None, record.Record{Key: []byte{}, Headers: []record.Header{{Key: "h", Value: []byte{0xff}}}})
	marker := resealed(withByte(batchOf(t, 1, record.None, record.Record{Key: []byte{0, 0, 0, 1}}), atAttributes+1, controlFlag|1<<4))
	path := segmentOf(t, data, marker)
	require.Equal(t, "segment "+path+`, 144 bytes
batch at byte 0, 72 bytes: offsets 0 to 0, 1 record, epoch 1, compression none
  0 1970-01-01T00:00:01.500Z key "" value null header "h"="\xff"
batch at byte 72, 72 bytes: offsets 1 to 1, 1 record, epoch 1, compression none, transactional, control
  1 1970-01-01T00:00:01.500Z marker commit
`, output(t, "dump", filepath.Dir(path)))
	require.Contains(t, output(t, "dump", segmentOf(t, batchOf(t, 0, record.Zstd, record.Record{Value: []byte("packed")}))), `value "packed"`)
}

func TestDumpTakesNoSideFileForADamagedSegment(t *testing.T) {
	dir := newPath(t)
	feed(t, "a", "produce", dir, "t").ok(t)
	for path := range filesIn(t, dir) {
		if filepath.Ext(path) != ".log" {
			require.Empty(t, feed(t, "", "dump", path).fails(t, "nor a .log file"))
		}
	}
}

func TestDumpNamesAnotherFormat(t *testing.T) {
	// Redpanda's header is little-endian: its own checksum, the size, the offset and the type come first.
	redpanda := append(make([]byte, 61), "records"...)
	binary.LittleEndian.PutUint32(redpanda[4:], uint32(len(redpanda)))
	redpanda[16] = 1
	named := filepath.Join(t.TempDir(), "0-1-v1.log")
	require.NoError(t, os.WriteFile(named, redpanda, 0o600))
	binary.LittleEndian.PutUint32(redpanda, crc32.Checksum(redpanda[4:61], crc32.MakeTable(crc32.Castagnoli)))

	for path, format := range map[string]string{
		filepath.Dir(named): "Redpanda", segmentOf(t, redpanda): "Redpanda",
		segmentOf(t, []byte("\x1f\x8b\x08"), redpanda): "gzip", segmentOf(t, []byte("\x28\xb5\x2f\xfd")): "zstd",
	} {
		out := feed(t, "", "dump", path).fails(t, "another format")
		require.Regexp(t, "foreign at byte 0.*"+format, out)
		require.NotContains(t, out, "damaged")
	}
}

func TestDumpAccountsForEveryByteAndGoesOnAfterDamage(t *testing.T) {
	valued := func(offset int64, value []byte) []byte {
		return batchOf(t, offset, record.None, record.Record{Value: value})
	}
	a, b, c := valued(0, []byte("aa")), valued(1, []byte("bb")), valued(2, []byte("cc")) // 70 bytes each
	zeros := make([]byte, 2*windowBytes-100)
	for name, test := range map[string]struct {
		parts [][]byte
		want  string
	}{
		"empty":             {nil, ""},
		"preallocated":      {[][]byte{a, zeros}, "batch@0 aa unused@70"},
		"bad value":         {[][]byte{a, withByte(b, 68, 'x'), c}, "batch@0 aa damaged@70! batch@140 cc"},
		"bad last value":    {[][]byte{a, withByte(b, 68, 'x')}, "batch@0 aa damaged@70!"},
		"bad length":        {[][]byte{a, withByte(b, 9, 1), c}, "batch@0 aa damaged@70! batch@140 cc"},
		"bad magic":         {[][]byte{withByte(a, atMagic, 9), b}, "damaged@0! batch@70 bb"},
		"bad offset":        {[][]byte{a, withByte(b, 7, 0)}, "batch@0 aa batch@70! bb"},
		"bad record":        {[][]byte{resealed(withByte(a, record.HeaderSize, 99)), b}, "batch@0 damaged@0! batch@70 bb"},
		"a hole":            {[][]byte{a, zeros, c}, fmt.Sprintf("batch@0 aa damaged@70! batch@%d cc", 70+len(zeros))},
		"batch in a value":  {[][]byte{withByte(valued(0, b), 30, 1), c}, "damaged@0! batch@140 cc"},
		"torn body":         {[][]byte{a, b[:65]}, "batch@0 aa torn@70!"},
		"torn header":       {[][]byte{a, b[:12]}, "batch@0 aa torn@70!"},
		"torn before zeros": {[][]byte{a, b[:65], zeros}, "batch@0 aa torn@70!"},
		"legacy":            {[][]byte{withByte(a, atMagic, 1), b}, "legacy@0! batch@70 bb"},
		"not a segment":     {[][]byte{bytes.Repeat([]byte("text\n"), 100)}, "damaged@0!"},
	} {
		o := feed(t, "", "dump", segmentOf(t, test.parts...), "--json")
		var got []string
		end := 0
		for text := range strings.Lines(o.out) {
			var line struct {
				Type, Error, Value string
				Position, Bytes    int
			}
			require.NoError(t, json.Unmarshal([]byte(text), &line))
			if line.Type == "record" {
				got = append(got, line.Value)
			} else if line.Type != "segment" {
				got, end = append(got, fmt.Sprint(line.Type, "@", line.Position, strings.Repeat("!", min(1, len(line.Error))))), line.Position+line.Bytes
			}
		}
		require.Equal(t, test.want, strings.Join(got, " "), name)
		require.Equal(t, len(slices.Concat(test.parts...)), end, name)
		require.Equal(t, strings.Contains(test.want, "!"), o.exit == exitFailure, name)
	}
}
