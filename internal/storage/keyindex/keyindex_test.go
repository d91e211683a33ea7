package keyindex

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func open(t *testing.T, slot *Slot, file []byte) (*Table, error) {
	disk := vfs.NewMem()
	require.NoError(t, vfs.WriteFile(disk, "/keys", file))
	t.Cleanup(slot.Close)
	return slot.Open(disk, "/keys", 100)
}

func TestTableAgreesWithAMap(t *testing.T) {
	random, want := rand.New(rand.NewPCG(1, 0)), map[Hash][]int64{}
	var entries []Entry
	for delta := range int64(2000) {
		h := HashOf([]byte{byte(random.IntN(1 + random.IntN(200)))})
		entries, want[h] = append(entries, NewEntry(h, delta)), append(want[h], 100+delta)
	}
	file, slot := Encode(Header{From: 100, To: 2100}, entries), new(Slot)
	require.Len(t, file, Size(len(entries)))
	table, err := open(t, slot, file)
	require.NoError(t, err)
	for i := range 2000 {
		h, low, high := HashOf([]byte{byte(i)}), random.Int64N(2200), random.Int64N(2200)
		later := slices.DeleteFunc(slices.Clone(want[h]), func(o int64) bool { return o < low })
		first, err := table.First(h, low, 5)
		require.NoError(t, err)
		require.True(t, slices.Equal(later[:min(5, len(later))], first))
		last, err := table.Last(h, low, high)
		require.NoError(t, err)
		require.Equal(t, slices.Max(append(slices.DeleteFunc(later, func(o int64) bool { return o >= high }), -1)), last)
	}
	slot.Close()
	_, err = table.Last(0, 0, 1)
	require.ErrorIs(t, err, record.ErrClosed)
}

func TestEveryDamagedByteIsNoticed(t *testing.T) {
	file := Encode(Header{To: 2}, []Entry{NewEntry(1, 0), NewEntry(2, 1)})
	for i := range file {
		_, err := parse(file[:i])
		require.ErrorIs(t, err, record.ErrCorrupt)
		file[i]++
		_, err = parse(file)
		require.ErrorIs(t, err, record.ErrCorrupt)
		file[i]--
	}
}

func FuzzParse(f *testing.F) {
	payload, err := sidefile.Decode(kind, Encode(Header{To: 2}, []Entry{NewEntry(1, 0), NewEntry(2, 1)}))
	require.NoError(f, err)
	f.Add(payload, uint32(1))
	f.Add(payload[:48], uint32(2))
	f.Fuzz(func(t *testing.T, payload []byte, h uint32) {
		file := sidefile.Encode(kind, payload) // or the checksum would stop nearly every input
		l, err := parse(file)
		if err != nil {
			require.ErrorIs(t, err, record.ErrCorrupt)
			return
		}
		first, end := l.span(file, Hash(h), 0, math.MaxInt64)
		require.True(t, 0 <= first && first <= end && end <= l.entries)
		require.Equal(t, sidefile.PayloadAt+len(payload), l.entriesAt+l.entries*word)
	})
}
