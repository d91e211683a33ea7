package segment

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	logFile  = "/00000000000000000100.log"
	sealFile = "/00000000000000000100.seal"
)

func batchAt(t testing.TB, offset int64, epoch int32, valueBytes int) record.Batch {
	var builder record.Builder
	r := record.Record{Key: fmt.Append(nil, offset), Value: make([]byte, valueBytes), Time: time.UnixMilli(offset)}
	require.NoError(t, builder.Add(&r, time.Time{}, record.MaxBatchBytes))
	b, err := builder.Finish(record.None, new(record.Codecs))
	require.NoError(t, err)
	b.Stamp(offset, epoch)
	return b
}

// sealedDisk holds a segment of [100, 120) with two epochs and a gap.
func sealedDisk(t testing.TB) *vfs.Mem {
	disk := vfs.NewMem()
	s, err := New(logFile, Config{FS: disk})
	require.NoError(t, err)
	require.NoError(t, s.Prepare())
	_, err = s.Append(slices.Concat(batchAt(t, 100, 1, 5), batchAt(t, 101, 1, 5), batchAt(t, 107, 2, 5)), 11, 12, 0)
	require.NoError(t, err)
	require.NoError(t, s.Seal(120))
	require.NoError(t, s.Close())
	return disk
}

func read(s *Segment, from int64) (offsets []int64, err error) {
	for r, err := range s.Read(context.Background(), from) {
		if err != nil {
			return offsets, err
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets, nil
}

func mustReadFile(t testing.TB, disk vfs.FS, path string) []byte {
	data, err := vfs.ReadFile(disk, path, 1<<30)
	require.NoError(t, err)
	return data
}

func TestASegmentOpensByItself(t *testing.T) {
	s, err := Open(logFile, Config{FS: sealedDisk(t), ReadOnly: true})
	require.NoError(t, err)
	require.Equal(t, Info{
		Path: logFile, Base: 100, Next: 120, Bytes: 228, Sealed: true,
		MaxTime: time.UnixMilli(107), FirstAppend: time.Unix(0, 11), LastAppend: time.Unix(0, 12),
	}, s.Info())
	for from, want := range map[int64][]int64{0: {100, 101, 107}, 101: {101, 107}, 103: {107}, 108: nil, 500: nil} {
		got, err := read(s, from)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.ErrorIs(t, s.Prepare(), record.ErrInvalid)
	require.NoError(t, s.Close())
	require.NoError(t, s.Close())
	_, err = read(s, 100)
	require.ErrorIs(t, err, record.ErrClosed)
}

func TestOpenNeedsALogFile(t *testing.T) {
	_, err := Open(logFile, Config{FS: vfs.NewMem()})
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Open(sealFile, Config{FS: sealedDisk(t)})
	require.ErrorIs(t, err, record.ErrInvalid)
}

func TestTheSideFilesFormatsDoNotChange(t *testing.T) {
	disk := sealedDisk(t)
	offsets, times := index.Offsets(nil).Append(7, 152), index.Times(nil).Append(107, 7)
	require.EqualValues(t, offsets, mustReadFile(t, disk, "/00000000000000000100.index"))
	require.EqualValues(t, times, mustReadFile(t, disk, "/00000000000000000100.timeindex"))
	want, err := binary.Append(nil, binary.BigEndian, []int64{
		100, 228, 108, 120, 0xb3bd1a45, 1, 152, 107, 107, 107, 1<<63 - 1, 11, 12,
		8, int64(index.DigestOf(offsets).Sum), 12, int64(index.DigestOf(times).Sum),
		1, 100, 102, 2, 107, 108,
	})
	require.NoError(t, err)
	require.Equal(t, sidefile.Encode("PLSL", want), mustReadFile(t, disk, sealFile))
}

func TestAppendRefusesWhatTheIndexesCannotHold(t *testing.T) {
	s, err := Open(logFile, Config{FS: sealedDisk(t)})
	require.NoError(t, err)
	defer s.Close()
	_, err = s.Append(batchAt(t, 108, 2, 5), 1, 1, 0)
	require.ErrorIs(t, err, record.ErrInvalid, "sealed")
	require.NoError(t, s.Prepare())
	for _, offset := range []int64{107, 100 + 1<<31} {
		_, err = s.Append(batchAt(t, offset, 2, 5), 1, 1, 0)
		require.ErrorIs(t, err, record.ErrInvalid)
	}
	require.True(t, s.Fits(1<<31-1, 101))
	require.False(t, s.Fits(1<<31, 101))
}

func TestBatchesLargerThanABlockAreScanned(t *testing.T) {
	disk := vfs.NewMem()
	data := slices.Concat(batchAt(t, 100, 1, 2*blockSize), batchAt(t, 101, 1, 2*blockSize), batchAt(t, 102, 1, 5))
	data[3*blockSize]++
	require.NoError(t, vfs.WriteFile(disk, logFile, data))
	s, err := Open(logFile, Config{FS: disk})
	require.NoError(t, err)
	defer s.Close()
	got, err := read(s, 100)
	require.ErrorIs(t, err, record.ErrCorrupt)
	require.Equal(t, []int64{100}, got)
	got, err = read(s, 102)
	require.NoError(t, err)
	require.Equal(t, []int64{102}, got)
}

func TestAnIndexThatRotsWhileMappedIsRebuilt(t *testing.T) {
	folder := t.TempDir()
	s, err := New(folder+logFile, Config{})
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.Prepare())
	for offset := range int64(50) {
		_, err = s.Append(batchAt(t, 100+offset, 1, 1000), 1, 1, 0)
		require.NoError(t, err)
	}
	require.NoError(t, s.Seal(150))
	indexFile := folder + "/00000000000000000100.index"
	intact := mustReadFile(t, vfs.OS(), indexFile)
	for _, rotten := range [][]byte{nil, slices.Repeat([]byte{0, 0, 0, 20}, len(intact)/4)} {
		_, err = read(s, 120)
		require.NoError(t, err)
		require.NoError(t, s.overwrite(".index", rotten))
		got, err := read(s, 120)
		require.NoError(t, err)
		require.Len(t, got, 30)
		require.Equal(t, intact, mustReadFile(t, vfs.OS(), indexFile))
	}
}

// exercise opens whatever is on a disk. Nothing may panic or hang, and offsets must rise.
func exercise(t *testing.T, disk vfs.FS, c Config) {
	c.FS = disk
	s, err := Open(logFile, c)
	if err != nil {
		require.ErrorIs(t, err, record.ErrCorrupt)
		return
	}
	defer s.Close()
	for _, from := range []int64{100, 101, 105, 107} {
		got, err := read(s, from)
		require.True(t, slices.IsSorted(got) && (len(got) == 0 || got[0] >= from), got)
		if err != nil {
			require.ErrorIs(t, err, record.ErrCorrupt)
		}
	}
	_, err = s.TimeFloor(time.UnixMilli(105))
	require.NoError(t, err)
	_, err = s.Verify(t.Context(), false)
	require.NoError(t, err)
}

func FuzzSeal(f *testing.F) {
	good := sealedDisk(f)
	body, err := sidefile.Decode(sealKind, mustReadFile(f, good, sealFile))
	require.NoError(f, err)
	f.Add(body)
	for i := 7; i < len(body); i += 8 {
		changed := slices.Clone(body)
		changed[i] += 3
		f.Add(changed)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		disk := good.Clone()
		require.NoError(t, sidefile.Write(disk, sealFile, sealKind, body))
		exercise(t, disk, Config{})
	})
}

func FuzzLogFile(f *testing.F) {
	good := sealedDisk(f)
	data := mustReadFile(f, good, logFile)
	for _, seed := range [][]byte{data, data[:100], data[30:], slices.Concat(data[:90], data)} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, data []byte, sealed bool) {
		for _, c := range []Config{{}, {Next: 120}, {Synced: &Mark{Bytes: 152, Next: 102}, Dense: true}} {
			disk := vfs.NewMem()
			if sealed {
				disk = good.Clone()
			}
			require.NoError(t, vfs.WriteFile(disk, logFile, data))
			exercise(t, disk, c)
		}
	})
}
