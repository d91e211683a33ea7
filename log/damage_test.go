package log_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// unreadable gives the offsets whose batches fail to read, having checked the others.
func (f *fixture) unreadable() (offsets []int64) {
	f.t.Helper()
	for _, offset := range span(f.Offsets()) {
		b, err := f.get(offset)
		if err != nil {
			require.ErrorIs(f.t, err, record.ErrCorrupt)
			offsets = append(offsets, offset)
		} else if len(b) > 0 {
			require.Equal(f.t, offset, b.Base())
			require.Contains(f.t, string(b), string(valueAt(offset)))
		}
	}
	return offsets
}

func TestDamageIsNeverTakenForATornTail(t *testing.T) {
	shorten := func(base int64, batches int) func(*fixture) {
		return func(f *fixture) {
			f.put(segmentFile(base, ".log"), f.file(segmentFile(base, ".log"))[:batches*batchSize])
		}
	}
	flip := func(base int64) func(*fixture) {
		return func(f *fixture) { f.flip(segmentFile(base, ".log"), 8*(10*batchSize+70)) }
	}
	cases := []struct {
		name     string
		spoil    func(*fixture)
		file     int64
		from, to int64
		stops    bool
	}{
		{"a bit of a sealed segment", flip(0), 0, 10, 11, false},
		{"a bit of the active segment", flip(300), 300, 310, 311, false},
		{"a shortened sealed segment", shorten(100, 60), 100, 160, 200, false},
		{"a shortened active segment", shorten(300, 60), 300, 360, 390, true},
		{"no first segment", func(f *fixture) { f.removeSegment(0) }, 0, 0, 100, false},
		{"no middle segment", func(f *fixture) { f.removeSegment(100) }, 100, 100, 200, false},
		{"no middle log file", func(f *fixture) { f.remove(segmentFile(100, ".log")) }, 100, 100, 200, false},
		{"no last segment", func(f *fixture) { f.removeSegment(300) }, 300, 300, 390, true},
		{"no last two segments", func(f *fixture) { f.removeSegment(200); f.removeSegment(300) }, 200, 200, 390, true},
	}
	for _, end := range []func(*fixture){(*fixture).close, (*fixture).kill} {
		good := newFixture(t, log.Config{SegmentBytes: 100 * batchSize})
		good.add(390)
		end(good)
		for _, c := range cases {
			t.Log(c.name)
			f := good.clone(c.spoil)
			for range 2 { // the evidence outlasts a restart
				require.EqualValues(t, 390, f.end())
				offsets, err := f.read(0)
				require.Equal(t, span(0, c.from), offsets)
				require.ErrorIs(t, err, record.ErrCorrupt)
				require.ErrorContains(t, err, fmt.Sprintf("%s: offset %d", segmentFile(c.file, ".log"), c.from))
				require.ErrorIs(t, f.Health().Damage, record.ErrCorrupt)
				require.Equal(t, span(c.from, c.to), f.unreadable())
				if c.stops {
					f.refusesAppends(record.ErrCorrupt)
				}
				f.reopen()
			}

			damage, err := f.Verify(t.Context())
			require.NoError(t, err)
			require.Equal(t, dir+"/"+segmentFile(c.file, ".log"), filepath.ToSlash(damage[0].File))
			require.Equal(t, [2]int64{c.from, (c.from - c.file) * batchSize}, [2]int64{damage[0].Offset, damage[0].Position})

			f.close()
			mended := f.clone(func(*fixture) {})
			spare := good.clone(func(*fixture) {})
			lost, err := mended.Repair(t.Context(), spare.Log)
			require.NoError(t, err)
			require.Empty(t, lost)
			mended.add(1)
			mended.holds(0, 391)

			f.open()
			lost, err = f.Repair(t.Context())
			require.NoError(t, err)
			require.Equal(t, []log.Range{{c.from, c.to}}, lost)
			f.healthy()
			f.powerCut()
			f.open()
			f.add(1)
			require.Equal(t, slices.Concat(span(0, c.from), span(c.to, 391)), f.offsets())
			f.healthy()
		}
	}
}

func TestEveryFlipInAnUncheckedHeaderFieldIsCaught(t *testing.T) {
	plain := func(f *fixture) { f.add(6) }
	gaps := func(f *fixture) {
		for _, base := range []int64{1, 3, 4, 9, 10, 32} {
			require.NoError(t, f.Copy(log.Chunk{Batches: batchOf(t, base, 1, 1+int32(base)/4)}))
		}
	}
	roll := func(f *fixture) { require.NoError(t, f.Roll()); f.close() }
	noIndex := func(f *fixture) { roll(f); f.remove(segmentFile(0, ".index")) }
	for _, fill := range []func(*fixture){plain, gaps} {
		for way, end := range []func(*fixture){roll, noIndex, (*fixture).kill} {
			good := newFixture(t, log.Config{})
			fill(good)
			want := good.offsets()
			end(good)
			for _, batch := range []int{0, 2, 5} {
				for bit := range 17 * 8 {
					f := good.clone(func(f *fixture) { f.flip(firstLog, batch*batchSize*8+bit) })
					where := fmt.Sprintf("way %d, bit %d of batch %d", way, bit, batch)
					require.Contains(t, f.unreadable(), want[batch], where)
					got, err := f.read(0)
					require.ErrorIs(t, err, record.ErrCorrupt, where)
					require.Subset(t, want[:batch], got, where)
					f.close()
				}
			}
		}
	}
}

func TestADamagedBatchIsNotTakenForAGap(t *testing.T) {
	f := newFixture(t, log.Config{})
	require.NoError(t, f.Copy(log.Chunk{Batches: slices.Concat(batchOf(t, 0, 2, 1), batchOf(t, 5, 1, 1))}))
	f.flip(firstLog, 8*26) // the first batch now claims to end at offset 0
	_, err := f.read(1)
	require.ErrorIs(t, err, record.ErrCorrupt)
}

func TestAFlipInAnUnsyncedHeaderMovesNoRecord(t *testing.T) {
	killed := killedWithTail(t, 1)
	for bit := range 17 * 8 {
		killed.clone(func(f *fixture) { f.flip(firstLog, 10*batchSize*8+bit) }).holds(0, 10)
	}
}

func TestAnImpossibleLengthAllocatesLittle(t *testing.T) {
	good := newFixture(t, log.Config{})
	good.add(5)
	good.kill()
	for _, length := range []int32{-1, 0, 100 << 20, 1<<31 - 1} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f := good.clone(func(f *fixture) {
			data := f.file(firstLog)
			binary.BigEndian.PutUint32(data[2*batchSize+8:], uint32(length))
			f.put(firstLog, data)
		})
		require.Equal(t, []int64{2}, f.unreadable())
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20))
	}
}

func TestNonsenseUnderAValidChecksumIsDamage(t *testing.T) {
	f := newFixture(t, log.Config{})
	b := batchOf(t, 0, 1, 1)
	copy(b[record.HeaderSize:], "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	require.NoError(t, f.Copy(log.Chunk{Batches: b}))
	_, err := f.read(0)
	require.ErrorIs(t, err, record.ErrCorrupt)
	require.ErrorContains(t, err, firstLog+": offset 0")
	require.Equal(t, err, f.Health().Damage)
}

func TestABadIndexIsRebuilt(t *testing.T) {
	good := newFixture(t, log.Config{SegmentBytes: 150 * batchSize, Sync: log.SyncNever()})
	for _, offset := range span(0, 440) {
		_, err := good.Append(t.Context(), record.Record{Value: valueAt(offset), Time: epoch0.Add(time.Duration(offset) * time.Second)})
		require.NoError(t, err)
	}
	good.close()
	for _, ending := range []string{".index", ".timeindex"} {
		for _, base := range []int64{150, 300} {
			name := segmentFile(base, ending)
			intact := good.file(name)
			require.NotEmpty(t, intact)
			for what, spoil := range map[string]func(*fixture){
				"missing":           func(f *fixture) { f.remove(name) },
				"empty":             func(f *fixture) { f.put(name, nil) },
				"zeroed":            func(f *fixture) { f.put(name, make([]byte, len(intact))) },
				"padded":            func(f *fixture) { f.put(name, append(f.file(name), make([]byte, 4800)...)) },
				"past the log":      func(f *fixture) { f.flip(name, 8*4+6) },
				"into a batch":      func(f *fixture) { f.flip(name, 8*7) },
				"another segment's": func(f *fixture) { f.put(name, f.file(segmentFile(0, ".timeindex"))) },
			} {
				t.Log(name, what)
				f := good.clone(spoil)
				damage, err := f.Verify(t.Context())
				require.NoError(t, err)
				if what != "padded" && what != "missing" { // Open sees that one is missing
					require.Equal(t, []any{1, dir + "/" + name, int64(-1)}, []any{len(damage), filepath.ToSlash(damage[0].File), damage[0].Offset})
				}
				require.Empty(t, f.unreadable())
				for _, offset := range []int64{0, 149, 150, 151, 230, 299, 300, 380, 439, 440} {
					got, err := f.OffsetAt(epoch0.Add(time.Duration(offset) * time.Second))
					require.NoError(t, err)
					require.Equal(t, offset, got)
				}
				f.add(1)
				f.reopen()
				f.holds(0, 441)
			}
		}
	}
}

func TestTruncatingBetweenIndexEntriesLeavesNoneBehind(t *testing.T) {
	f := newFixture(t, log.Config{Sync: log.SyncNever()})
	f.add(200)
	f.reopen()
	require.NoError(t, f.Truncate(70))
	_, err := f.Append(t.Context(), recordAt(70), recordAt(71), recordAt(72))
	require.NoError(t, err)
	f.add(150)
	f.kill()
	f.open()
	f.holds(0, 223)
}

func TestRepairTakesEachBatchFromASpareThatHasIt(t *testing.T) {
	good := newFixture(t, log.Config{})
	good.add(10)
	good.close()
	zero := func(from, to int) func(*fixture) {
		return func(f *fixture) {
			data := f.file(firstLog)
			clear(data[from*batchSize+20 : to*batchSize])
			f.put(firstLog, data)
		}
	}
	diverged := good.clone(func(*fixture) {})
	require.NoError(t, diverged.Truncate(3))
	diverged.add(7)
	f := good.clone(zero(2, 8))
	spoiled := f.file(firstLog)[2*batchSize : 8*batchSize]
	lost, err := f.Repair(t.Context(), diverged.Log, good.clone(zero(0, 6)).Log, good.clone(zero(4, 10)).Log)
	require.NoError(t, err)
	require.Equal(t, []log.Range{{4, 6}}, lost)
	require.Equal(t, []int64{0, 1, 2, 3, 6, 7, 8, 9}, f.offsets())
	require.Equal(t, spoiled, f.file(segmentFile(2, ".damaged")))
}

func TestRepairDoesNotMistakeAValueForABatch(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.add(1)
	_, err := f.Append(t.Context(), record.Record{Value: batchOf(t, 1, 1, 1)})
	require.NoError(t, err)
	f.add(1)
	f.close()
	f.flip(firstLog, 8*(batchSize+9))
	f.open()
	lost, err := f.Repair(t.Context())
	require.NoError(t, err)
	require.Equal(t, []log.Range{{1, 2}}, lost)
}

func TestRepairRebuildsSideFilesOfARunningLog(t *testing.T) {
	f := newFixture(t, log.Config{SegmentBytes: 100 * batchSize})
	f.add(120)
	for _, name := range []string{"partlog.state", "partlog.epochs", segmentFile(0, ".seal"), segmentFile(0, ".index")} {
		f.remove(name)
		damage, err := f.Verify(t.Context())
		require.NoError(t, err)
		require.Len(t, damage, 1)
		require.Equal(t, dir+"/"+name, filepath.ToSlash(damage[0].File))
		lost, err := f.Repair(t.Context())
		require.NoError(t, err)
		require.Empty(t, lost)
		f.holds(0, 120)
	}
}

func TestACrashDuringRepairLosesNoIntactBatchAndNoEvidence(t *testing.T) {
	good := newFixture(t, log.Config{})
	good.add(10)
	good.kill()
	for n, struck := 1, true; struck; n++ {
		f := good.clone(func(f *fixture) { f.put(firstLog, f.file(firstLog)[:7*batchSize+30]) })
		hit := f.atCall(n, func() error {
			f.disk.PowerCut("/", rand.New(rand.NewPCG(uint64(n), 4)))
			return nil
		})
		_, _ = f.Repair(t.Context())
		struck = *hit
		f.disk.Kill("/")
		f.abandon()
		f.open()
		if f.Health().Damage == nil {
			require.NotEmpty(t, f.names(".damaged"), "call %d", n)
		}
		_, err := f.Repair(t.Context())
		require.NoError(t, err)
		f.add(1)
		require.Equal(t, append(span(0, 7), 10), f.offsets())
		f.healthy()
	}
}

func TestResetHealsAnyLog(t *testing.T) {
	for _, stop := range []func(*fixture){
		func(f *fixture) { f.close(); f.put(firstLog, nil); f.open() },
		func(f *fixture) { f.on(vfs.OpSync, ".log", once(errDisk)); _, _ = f.tryAppend() },
	} {
		f := newFixture(t, log.Config{})
		f.add(5)
		stop(f)
		require.Error(t, f.Health().Stopped)
		require.NoError(t, f.Reset(2))
		f.add(1)
		f.powerCut()
		f.open()
		f.holds(2, 3)
	}
}
