package sidefile_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func sealed(frame string) []byte {
	return binary.BigEndian.AppendUint64([]byte(frame), xxhash.Sum64String(frame))
}

func TestLayoutIsFixed(t *testing.T) {
	want := sealed("KIND\x00\x00\x00\x01\x00\x00\x00\x02hi")
	assert.Equal(t, want, sidefile.Encode("KIND", []byte("hi")))
	assert.Equal(t, append([]byte("before"), want...), sidefile.Append([]byte("before"), "KIND", []byte("hi")))
	payload, err := sidefile.Decode("KIND", append(want, "padding"...))
	require.NoError(t, err)
	assert.Equal(t, "hi", string(payload))
}

func TestEveryFlipAndCutIsDamage(t *testing.T) {
	file := sidefile.Encode("KIND", []byte("payload"))
	for bit := range 8 * len(file) {
		flipped := bytes.Clone(file)
		flipped[bit/8] ^= 1 << (bit % 8)
		_, err := sidefile.Decode("KIND", flipped)
		assert.ErrorIs(t, err, record.ErrCorrupt, "bit %d", bit)
		_, err = sidefile.Decode("KIND", file[:bit/8])
		assert.ErrorIs(t, err, record.ErrCorrupt, "cut at %d", bit/8)
	}
}

func TestNewerVersionIsNotDamage(t *testing.T) {
	_, err := sidefile.Decode("KIND", sealed("KIND\x00\x00\x00\x02\x00\x00\x00\x00"))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.NotErrorIs(t, err, record.ErrCorrupt)
}

func TestReadTellsMissingFromDamaged(t *testing.T) {
	mem := vfs.NewMem()
	_, err := sidefile.Read(mem, "/state", "KIND")
	assert.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, sidefile.Write(mem, "/state", "KIND", []byte("hi")))
	mem.PowerCut("/", nil)
	mem.Revive("/")
	payload, err := sidefile.Read(mem, "/state", "KIND")
	require.NoError(t, err)
	assert.Equal(t, "hi", string(payload))

	_, err = sidefile.Read(mem, "/state", "ELSE")
	assert.ErrorIs(t, err, record.ErrCorrupt)
	assert.ErrorContains(t, err, "/state")

	f, err := mem.Open("/state", vfs.ReadWrite)
	require.NoError(t, err)
	require.NoError(t, errors.Join(f.Truncate(1<<32), f.Close()))
	_, err = sidefile.Read(mem, "/state", "KIND")
	assert.ErrorIs(t, err, record.ErrCorrupt)
}

func FuzzDecode(f *testing.F) {
	f.Add(sidefile.Encode("KIND", nil))
	f.Add(append(sidefile.Encode("KIND", []byte("payload")), 0, 0))
	f.Add(sealed("KIND\x00\x00\x00\x01\xff\xff\xff\xff"))
	f.Add(sealed("KIND\x00\x00\x00\x02\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// The second form lets the fuzzer past the checksum.
		for _, file := range [][]byte{data, sealed(string(data))} {
			if payload, err := sidefile.Decode("KIND", file); err == nil {
				require.True(t, bytes.HasPrefix(file, sidefile.Encode("KIND", payload)))
			} else {
				require.NotEqual(t, errors.Is(err, record.ErrCorrupt), errors.Is(err, errors.ErrUnsupported), err)
			}
		}
		payload, err := sidefile.Decode("KIND", sidefile.Encode("KIND", data))
		require.NoError(t, err)
		require.Equal(t, string(data), string(payload))
	})
}
