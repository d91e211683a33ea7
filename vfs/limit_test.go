package vfs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func TestBoundsHoldUnderConcurrentUseAndRenames(t *testing.T) {
	const workers, filesEach = 6, 5
	mem := vfs.NewMem()
	l := vfs.Limit(mem, vfs.Limits{OpenFiles: 3, Mappings: workers})
	mem.Intercept(func(vfs.Call) error {
		files, mappings := mem.Handles()
		assert.LessOrEqual(t, files, 3)
		assert.LessOrEqual(t, mappings, workers)
		return nil
	})
	var files [workers * filesEach]vfs.File
	var mappings [len(files)]vfs.Mapping
	for i := range files {
		path := fmt.Sprint("/0/", i)
		putDurably(t, l, path, path)
		files[i], mappings[i] = open(t, l, path, vfs.ReadWrite), mapFile(t, l, path)
	}
	var running sync.WaitGroup
	for w := range workers {
		running.Go(func() {
			for step := range 200 {
				own, shared := w*filesEach+step%filesEach, step%len(files)
				assert.NoError(t, errOf(files[own].WriteAt([]byte("x"), int64(10+step))))
				assert.NoError(t, mappings[shared].View(func(data []byte) {
					assert.True(t, strings.HasPrefix(string(data)+"\x00", fmt.Sprint("/0/", shared, "\x00")))
				}))
			}
		})
	}
	for i := range 100 {
		require.NoError(t, l.Rename(fmt.Sprint("/", i), fmt.Sprint("/", i+1)))
	}
	running.Wait()
	for i, f := range files {
		assert.Equal(t, 200/filesEach, strings.Count(contents(t, f), "x"))
		require.NoError(t, errors.Join(f.Close(), mappings[i].Close()))
	}
	open, mapped := mem.Handles()
	assert.Zero(t, open+mapped)
}

func TestEvictionSyncsFirst(t *testing.T) {
	mem := vfs.NewMem()
	putDurably(t, mem, "/a", "old")
	l := vfs.Limit(mem, vfs.Limits{OpenFiles: 1})
	write(t, open(t, l, "/a", vfs.ReadWrite), 0, "new")
	open(t, l, "/b", vfs.Create)
	mem.PowerCut("/", nil)
	mem.Revive("/")
	assert.Equal(t, "new", get(t, mem, "/a"))
}

func TestSyncThatFailsInEvictionSticksToItsFile(t *testing.T) {
	mem := vfs.NewMem()
	l := vfs.Limit(mem, vfs.Limits{OpenFiles: 1})
	f := open(t, l, "/a", vfs.Create)
	write(t, f, 0, "text")
	mem.Intercept(failing(vfs.OpSync, "/a", errInjected))
	put(t, l, "/b", "unharmed")
	mem.Intercept(nil)
	assert.Equal(t, "text", contents(t, f))
	for i, err := range []error{f.Sync(), f.Sync(), errOf(f.WriteAt([]byte("x"), 0)), f.Truncate(0), f.Allocate(9), f.Close()} {
		assert.ErrorIs(t, err, errInjected, i)
	}
}

func TestStalledCallBlocksNoOtherFile(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpSync, vfs.OpWrite, vfs.OpOpen, vfs.OpMap, vfs.OpRename, vfs.OpRemove} {
		synctest.Test(t, func(t *testing.T) {
			mem := vfs.NewMem()
			l := vfs.Limit(mem, vfs.Limits{OpenFiles: 3, Mappings: 1})
			slow := open(t, l, "/slow", vfs.Create)
			write(t, slow, 0, "dirty, so that its eviction must sync")
			resume, stalled := make(chan struct{}), make(chan struct{}, 10)
			mem.Intercept(func(c vfs.Call) error {
				if c.Path == "/slow" && c.Op == op {
					stalled <- struct{}{}
					<-resume
				}
				return nil
			})
			go map[vfs.Op]func(){
				vfs.OpSync:   func() {},
				vfs.OpWrite:  func() { write(t, slow, 0, "x") },
				vfs.OpOpen:   func() { get(t, l, "/slow") },
				vfs.OpMap:    func() { mapFile(t, l, "/slow") },
				vfs.OpRename: func() { assert.NoError(t, l.Rename("/slow", "/moved")) },
				vfs.OpRemove: func() { assert.NoError(t, l.Remove("/slow")) },
			}[op]()
			synctest.Wait()
			for i := range 10 {
				path := fmt.Sprint("/", i)
				write(t, open(t, l, path, vfs.Create), 0, path)
				require.NoError(t, l.Rename(path, path+"r"))
				assert.Equal(t, path, view(t, mapFile(t, l, path+"r")))
			}
			<-stalled
			close(resume)
			synctest.Wait()
		})
	}
}

func TestEvictedFileNeverBecomesAnother(t *testing.T) {
	for name, replace := range map[string]func(t *testing.T, fs vfs.FS, path string){
		"replaced": func(t *testing.T, fs vfs.FS, path string) { putDurably(t, fs, path, "new") },
		"removed":  func(t *testing.T, fs vfs.FS, path string) { require.NoError(t, fs.Remove(path)) },
	} {
		t.Run(name, func(t *testing.T) {
			onBareDisks(t, func(t *testing.T, d disk) {
				l := vfs.Limit(d, vfs.Limits{OpenFiles: 1, Mappings: 1})
				put(t, l, d.at("other"), "other")
				for _, by := range []vfs.FS{l, d} {
					put(t, l, d.at("a"), "old")
					f, m := open(t, l, d.at("a"), vfs.Create), mapFile(t, l, d.at("a"))
					mapFile(t, l, d.at("other"))
					replace(t, by, d.at("a"))
					before := names(t, d, d.dir)
					assert.ErrorIs(t, errOf(f.WriteAt([]byte("x"), 0)), fs.ErrNotExist)
					assert.ErrorIs(t, m.View(func([]byte) {}), fs.ErrNotExist)
					assert.Equal(t, before, names(t, d, d.dir))
				}
			})
		})
	}
}

func TestEvictedFileDiesWithItsProcess(t *testing.T) {
	mem := vfs.NewMem()
	l := vfs.Limit(mem, vfs.Limits{OpenFiles: 1})
	f := open(t, l, "/a", vfs.Create)
	open(t, l, "/b", vfs.Create)
	mem.Kill("/")
	mem.Revive("/")
	write(t, open(t, l, "/a", vfs.ReadWrite), 0, "alive")
	assert.Error(t, errOf(f.WriteAt([]byte("ghost"), 0)))
	assert.Equal(t, "alive", get(t, l, "/a"))
}

func TestExhaustionIsNotDamageAndCanBeRetried(t *testing.T) {
	mem := vfs.NewMem()
	l := vfs.Limit(mem, vfs.Limits{OpenFiles: 1, Mappings: 1})
	put(t, l, "/a", "a")
	put(t, l, "/b", "b")
	f, m := open(t, l, "/a", vfs.ReadOnly), mapFile(t, l, "/a")
	mapFile(t, l, "/b")
	for _, use := range []func() error{
		func() error { return errOf(f.Size()) },
		func() error { return m.View(func([]byte) {}) },
		func() error { return errOf(l.Open("/b", vfs.ReadOnly)) },
		func() error { return errOf(l.Map("/b")) },
	} {
		mem.FailNth(1, syscall.EMFILE)
		err := use()
		assert.ErrorIs(t, err, syscall.EMFILE)
		assert.NotErrorIs(t, err, record.ErrCorrupt)
		assert.NoError(t, use())
	}
}

func TestMappedBytesAreCapped(t *testing.T) {
	mem := vfs.NewMem()
	l := vfs.Limit(mem, vfs.Limits{})
	require.NoError(t, open(t, l, "/a", vfs.Create).Truncate(128<<20))
	for range 500 {
		mapFile(t, l, "/a")
	}
	_, mappings := mem.Handles()
	assert.Equal(t, map[bool]int{true: 128, false: 2}[^uint(0)>>32 != 0], mappings)
}

func TestBytesCountsGrowthAndRemovedFilesUntilClosed(t *testing.T) {
	onBareDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("earlier"), "1234567")
		l := vfs.Limit(d, vfs.Limits{OpenFiles: 2})
		f, twin := open(t, l, d.at("a"), vfs.Create), open(t, l, d.at("a"), vfs.ReadWrite)
		write(t, f, 0, "12345")
		write(t, twin, 3, "456")
		assert.EqualValues(t, 6, l.Bytes())
		require.NoError(t, f.Allocate(100))
		write(t, f, 6, "inside")
		assert.EqualValues(t, 100, l.Bytes())
		require.NoError(t, twin.Truncate(40))
		if runtime.GOOS == "windows" && d.FS == vfs.OS() {
			t.Skip("Windows does not replace a file that is mapped")
		}
		m := mapFile(t, l, d.at("a"))
		putDurably(t, l, d.at("a"), "new")
		require.NoError(t, errors.Join(f.Close(), twin.Close()))
		assert.EqualValues(t, 43, l.Bytes())
		require.NoError(t, m.Close())
		assert.EqualValues(t, 3, l.Bytes())
		require.NoError(t, l.Remove(d.at("earlier")))
		assert.EqualValues(t, -4, l.Bytes())
	})
}

func TestHotCallsDoNotAllocate(t *testing.T) {
	l := vfs.Limit(vfs.OS(), vfs.Limits{})
	path := disk{dir: t.TempDir()}.at("a")
	put(t, l, path, "text")
	f, m, buf := open(t, l, path, vfs.ReadWrite), mapFile(t, l, path), make([]byte, 4)
	var failure error
	assert.Zero(t, testing.AllocsPerRun(5, func() {
		failure = errors.Join(failure, errOf(f.WriteAt(buf, 0)), errOf(f.ReadAt(buf, 0)), f.Sync(), m.View(func([]byte) {}))
	}))
	assert.NoError(t, failure)
}
