package vfs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/vfs"
)

var errInjected = errors.New("injected")

func TestKillEndsHandlesAndLocksButKeepsTheCache(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/b1/a", "old")
	putDurably(t, mem, "/b10/a", "neighbour")
	f, m, neighbour := open(t, mem, "/b1/a", vfs.ReadWrite), mapFile(t, mem, "b1/a"), open(t, mem, "/b10/a", vfs.ReadOnly)
	deadLock, err := mem.Lock("/b1/lock")
	require.NoError(t, err)
	write(t, f, 0, "new")

	mem.Kill("b1")
	assert.Error(t, errOf(mem.List("/b1")))
	assert.Error(t, mem.Rename("/b10/a", "/b1/b"))
	assert.Equal(t, "neighbour", contents(t, neighbour))
	mem.Revive("/b1/")

	assert.Error(t, f.Sync())
	assert.Error(t, m.View(func([]byte) {}))
	assert.Equal(t, "new", get(t, mem, "/b1/a"))
	require.NoError(t, errOf(mem.Lock("/b1/lock")))
	require.NoError(t, deadLock.Close())
	assert.ErrorIs(t, errOf(mem.Lock("/b1/lock")), vfs.ErrLocked)

	files, mappings := mem.Handles()
	assert.Equal(t, [2]int{2, 1}, [2]int{files, mappings})
	require.NoError(t, errors.Join(f.Close(), m.Close()))
	files, mappings = mem.Handles()
	assert.Equal(t, [2]int{1, 0}, [2]int{files, mappings})
}

func TestStalledCallsDieWithTheirProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := vfs.NewMem()
		putDurably(t, mem, "/d/a", "old")
		f := open(t, mem, "/d/a", vfs.ReadWrite)
		resume, results := make(chan struct{}), make(chan error)
		mem.Intercept(func(vfs.Call) error { <-resume; return nil })
		go func() { results <- mem.Remove("/d/a") }()
		go func() { results <- errOf(f.WriteAt([]byte("new"), 0)) }()
		synctest.Wait()
		mem.Kill("/d")
		mem.Revive("/d")
		close(resume)
		assert.Error(t, <-results)
		assert.Error(t, <-results)
		assert.Equal(t, "old", get(t, mem, "/d/a"))
	})
}

// outcomes counts what look finds after many seeded power cuts.
func outcomes(mem *vfs.Mem, look func(*vfs.Mem) string) map[string]int {
	seen := map[string]int{}
	for seed := range uint64(400) {
		after := mem.Clone()
		after.PowerCut("/", rand.New(rand.NewPCG(seed, 0)))
		after.Revive("/")
		seen[look(after)]++
	}
	return seen
}

func assertOutcomes(t *testing.T, got map[string]int, want ...string) {
	t.Helper()
	var found []string
	for outcome := range got {
		found = append(found, outcome)
	}
	assert.ElementsMatch(t, want, found)
}

func TestPowerCutLosesEverythingUnsyncedBelowItsFolder(t *testing.T) {
	mem := vfs.NewMem()
	for _, path := range []string{"/d/written", "/d/removed", "/d/moved", "/d/replaced", "/d/cut", "/d/sub/inner"} {
		putDurably(t, mem, path, path)
	}
	put(t, mem, "/d/written", "other bytes, and more of them")
	require.NoError(t, open(t, mem, "/d/cut", vfs.ReadWrite).Truncate(1))
	require.NoError(t, open(t, mem, "/d/synced but unnamed", vfs.Create).Sync())
	require.NoError(t, errors.Join(mem.Remove("/d/removed"), mem.Rename("/d/moved", "/d/replaced"), mem.Rename("/d/sub", "/d/bus")))
	put(t, mem, "/outside", "kept")
	require.NoError(t, mem.Mkdir("/e"))

	mem.PowerCut("/d", nil)
	mem.PowerCut("/e", nil)
	mem.Revive("/")
	assert.Equal(t, []string{"cut", "moved", "removed", "replaced", "sub", "written"}, names(t, mem, "/d"))
	for _, path := range []string{"/d/written", "/d/removed", "/d/moved", "/d/replaced", "/d/cut", "/d/sub/inner"} {
		assert.Equal(t, path, get(t, mem, path))
	}
	assert.Equal(t, []string{"d", "outside"}, names(t, mem, "/"))
	assert.Equal(t, "kept", get(t, mem, "/outside"))
}

func TestPowerCutKeepsAnySubsetOfSectors(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", strings.Repeat("o", 3*512))
	put(t, mem, "/a", strings.Repeat("n", 3*512))
	look := func(after *vfs.Mem) string {
		return strings.NewReplacer(strings.Repeat("o", 512), "O", strings.Repeat("n", 512), "N").Replace(get(t, after, "/a"))
	}
	seen := outcomes(mem, look)
	assertOutcomes(t, seen, "OOO", "OON", "ONO", "ONN", "NOO", "NON", "NNO", "NNN")
	assert.Equal(t, seen, outcomes(mem, look), "a seed fixes the outcome")
}

func TestPowerCutTearsOrZeroesAnAppendedTail(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "o")
	write(t, open(t, mem, "/a", vfs.ReadWrite), 1, "nn")
	seen := outcomes(mem, func(after *vfs.Mem) string { return get(t, after, "/a") })
	assertOutcomes(t, seen, "o", "on", "onn", "o\x00", "o\x00\x00")
}

func TestPowerCutReordersChangesToDifferentNamesOnly(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "old")
	putDurably(t, mem, "/x", "")
	require.NoError(t, mem.Rename("/a", "/b"))
	put(t, mem, "/a", "")
	require.NoError(t, mem.Remove("/x"))
	seen := outcomes(mem, func(after *vfs.Mem) string {
		found := strings.Join(names(t, after, "/"), "")
		if !strings.Contains(found, "b") {
			assert.Equal(t, "old", get(t, after, "/a"))
		}
		return found
	})
	assertOutcomes(t, seen, "ax", "bx", "abx", "a", "b", "ab")
}

func TestPowerCutNeverTiesFoldersInACycle(t *testing.T) {
	mem := vfs.NewMem()
	require.NoError(t, vfs.MkdirAll(mem, "/a/b"))
	require.NoError(t, errors.Join(mem.Rename("/a/b", "/b"), mem.Rename("/a", "/b/a")))
	seen := outcomes(mem, func(after *vfs.Mem) string { return strings.Join(names(t, after, "/"), "") })
	assertOutcomes(t, seen, "a", "ab", "b")
}

func TestWriteFileIsAtomicAtEveryCall(t *testing.T) {
	old, fresh := strings.Repeat("o", 1500), strings.Repeat("n", 1100)
	for nth, err := 1, errInjected; err != nil; nth++ {
		mem := vfs.NewMem()
		putDurably(t, mem, "/a", old)
		calls := 0
		mem.Intercept(func(vfs.Call) error {
			if calls++; calls == nth {
				mem.Kill("/")
			}
			return nil
		})
		err = vfs.WriteFile(mem, "/a", []byte(fresh))
		for found := range outcomes(mem, func(after *vfs.Mem) string { return get(t, after, "/a") }) {
			assert.True(t, found == fresh || found == old && err != nil, "call %d", nth)
		}
	}
}

func TestMkdirAllFinishesAnInterruptedOne(t *testing.T) {
	for nth, err := 1, errInjected; err != nil; nth++ {
		mem := vfs.NewMem()
		mem.FailNth(nth, errInjected)
		err = vfs.MkdirAll(mem, "/a/b/c")
		mem.FailNth(0, nil)
		require.NoError(t, vfs.MkdirAll(mem, "/a/b/c"))
		mem.PowerCut("/", nil)
		mem.Revive("/")
		assert.Equal(t, []string{"c"}, names(t, mem, "/a/b"), "call %d", nth)
	}
}

func TestFailedWriteStoresHalf(t *testing.T) {
	for _, full := range []error{syscall.ENOSPC, syscall.EDQUOT, vfs.ErrDiskFull} {
		mem := vfs.NewMem()
		f := open(t, mem, "/a", vfs.Create)
		mem.FailNth(2, full)
		write(t, f, 0, "ok")
		n, err := f.WriteAt([]byte("1234"), 2)
		assert.Equal(t, 2, n)
		assert.ErrorIs(t, err, full)
		assert.ErrorIs(t, err, vfs.ErrDiskFull)
		assert.Equal(t, "ok12", contents(t, f))
	}
}

func TestFailedSyncIsNotMadeGoodByTheNext(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "")
	f := open(t, mem, "/a", vfs.ReadWrite)
	write(t, f, 0, "lost")
	write(t, f, 512, "again")
	mem.FailNth(1, errInjected)
	require.ErrorIs(t, f.Sync(), errInjected)
	write(t, f, 512, "again")
	require.NoError(t, f.Sync())
	assert.Equal(t, "lost", contents(t, f)[:4])
	assertOutcomes(t, outcomes(mem, func(after *vfs.Mem) string { return get(t, after, "/a") }), strings.Repeat("\x00", 512)+"again")
}

func TestInterceptorSeesWhereAFileIsNow(t *testing.T) {
	mem := vfs.NewMem()
	var seen []string
	mem.Intercept(func(c vfs.Call) error {
		seen = append(seen, strings.TrimSpace(fmt.Sprintf("%v %s %s", c.Op, filepath.ToSlash(c.Path), c.To)))
		return nil
	})
	require.NoError(t, mem.Mkdir("d"))
	f := open(t, mem, "d/a", vfs.Create)
	require.NoError(t, errors.Join(mem.Rename("d", "e"), f.Sync()))
	assert.Equal(t, []string{"mkdir d", "open d/a", "rename d e", "sync e/a"}, seen)
}

func TestFullDiskHasOnlyTheRoomThatIsFreed(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/d/spare", "12345")
	putDurably(t, mem, "/d/a", "text")
	f, spare := open(t, mem, "/d/a", vfs.ReadWrite), open(t, mem, "/d/spare", vfs.ReadOnly)
	require.NoError(t, f.Allocate(6))
	free := mem.Fill("/d")

	write(t, f, 0, "TEXT")
	put(t, mem, "/elsewhere", "fine")
	assert.ErrorIs(t, errOf(f.WriteAt([]byte("!"), 4)), vfs.ErrDiskFull, "allocated, but never written")
	assert.ErrorIs(t, mem.Mkdir("/d/sub"), vfs.ErrDiskFull)
	assert.ErrorIs(t, vfs.WriteFile(mem, "/d/b", []byte("b")), vfs.ErrDiskFull)
	assert.ErrorIs(t, errOf(mem.Size("/d/b.tmp")), fs.ErrNotExist)

	require.NoError(t, mem.Remove("/d/spare"))
	assert.ErrorIs(t, f.Allocate(7), vfs.ErrDiskFull, "the removed file is still open")
	require.NoError(t, spare.Close())
	assert.ErrorIs(t, f.Allocate(12), vfs.ErrDiskFull)
	require.NoError(t, f.Allocate(11))
	require.NoError(t, f.Truncate(4))
	n, err := f.WriteAt([]byte("0123456789"), 4)
	assert.ErrorIs(t, err, vfs.ErrDiskFull)
	assert.Equal(t, 7, n)

	free()
	write(t, f, 4, "0123456789")
}

func TestClonesShareNothingThatChanges(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "durable")
	f := open(t, mem, "/a", vfs.ReadWrite)
	write(t, f, 0, "cached!")
	clone := mem.Clone()
	write(t, f, 0, "changed")
	require.NoError(t, f.Sync())
	assert.Equal(t, "cached!", get(t, clone, "/a"))
	clone.PowerCut("/", nil)
	clone.Revive("/")
	assert.Equal(t, "durable", get(t, clone, "/a"))
	assert.Equal(t, "changed", contents(t, f))
}

func TestAllocatedZerosTakeNoMemory(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "text")
	f := open(t, mem, "/a", vfs.ReadWrite)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, errors.Join(f.Allocate(1<<33), f.Sync()))
	mem.Clone().PowerCut("/", nil)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
