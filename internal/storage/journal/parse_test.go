package journal

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

var someSalt = [8]byte{0x80, 1, 2, 3, 4, 5, 6, 7}

// fileOf makes a journal file with a block for each list of entries.
func fileOf(generation, oldest int64, blocks ...[]byte) []byte {
	file := make([]byte, firstBlock)
	copy(file, sidefile.Encode(fileKind, someSalt[:]))
	for _, entries := range blocks {
		data := append(make([]byte, blockHeader), entries...)
		block{generation: generation, oldest: oldest, position: int64(len(file))}.seal(data, someSalt)
		file = append(file, data...)
	}
	return file
}

// entryOf is the nth of a log whose batches are four bytes each.
func entryOf(tag, n int64, batch string) []byte {
	return (&Entry{Tag: tag, End: segment.Mark{Bytes: 4 * (n + 1), Next: n + 1}, Batches: []byte(batch)}).appendTo(nil)
}

// twoGenerations has log 7 in both files, and log 8 in the older.
func twoGenerations() [2][]byte {
	return [2][]byte{
		fileOf(2, 1, entryOf(7, 1, "bbbb"), entryOf(7, 2, "cccc")),
		fileOf(1, 1, entryOf(7, 0, "aaaa"), entryOf(8, 0, "xxxx"), nil),
	}
}

func TestEachLogGetsOnlyTheEntriesWithItsTag(t *testing.T) {
	c := parse(twoGenerations(), Files, true)
	for tag, want := range map[int64]string{7: "aaaabbbbcccc", 8: "xxxx"} {
		tail, damage := c.find(Query{Tag: tag})
		require.NoError(t, damage)
		require.Equal(t, []Run{{0, []byte(want)}}, tail.Runs)
	}
	tail, damage := c.find(Query{Tag: 9})
	require.NoError(t, damage)
	require.Nil(t, tail)
}

func TestOnlyTheLastBlockCanBeATornTail(t *testing.T) {
	lastBlock := len(twoGenerations()[0]) - blockHeader - entryHeader - 4
	for i, file := range twoGenerations() {
		for at := firstBlock; at < len(file); at++ {
			files := twoGenerations()
			files[i][at] ^= 1
			c := parse(files, Files, true)
			if _, damage := c.find(Query{Tag: 9}); i == 0 && at >= lastBlock {
				require.NoError(t, damage, "byte %d", at)
				require.EqualValues(t, 2, c.tails[7].End.Next)
			} else {
				require.ErrorIs(t, damage, record.ErrCorrupt, "byte %d of %s", at, Files[i])
			}
		}
	}
}

func TestBlocksOfAnEarlierFillingAreIgnored(t *testing.T) {
	files := twoGenerations()
	copy(files[1], fileOf(3, 2, entryOf(7, 3, "dddd")))
	files[0] = fileOf(2, 2, entryOf(7, 2, "cccc"), nil)
	c := parse(files, Files, true)
	require.NoError(t, c.damage)
	require.Nil(t, c.tails[8])
	require.Equal(t, []Run{{8, []byte("ccccdddd")}}, c.tails[7].Runs)
}

// The bytes are tried as files, and inside blocks whose checksums are right.
func FuzzParse(f *testing.F) {
	f.Add(twoGenerations()[0], twoGenerations()[1], int64(2))
	f.Add(slices.Concat(entryOf(7, 0, "aaaa"), entryOf(7, 1, "bbbb")), entryOf(8, 5, "x"), int64(-1))
	f.Fuzz(func(t *testing.T, first, second []byte, generation int64) {
		for _, files := range [][2][]byte{{first, second}, {fileOf(generation, generation-1, first), fileOf(generation-1, 1, second, nil)}} {
			c := parse(files, Files, true)
			if c.damage != nil {
				require.ErrorIs(t, c.damage, record.ErrCorrupt)
			}
			for _, tail := range c.tails {
				last := tail.Runs[len(tail.Runs)-1]
				require.Equal(t, tail.End.Bytes, last.Position+int64(len(last.Data)))
				for _, run := range tail.Runs {
					require.GreaterOrEqual(t, run.Position, int64(0))
					require.LessOrEqual(t, len(run.Data), len(files[0])+len(files[1]))
				}
			}
		}
	})
}
