package log_test

import (
	"io/fs"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/internal/ostest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// underWindows opens a log again, on a disk that refuses to change files which are in use.
func underWindows(f *fixture) *ostest.WindowsDisk {
	disk := ostest.NewWindowsDisk(f.disk)
	f.config.FS = disk
	f.reopen()
	return disk
}

// awaitRetry lets the longest pause between two tries pass.
func awaitRetry() {
	time.Sleep(2 * time.Minute)
	synctest.Wait()
}

func segmentFiles(f *fixture) []string {
	return slices.Concat(f.names(".log"), f.names("index"), f.names(".seal"), f.names(".cleaned"), f.names(".start"))
}

var changesToFiles = map[string]func(*fixture) error{
	"rewrite":  func(f *fixture) error { return f.compact(0, 9, even) },
	"delete":   func(f *fixture) error { return f.DeleteBefore(7) },
	"truncate": func(f *fixture) error { return f.Truncate(4) },
	"reset":    func(f *fixture) error { return f.Reset(3) },
}

// heldInTurn runs each change once for each file that it might touch, with that file held. Want is the log after
// the same change with nothing held.
func heldInTurn(t *testing.T, test func(f, want *fixture, change func(*fixture) error, release func())) {
	var files []string
	for _, ending := range []string{".log", ".index", ".seal"} {
		files = append(files, segmentFile(0, ending), segmentFile(3, ending), segmentFile(6, ending), segmentFile(0, ending+".cleaned"))
	}
	for name, change := range changesToFiles {
		for _, file := range files {
			t.Run(name+"/"+file[18:], func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f, want := threeSealed(t), threeSealed(t)
					want.reopen()
					require.NoError(t, change(want))
					test(f, want, change, underWindows(f).Hold(dir+"/"+file))
				})
			})
		}
	}
}

func TestAChangeToAFileInUseIsPutOff(t *testing.T) {
	heldInTurn(t, func(f, want *fixture, change func(*fixture) error, release func()) {
		before, segments := picture(f), f.Segments()
		time.Sleep(time.Hour)
		refused := change(f)
		if refused != nil {
			require.ErrorIs(f.t, refused, fs.ErrPermission)
			require.Equal(f.t, before, picture(f))
			require.Equal(f.t, segments, f.Segments(), "they are no younger")
		} else {
			require.Equal(f.t, picture(want), picture(f))
		}
		awaitRetry()
		f.healthy()

		release()
		if refused != nil {
			require.NoError(f.t, change(f))
		}
		awaitRetry()
		require.Subset(f.t, segmentFiles(want), segmentFiles(f), "nothing is left over")
		require.Empty(f.t, f.calls(awaitRetry), "nor to do")
		f.add(4)
		want.add(4)
		f.reopen()
		require.Equal(f.t, want.offsets(), f.offsets())
		f.healthy()
	})
}

func TestAppendsGoOnWhileCleanUpIsPutOff(t *testing.T) {
	heldInTurn(t, func(f, want *fixture, change func(*fixture) error, release func()) {
		if change(f) != nil || want.end() == 10 {
			f.add(4)
			offsets := f.offsets()
			f.reopen()
			f.add(1)
			require.Equal(f.t, append(offsets, 14), f.offsets())
			f.healthy()
			return
		}
		// Nothing can follow a tail that is not yet cut. The first append after the release cuts it.
		if _, err := f.tryAppend(); err != nil {
			require.ErrorIs(f.t, err, fs.ErrPermission)
			release()
			f.add(1)
		}
		f.reopen()
		first, next := want.Offsets()
		f.holds(first, next+1)
	})
}

func TestAPowerCutWhileAChangeIsPutOffLeavesTheLogAsBeforeOrAfter(t *testing.T) {
	heldInTurn(t, func(f, want *fixture, change func(*fixture) error, _ func()) {
		allowed := []string{picture(f), picture(want)}
		var crashes []*vfs.Mem
		f.disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpSync || c.Op == vfs.OpSyncDir {
				crashes = append(crashes, f.disk.Clone())
			}
			return nil
		})
		_ = change(f) // either outcome must be safe
		f.disk.Intercept(nil)
		for i, disk := range append(crashes, f.disk.Clone()) {
			disk.PowerCut("/", rand.New(rand.NewPCG(uint64(i), 0)))
			disk.Revive("/")
			after := openOn(f.t, disk, f.config)
			require.Contains(f.t, allowed, picture(after))
			after.healthy()
		}
	})
}

func TestASwapThatIsPutOffComesBeforeTheNextChange(t *testing.T) {
	for name, change := range changesToFiles {
		t.Run(name, func(t *testing.T) {
			f, want := threeSealed(t), threeSealed(t)
			release := underWindows(f).Hold(dir + "/" + segmentFile(3, ".log"))
			require.NoError(t, f.compact(0, 9, even))
			require.NoError(t, want.compact(0, 9, even))
			require.NoError(t, change(want))
			refused := change(f)
			release()
			if refused != nil {
				require.ErrorIs(t, refused, fs.ErrPermission)
				require.NoError(t, change(f))
			}
			f.reopen()
			require.Equal(t, picture(want), picture(f))
			require.Equal(t, want.names(".log"), f.names(".log"))
			f.healthy()
		})
	}
}

func TestOpenGivesUpASwapWhoseFileIsInUse(t *testing.T) {
	f := threeSealed(t)
	f.on(vfs.OpRename, ".log.cleaned", once(errDisk))
	require.ErrorIs(t, f.compact(0, 9, even), errDisk)
	f.kill()
	disk := ostest.NewWindowsDisk(f.disk)
	disk.Hold(dir + "/" + segmentFile(0, ".log"))
	f.config.FS = disk
	f.open()
	f.add(1)
	f.holds(0, 11)
	require.Empty(t, f.names(".cleaned"))
}

func TestOneFileInUseKeepsNoOtherSegment(t *testing.T) {
	f := threeSealed(t)
	underWindows(f).Hold(dir + "/" + segmentFile(0, ".log"))
	require.NoError(t, f.DeleteBefore(9))
	require.Equal(t, []string{segmentFile(0, ".log"), segmentFile(9, ".log")}, f.names(".log"))
}

func TestAnIndexThatCannotBeShortenedStopsNoRoll(t *testing.T) {
	f := newFixture(t, log.Config{SegmentBytes: 3 * batchSize})
	f.add(1)
	disk := underWindows(f)
	index := segmentFile(0, ".timeindex")
	f.put(index, append(f.file(index), make([]byte, 120)...)) // as Kafka leaves it
	disk.Hold(dir + "/" + index)
	f.add(3)
	f.reopen()
	f.holds(0, 4)
}

func TestARepairThatIsRefusedKeepsTheDamageKnown(t *testing.T) {
	f := threeSealed(t)
	f.close()
	f.flip(segmentFile(3, ".log"), 8*(batchSize+70))
	f.open()
	release := underWindows(f).Hold(dir + "/" + segmentFile(3, ".log"))
	_, err := f.Repair(t.Context())
	require.ErrorIs(t, err, fs.ErrPermission)
	f.add(1)
	release()
	lost, err := f.Repair(t.Context())
	require.NoError(t, err)
	require.Equal(t, []log.Range{{From: 4, To: 5}}, lost)
	f.healthy()
}

// Windows tries a refused call again for a while. A reader that follows the log must use that time to let go.
func TestAReaderLetsGoOfFilesThatAreBeingReplaced(t *testing.T) {
	for name, change := range changesToFiles {
		t.Run(name, func(t *testing.T) {
			f := threeSealed(t)
			disk := underWindows(f)
			reader := &fixture{t: t, config: log.Config{FS: disk, ReadOnly: true}}
			reader.open()
			defer reader.close()
			for offset := range int64(10) {
				_, err := reader.get(offset)
				require.NoError(t, err)
			}
			f.config.FS = patientDisk{disk, func() { require.NoError(t, reader.Refresh()) }}
			f.reopen()
			require.NoError(t, change(f))
			f.add(1)
			require.NoError(t, reader.Refresh())
			require.Equal(t, f.offsets(), reader.offsets())
		})
	}
}

type patientDisk struct {
	vfs.FS
	meanwhile func()
}

func (d patientDisk) twice(call func() error) error {
	if call() == nil {
		return nil
	}
	d.meanwhile()
	return call()
}

func (d patientDisk) Rename(from, to string) error {
	return d.twice(func() error { return d.FS.Rename(from, to) })
}

func (d patientDisk) Remove(path string) error {
	return d.twice(func() error { return d.FS.Remove(path) })
}

// A twin with nothing in use does each call that was not refused.
func TestRandomCallsAmongFilesInUseMatchATwin(t *testing.T) {
	for seed := range uint64(25) {
		synctest.Test(t, func(t *testing.T) {
			rnd := rand.New(rand.NewPCG(seed, 0))
			f, twin := threeSealed(t), threeSealed(t)
			disk := underWindows(f)
			var releases []func()
			releaseAll := func() {
				for _, release := range releases {
					release()
				}
			}
			for step := range 80 {
				switch n := rnd.IntN(12); {
				case n < 2:
					files := segmentFiles(f)
					releases = append(releases, disk.Hold(dir+"/"+files[rnd.IntN(len(files))]))
				case n == 2:
					releaseAll()
				case n == 3:
					time.Sleep(time.Second)
					synctest.Wait()
				case n == 4:
					f.powerCut()
					if l, err := log.Open(dir, f.config); err == nil {
						f.Log = l
					} else { // a cut that is still refused
						require.ErrorIs(t, err, fs.ErrPermission)
						releaseAll()
						f.open()
					}
				default:
					call := randomChange(rnd, twin)
					if err := call(f); err == nil {
						require.NoError(t, call(twin))
					} else {
						require.ErrorIs(t, err, fs.ErrPermission, "seed %d, step %d", seed, step)
					}
				}
				require.Equal(t, []any{twin.offsets(), twin.end()}, []any{f.offsets(), f.end()}, "seed %d, step %d", seed, step)
				f.healthy()
			}
			releaseAll()
			awaitRetry()
			require.Equal(t, twin.names(".log"), f.names(".log"), "seed %d", seed)
			require.Empty(t, f.names(".cleaned"), "seed %d", seed)
		})
	}
}

func randomChange(rnd *rand.Rand, f *fixture) func(*fixture) error {
	first, next := f.Offsets()
	offset, segments := first+rnd.Int64N(next-first+1), f.Segments()
	switch n := rnd.IntN(20); {
	case n == 0:
		return func(f *fixture) error { return f.Reset(offset) }
	case n == 1:
		return func(f *fixture) error { return f.Truncate(offset) }
	case n == 2:
		return func(f *fixture) error { return f.DeleteBefore(offset) }
	case n < 8 && len(segments) > 1:
		from := rnd.IntN(len(segments) - 1)
		to := from + 1 + rnd.IntN(len(segments)-1-from)
		return func(f *fixture) error { return f.compact(segments[from].Base, segments[to].Base, even) }
	}
	return func(f *fixture) error {
		_, err := f.tryAppend()
		return err
	}
}
