package vfs_test

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func TestFilesReadBackWhatWasWritten(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		f := open(t, d, d.at("a"), vfs.Create)
		write(t, f, 1000, "end")
		write(t, f, 510, "across")
		require.NoError(t, f.Sync())
		want := strings.Repeat("\x00", 510) + "across" + strings.Repeat("\x00", 484) + "end"
		assert.Equal(t, want, contents(t, open(t, d, d.at("a"), vfs.Create)), "Create does not truncate")

		buf := make([]byte, 10)
		n, err := f.ReadAt(buf, 1000)
		assert.Equal(t, io.EOF, err)
		assert.Equal(t, "end", string(buf[:n]))
		n, err = f.ReadAt(buf, 1<<33)
		assert.Equal(t, io.EOF, err)
		assert.Zero(t, n)
		assert.NoError(t, errOf(f.ReadAt(nil, 5000)))
	})
}

func TestTruncatedBytesNeverReturn(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		f := open(t, d, d.at("a"), vfs.Create)
		write(t, f, 0, strings.Repeat("x", 2000))
		require.NoError(t, f.Truncate(3))
		require.NoError(t, f.Truncate(700))
		require.NoError(t, f.Allocate(1500))
		require.NoError(t, f.Allocate(10))
		assert.Equal(t, "xxx"+strings.Repeat("\x00", 1497), contents(t, f))
	})
}

func TestSizesPast32Bits(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		const size = 1<<32 + 100
		f := open(t, d, d.at("a"), vfs.Create)
		write(t, f, 0, "low")
		require.NoError(t, f.Truncate(size))
		require.NoError(t, f.Allocate(size+100))
		got, err := d.Size(d.at("a"))
		require.NoError(t, err)
		assert.Equal(t, int64(size+100), got)
		buf := []byte("???")
		require.NoError(t, errOf(f.ReadAt(buf, 1<<32)))
		assert.Equal(t, []byte{0, 0, 0}, buf, "the offset did not wrap")
		assert.ErrorIs(t, errOf(vfs.ReadFile(d, d.at("a"), 1000)), record.ErrTooLarge)
	})
}

func TestMisuseIsRefusedAndChangesNothing(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("a"), "text")
		r, w := open(t, d, d.at("a"), vfs.ReadOnly), open(t, d, d.at("a"), vfs.ReadWrite)
		for i, err := range []error{
			errOf(r.WriteAt([]byte("x"), 0)), r.Truncate(0), r.Allocate(10),
			errOf(w.WriteAt([]byte("x"), -1)), errOf(w.ReadAt(make([]byte, 1), -1)), w.Truncate(-1), w.Allocate(-1),
			errOf(d.Open(d.at("a"), 9)),
		} {
			assert.ErrorIs(t, err, record.ErrInvalid, i)
			assert.ErrorContains(t, err, d.at("a"), i)
		}
		m := mapFile(t, d, d.at("a"))
		for range 2 {
			require.NoError(t, w.Close())
			require.NoError(t, m.Close())
		}
		for i, err := range []error{
			errOf(w.WriteAt([]byte("x"), 0)), errOf(w.ReadAt(make([]byte, 1), 0)), errOf(w.Size()),
			w.Truncate(0), w.Allocate(10), w.Sync(), m.View(func([]byte) {}),
		} {
			assert.ErrorIs(t, err, record.ErrClosed, i)
			assert.ErrorContains(t, err, d.at("a"), i)
		}
		assert.Equal(t, "text", contents(t, r))
	})
}

func TestMissingPathsAreNamed(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		gone, below := d.at("gone"), d.at("gone/below")
		for i, err := range []error{
			errOf(d.Open(gone, vfs.ReadOnly)), errOf(d.Open(gone, vfs.ReadWrite)), errOf(d.Open(below, vfs.Create)),
			errOf(d.Map(gone)), errOf(d.List(gone)), errOf(d.Size(gone)), errOf(d.Lock(below)),
			d.Mkdir(below), d.Rename(gone, d.at("b")), d.Remove(gone), d.SyncDir(gone),
		} {
			assert.ErrorIs(t, err, fs.ErrNotExist, i)
			assert.ErrorContains(t, err, gone, i)
		}
		assert.Empty(t, names(t, d, d.dir))
	})
}

func TestFolders(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		require.NoError(t, vfs.MkdirAll(d, d.at("b/c")))
		require.NoError(t, vfs.MkdirAll(d, d.at("b/c/")))
		put(t, d, d.at("c"), "")
		put(t, d, d.at("a"), "")
		entries, err := d.List(d.dir)
		require.NoError(t, err)
		assert.Equal(t, []vfs.Entry{{Name: "a"}, {Name: "b", Dir: true}, {Name: "c"}}, entries)

		assert.ErrorIs(t, d.Mkdir(d.at("b")), fs.ErrExist)
		assert.ErrorIs(t, d.Remove(d.at("b")), fs.ErrExist)
		assert.ErrorIs(t, d.Rename(d.at("a"), d.at("b")), fs.ErrExist)
		assert.Error(t, d.Rename(d.at("b"), d.at("b/c/d")))
		assert.Error(t, d.Rename(d.at("b"), d.at("a")))
		assert.Error(t, vfs.MkdirAll(d, d.at("a")))
		assert.Error(t, errOf(d.List(d.at("a"))))
		assert.Error(t, errOf(d.Open(d.at("b"), vfs.Create)))

		require.NoError(t, d.Remove(d.at("b/c")))
		require.NoError(t, d.Remove(d.at("b")))
		assert.Equal(t, []string{"a", "c"}, names(t, d, d.dir))
	})
}

func TestHandlesFollowRenames(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		putDurably(t, d, d.at("x/y/a"), "one")
		putDurably(t, d, d.at("x/y/b"), "replaced")
		putDurably(t, d, d.at("other"), "other")
		f, m := open(t, d, d.at("x/y/a"), vfs.ReadWrite), mapFile(t, d, d.at("x/y/a"))
		for _, move := range [][2]string{{"x/y/a", "x/y/b"}, {"x/y/b", "x/y/b"}, {"x", "z"}} {
			require.NoError(t, d.Rename(d.at(move[0]), d.at(move[1])))
			assert.Equal(t, "other", view(t, mapFile(t, d, d.at("other"))))
			assert.Equal(t, "one", contents(t, f))
			assert.Equal(t, "one", view(t, m))
		}
		write(t, f, 0, "two")
		assert.Equal(t, "two", get(t, d, d.at("z/y/b")))
		assert.Equal(t, "two", view(t, m))
		assert.Equal(t, []string{"b"}, names(t, d, d.at("z/y")))
	})
}

func TestARemovedFilesNameIsFreeWhileItIsStillOpen(t *testing.T) {
	onBareDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("a"), "old")
		reader := open(t, d, d.at("a"), vfs.ReadOnly)
		require.NoError(t, d.Remove(d.at("a")))
		assert.Empty(t, names(t, d, d.dir))
		put(t, d, d.at("a"), "n")
		assert.Equal(t, "old", contents(t, reader))
		require.NoError(t, reader.Close())
		assert.Equal(t, "n", get(t, d, d.at("a")))
	})
}

func TestEmptyFileMaps(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("a"), "")
		assert.Empty(t, view(t, mapFile(t, d, d.at("a"))))
	})
}

func TestLockHasOneOwner(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		first, err := d.Lock(d.at("lock"))
		require.NoError(t, err)
		for range 2 {
			err := errOf(d.Lock(d.at("lock")))
			assert.ErrorIs(t, err, vfs.ErrLocked)
			assert.ErrorContains(t, err, d.at("lock"))
		}
		require.NoError(t, first.Close())
		second, err := d.Lock(d.at("lock"))
		require.NoError(t, err)
		require.NoError(t, first.Close())
		assert.ErrorIs(t, errOf(d.Lock(d.at("lock"))), vfs.ErrLocked, "a second Close frees nobody else's lock")
		require.NoError(t, second.Close())
	})
}

func TestWriteFileIgnoresAStrayTemporaryFile(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("a.tmp"), "left by a crash")
		putDurably(t, d, d.at("a"), "new")
		assert.Equal(t, "new", get(t, d, d.at("a")))
		assert.Equal(t, []string{"a"}, names(t, d, d.dir))
	})
}

func TestViewOutlivesCloseAndRemoval(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		want := strings.Repeat("a", 8192)
		put(t, d, d.at("a"), want)
		put(t, d, d.at("b"), strings.Repeat("b", 8192))
		m := mapFile(t, d, d.at("a"))
		require.NoError(t, m.View(func(data []byte) {
			require.NoError(t, m.Close())
			require.NoError(t, d.Remove(d.at("a")))
			for range 8 { // one of these would take the address, were it free
				view(t, mapFile(t, d, d.at("b")))
			}
			assert.Equal(t, want, string(data))
		}))
		assert.ErrorIs(t, m.View(func([]byte) {}), record.ErrClosed)
	})
}

func TestPanicInAViewIsNotTakenForDamage(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		put(t, d, d.at("a"), "a")
		m := mapFile(t, d, d.at("a"))
		assert.Panics(t, func() { _ = m.View(func(data []byte) { _ = data[len(data)] }) })
		assert.Equal(t, "a", view(t, m))
	})
}

func TestCallsRacingWithCloseNeverReachAnotherFile(t *testing.T) {
	onAllDisks(t, func(t *testing.T, d disk) {
		var racers sync.WaitGroup
		for round := range 50 {
			path := d.at(fmt.Sprint(round))
			put(t, d, path, path)
			f, m := open(t, d, path, vfs.ReadOnly), mapFile(t, d, path)
			running := make(chan struct{}, 2)
			for _, read := range []func() (string, error){
				func() (string, error) { return readAll(f) },
				func() (text string, err error) {
					err = m.View(func(data []byte) { text = string(data) })
					return text, err
				},
			} {
				racers.Go(func() {
					running <- struct{}{}
					for range 200 {
						text, err := read()
						if err != nil {
							assert.ErrorIs(t, err, record.ErrClosed)
							return
						}
						assert.Equal(t, path, text)
					}
				})
			}
			<-running
			assert.NoError(t, f.Close())
			assert.NoError(t, m.Close())
		}
		racers.Wait()
	})
}
