package logdir

import (
	"encoding/hex"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/partlog/partlog/internal/rapidtest"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/vfs"
)

func TestMain(m *testing.M) { rapidtest.RunSeeded(m) }

var sampleState = State{
	Clean: true, Gaps: true, Rewritten: true, Start: 1, Committed: 2, Cleaned: 3, Active: 4, Bytes: 5, Next: 6, HeaderSum: 7,
	FirstAppend: 8, LastAppend: 9, Epochs: 10, Rewrites: 11, Pending: Swap, SwapBase: 13, SwapNext: 14,
}

func slotBodyOf(t testing.TB, s State, serial uint64) []byte {
	body, err := sidefile.Decode(stateKind, s.appendSlot(nil, serial))
	require.NoError(t, err)
	return body
}

func TestTheFormatsDoNotChange(t *testing.T) {
	var want []byte
	for _, n := range []byte{99, 7, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 3, 13, 14} {
		want = append(want, 0, 0, 0, 0, 0, 0, 0, n)
	}
	require.Equal(t, want, slotBodyOf(t, sampleState, 99))
	require.Equal(t, "0000000000000009"+"00000002"+"0000000000000100", hex.EncodeToString(encodeEpochs(9, History{{2, 256}})))
}

func TestATornSlotLeavesTheOneBefore(t *testing.T) {
	disk := vfs.NewMem()
	file := NewStateFile(disk, "/", Stored{})
	defer file.Close()
	s := sampleState
	for s.Start = range 4 {
		require.NoError(t, file.Write(&s))
		failed := s
		failed.Start = 99
		for range 2 { // the second failure must not hit the good slot
			disk.FailNth(1, vfs.ErrDiskFull)
			require.Error(t, file.Write(&failed))
		}
		stored, err := ReadState(disk, "/")
		require.NoError(t, err)
		require.Equal(t, s, stored.State)
		require.Error(t, stored.Fault)
	}
}

func TestCoverKeepsAHistoryValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h History
		for range 8 {
			epoch, base := rapid.Int32Range(0, 6).Draw(t, "epoch"), rapid.Int64Range(0, 20).Draw(t, "base")
			next, old := base+rapid.Int64Range(1, 5).Draw(t, "offsets"), slices.Clone(h)
			covered := h.Cover(epoch, base, next)
			require.Equal(t, old, h)
			require.True(t, covered.Valid(), covered)
			for offset := range next + 10 {
				got, _ := covered.At(offset)
				was, known := h.At(offset)
				if offset >= base && offset < next {
					require.Equal(t, epoch, got)
				} else if known && (offset < base && was <= epoch || offset >= next && was >= epoch) {
					require.Equal(t, was, got, "what does not conflict stays")
				}
			}
			h = covered
		}
	})
}

func FuzzState(f *testing.F) {
	f.Add(slotBodyOf(f, sampleState, 1))
	f.Add(slotBodyOf(f, State{Bytes: -1}, 2))
	f.Add([]byte("PLST"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, file := range [][]byte{body, sidefile.Encode(stateKind, body)} {
			stored, err := decodeState(StateName, file)
			if err != nil || !stored.Found {
				require.True(t, err != nil || stored.Fault != nil)
				continue
			}
			again, serial, err := decodeSlot(stored.appendSlot(nil, stored.serial))
			require.NoError(t, err)
			require.Equal(t, stored.State, again)
			require.Equal(t, stored.serial, serial)
		}
	})
}

func FuzzEpochs(f *testing.F) {
	f.Add(encodeEpochs(1, History{{1, 0}, {4, 10}}))
	f.Add(encodeEpochs(1, History{{4, 0}, {1, 10}}))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, body []byte) {
		if serial, h, ok := decodeEpochs(body); ok {
			require.Equal(t, body, encodeEpochs(serial, h))
			require.True(t, h.Cover(3, 5, 8).Valid())
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, name := range []string{"00000000000000000012.log", "00000000000000000012.seal.cleaned", "+0000000000000000012.log"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if n, ok := Parse(name); ok {
			require.Equal(t, name, filepath.Base(n.In("")))
		}
	})
}
