package log_test

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/partlog/partlog/internal/ostest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAFolderHasOneOwner(t *testing.T) {
	root := t.TempDir()
	folder, link := filepath.Join(root, "log"), filepath.Join(root, "link")
	owner, err := log.Open(folder, log.Config{})
	require.NoError(t, err)
	if !ostest.TrySymlink(t, folder, link) {
		link = folder + "/../log"
	}
	for _, path := range []string{folder, link, folder} {
		_, err := log.Open(path, log.Config{})
		require.ErrorIs(t, err, vfs.ErrLocked)
	}
	_, err = owner.Append(t.Context(), recordAt(0))
	require.NoError(t, err)
	require.NoError(t, owner.Close())
	owner, err = log.Open(link, log.Config{})
	require.NoError(t, err)
	require.NoError(t, owner.Close())
}

func TestForeignFilesAreNeitherReadNorRemoved(t *testing.T) {
	f := threeSealed(t)
	f.close()
	foreign := []string{
		"+0000000000000000003.log", "._" + firstLog, ".DS_Store", firstLog + ".bak",
		segmentFile(0, ".snapshot"), "3.log", "99999999999999999999.log", "Thumbs.db", "lost+found", "replica.id",
	}
	for _, name := range foreign {
		if name == "lost+found" {
			require.NoError(t, f.disk.Mkdir(dir+"/"+name))
		} else {
			f.put(name, []byte("not a log"))
		}
	}
	calls := f.calls(func() {
		f.open()
		f.holds(0, 10)
		require.NoError(t, errors.Join(f.compact(0, 6, even), f.DeleteBefore(7), f.Truncate(8), f.Reset(0), f.Close()))
		require.NoError(t, log.Remove(f.disk, dir))
	})
	for _, c := range calls {
		require.NotContains(t, foreign, filepath.Base(c.Path))
	}
	require.ElementsMatch(t, foreign, f.names(""))
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	good := threeSealed(t)
	good.kill()
	for _, name := range []string{"partlog.state", "partlog.epochs", segmentFile(3, ".seal")} {
		f := &fixture{t: t, disk: good.disk.Clone()}
		data := f.file(name)
		end := 12 + binary.BigEndian.Uint32(data[8:])
		data[7]++
		binary.BigEndian.PutUint64(data[end:], xxhash.Sum64(data[:end]))
		f.put(name, data)
		calls := f.calls(func() {
			_, err := log.Open(dir, log.Config{FS: f.disk})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, name)
		})
		require.Zero(t, count(calls, "", changes...))
		f.noHandles()
	}
}

func TestABadConfigNamesItsField(t *testing.T) {
	for field, c := range map[string]log.Config{
		"SegmentBytes":  {SegmentBytes: 2 << 30},
		"Sync":          {Sync: log.SyncEvery(0)},
		"Compression":   {Compression: 9},
		"MaxBatchBytes": {MaxBatchBytes: record.MaxBatchBytes + 1},
	} {
		c.FS = vfs.NewMem()
		_, err := log.Open(dir, c)
		require.ErrorIs(t, err, record.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
}

func TestSyncPoliciesRoundTripAsText(t *testing.T) {
	for text, want := range map[string]log.SyncPolicy{
		"": {}, "always": log.SyncAlways(), "never": log.SyncNever(), "every 1.5s": log.SyncEvery(1500 * time.Millisecond),
	} {
		marshalled, err := want.MarshalText()
		require.NoError(t, err)
		require.Equal(t, text, string(marshalled))
		got := log.SyncEvery(1)
		require.NoError(t, got.UnmarshalText(marshalled))
		require.Equal(t, want, got)
	}
	for _, bad := range []string{"sometimes", "every 0s", "-1s"} {
		require.ErrorIs(t, new(log.SyncPolicy).UnmarshalText([]byte(bad)), record.ErrInvalid)
	}
}

func TestManySegmentsStayWithinTheBounds(t *testing.T) {
	disk := vfs.NewMem()
	f := &fixture{t: t, disk: disk, config: log.Config{
		FS: vfs.Limit(disk, vfs.Limits{OpenFiles: 4, Mappings: 3}), SegmentBytes: 50 * batchSize, Sync: log.SyncNever(),
	}}
	disk.Intercept(func(vfs.Call) error {
		if files, mappings := disk.Handles(); files > 4 || mappings > 3 {
			return syscall.EMFILE
		}
		return nil
	})
	f.open()
	f.add(5000)
	f.reopen()
	require.Len(t, f.Segments(), 100)
	f.holds(0, 5000)
	f.close()
	f.noHandles()
}

func TestRunningOutOfDescriptorsIsNeitherFatalNorDamage(t *testing.T) {
	good := newFixture(t, log.Config{SegmentBytes: 60 * batchSize})
	good.add(120)
	good.close()
	for n, struck := 1, true; struck; n++ {
		f, left := good.clone(func(*fixture) {}), n
		f.disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpOpen || c.Op == vfs.OpMap || c.Op == vfs.OpSyncDir {
				if left--; left == 0 {
					return syscall.EMFILE
				}
			}
			return nil
		})
		_, readErr := f.get(30)
		_, rollErr := f.tryAppend()
		if struck = left <= 0; struck {
			require.ErrorIs(t, errors.Join(readErr, rollErr), syscall.EMFILE)
			require.NotErrorIs(t, errors.Join(readErr, rollErr), record.ErrCorrupt)
		}
		f.disk.Intercept(nil)
		f.add(1)
		end := f.end()
		f.healthy()
		f.powerCut()
		f.open()
		f.holds(0, end)
	}
}

func TestCloseRacesWithEverything(t *testing.T) {
	for round := range 40 {
		policy := []log.SyncPolicy{log.SyncAlways(), log.SyncNever(), log.SyncEvery(time.Microsecond)}[round%3]
		f := newFixture(t, log.Config{SegmentBytes: 8 * batchSize, Sync: policy})
		var workers sync.WaitGroup
		repeat := func(do func() error) {
			workers.Go(func() {
				var err error
				for err == nil || errors.Is(err, log.ErrOutOfRange) || errors.Is(err, log.ErrConflict) {
					err = do()
					runtime.Gosched()
				}
				assert.ErrorIs(t, err, record.ErrClosed)
			})
		}
		for range 3 {
			repeat(func() error { _, err := f.Append(t.Context(), recordAt(0)); return err })
		}
		repeat(func() error { return f.Wait(t.Context(), f.end()) })
		repeat(func() error { first, _ := f.Offsets(); _, err := f.get(first); return err })
		repeat(func() error { _, err := f.OffsetAt(epoch0.Add(time.Hour)); return err })
		repeat(func() error { return f.DeleteBefore(max(0, f.end()-30)) })
		repeat(func() error {
			damage, err := f.Verify(t.Context())
			assert.Empty(t, damage)
			return err
		})
		repeat(func() error {
			if s := f.Segments(); len(s) > 2 {
				return f.compact(s[0].Base, s[2].Base, even)
			}
			return f.Sync()
		})
		require.NoError(t, f.Wait(t.Context(), int64(10*round)))
		for range 2 {
			workers.Go(func() { assert.NoError(t, f.Close()) })
		}
		workers.Wait()
		f.noHandles()
		f.open()
		require.False(t, f.Health().Unclean)
		f.healthy()
	}
}
