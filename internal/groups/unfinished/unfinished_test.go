package unfinished

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
)

const goldenPage Page = "\x00\x00\x00\x0a" +
	"\x00\x00\x00\x00\x00\x00\x00\x00\x07\x04\xd0\x0f" +
	"\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x06\xa0\x1f"

func at(offset int64) record.Position { return record.Position{Topic: "t", Offset: offset} }

func TestStoredFormatDoesNotChange(t *testing.T) {
	require.Equal(t, goldenPage, encode([]Record{
		{Offset: 65, Epoch: 2, KeyHash: 7, Time: 1000},
		{Offset: 67, Epoch: 2, Time: 999, Wait: Retry, Failures: 3, Due: 2000},
	}))
	require.EqualValues(t, uint64(0xef46db3751d8e999), HashKey([]byte{}))
	require.Zero(t, HashKey(nil))
}

// The disk takes some writes that are reported as failed, and members come and go.
func TestWhatIsOnTheDiskNeverCallsAnUnfinishedRecordFinished(t *testing.T) {
	for seed := range uint64(60) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		var list List
		stored, disk, model := new(Stored), map[int64]Page{}, map[int64]Record{}
		confirmed, frontier := maps.Clone(model), int64(0)
		for range 60 {
			for range rnd.IntN(20) {
				if frontier += 1 + rnd.Int64N(1<<rnd.IntN(9)); rnd.IntN(2) == 0 {
					model[frontier-1] = Record{Offset: frontier - 1, KeyHash: rnd.Uint64(), Time: rnd.Int64(), Wait: Later, Due: -rnd.Int64()}
					list.Put(model[frontier-1])
				}
			}
			commit, share := frontier, 1+rnd.IntN(4)
			for _, offset := range slices.Sorted(maps.Keys(model)) {
				if rnd.IntN(share) == 0 {
					list.Remove(offset)
					delete(model, offset)
				} else if commit = min(commit, offset); commit == offset {
					require.Equal(t, model[offset], *list.Oldest())
				}
			}
			require.Equal(t, slices.Sorted(maps.Keys(model)), slices.Collect(list.Offsets(0, math.MaxInt64)))

			u := stored.Advance(commit, &Update{at(frontier), list.Changes()})
			succeeds := rnd.IntN(3) > 0
			if succeeds || rnd.IntN(2) == 0 {
				maps.Copy(disk, u.Pages)
				maps.DeleteFunc(disk, func(_ int64, p Page) bool { return p == "" })
				loaded, err := Load(commit, u.Frontier, stored.Checksum(u), disk)
				require.NoError(t, err, "seed %d", seed)
				require.ElementsMatch(t, slices.Collect(maps.Values(model)), slices.Collect(loaded.Records(0)), "seed %d", seed)
			}
			if succeeds {
				stored.Apply(commit, u)
				list.Confirm()
				confirmed = maps.Clone(model)
			} else {
				stored.Doubt(u)
			}
			if rnd.IntN(5) == 0 {
				list, model, frontier = stored.List(stored.commit), maps.Clone(confirmed), max(stored.commit, stored.Frontier.Offset)
			}
			require.Equal(t, len(model), list.Len())
		}
	}
}

func storedWith(frontier int64, offsets ...int64) *Stored {
	var list List
	for _, offset := range offsets {
		list.Put(Record{Offset: offset})
	}
	s := new(Stored)
	s.Apply(offsets[0], s.Advance(offsets[0], &Update{at(frontier), list.Changes()}))
	return s
}

func TestPagesThatAreMissingOrForeignMeanARepeat(t *testing.T) {
	good := storedWith(200, 1, 40, 100)
	for name, harm := range map[string]func(map[int64]Page){
		"missing": func(pages map[int64]Page) { delete(pages, 1) },
		"moved":   func(pages map[int64]Page) { pages[2] = pages[1]; delete(pages, 1) },
		"stale":   func(pages map[int64]Page) { pages[1] = storedWith(200, 41).pages[1] },
		"extra":   func(pages map[int64]Page) { pages[5] = pages[1] },
	} {
		pages := maps.Clone(good.pages)
		harm(pages)
		s, err := Load(1, good.Frontier, good.checksum, pages)
		require.ErrorIs(t, err, record.ErrCorrupt, name)
		require.False(t, s.Finished(2), name)
		require.Len(t, s.Advance(1, nil).Pages, len(pages), "the next commit deletes them")
	}
}

func TestCommitsAndLostTailsTrimTheList(t *testing.T) {
	s := storedWith(200, 1, 2, 40, 100, 101)
	s.Apply(2, s.Advance(2, nil))
	s.Apply(2, s.Cut(2, at(101)))
	require.Equal(t, []Record{{Offset: 2}, {Offset: 40}, {Offset: 100}}, slices.Collect(s.Records(0)))
	require.Equal(t, []bool{true, false, false}, []bool{s.Finished(99), s.Finished(100), s.Finished(150)})
	s.Apply(101, s.Advance(101, nil))
	require.True(t, s.Idle())
	require.Zero(t, s.Len())
}

func FuzzLoad(f *testing.F) {
	f.Add(int64(2), string(goldenPage))
	f.Add(int64(2), string(goldenPage[:20]))
	f.Add(int64(-1), "\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, number int64, text string) {
		page := Page(text)
		s, err := Load(0, at(math.MaxInt64), page.checksum(number), map[int64]Page{number: page})
		if err != nil {
			require.ErrorIs(t, err, record.ErrCorrupt)
			require.False(t, s.Finished(0))
			return
		}
		records := slices.Collect(s.Records(0))
		require.Equal(t, page, encode(records))
		for _, r := range records {
			require.False(t, s.Finished(r.Offset))
		}
	})
}
