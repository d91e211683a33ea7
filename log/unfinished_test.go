package log_test

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

// changesToSeveralFiles are each made to a log of the segments 0, 3, 6 and 9.
var changesToSeveralFiles = map[string]func(*fixture) error{
	"swap":            func(f *fixture) error { return f.compact(0, 3, even) },
	"merge":           func(f *fixture) error { return f.compact(3, 9, even) },
	"truncate":        func(f *fixture) error { return f.Truncate(4) },
	"truncate active": func(f *fixture) error { return f.Truncate(10) },
	"reset":           func(f *fixture) error { return f.Reset(0) },
	"reset ahead":     func(f *fixture) error { return f.Reset(20) },
	"delete":          func(f *fixture) error { return f.DeleteBefore(7) },
	"delete all":      func(f *fixture) error { return f.DeleteBefore(11) },
	"roll":            func(f *fixture) error { return f.Roll() },
	"close":           func(f *fixture) error { return f.Close() },
	"append past two rolls": func(f *fixture) (err error) {
		for err == nil && f.end() < 16 {
			_, err = f.tryAppend()
		}
		return err
	},
}

// eachCallOf makes each change once for each of its disk calls, to a log that was opened for it. The call's fate is interrupt's.
func eachCallOf(t *testing.T, interrupt func(*fixture, vfs.Call) error, check func(*fixture, vfs.Call)) {
	for name, change := range changesToSeveralFiles {
		t.Run(name, func(t *testing.T) {
			template := newFixture(t, log.Config{SegmentBytes: 3 * batchSize})
			template.add(11)
			template.close()
			for n, reached := 0, true; reached; n++ {
				f, left := template.clone(func(*fixture) {}), n
				var hit vfs.Call
				f.disk.Intercept(func(c vfs.Call) error {
					if left--; left != -1 {
						return nil
					}
					hit = c
					return interrupt(f, c)
				})
				_ = change(f) // some failures cost it nothing
				f.disk.Intercept(nil)
				if reached = left < 0; reached {
					check(f, hit)
				}
			}
		})
	}
}

func readOnlyDamage(t *testing.T, disk *vfs.Mem) []log.Damage {
	l, err := log.Open(dir, log.Config{FS: disk, ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	damage, err := l.Verify(t.Context())
	require.NoError(t, err)
	return damage
}

func TestChangeThatACrashLeftUnfinishedIsNoDamage(t *testing.T) {
	eachCallOf(t, func(f *fixture, _ vfs.Call) error {
		f.disk.Kill("/")
		return nil
	}, func(f *fixture, at vfs.Call) {
		f.bury()
		require.Empty(f.t, readOnlyDamage(f.t, f.disk), "killed at %v %s", at.Op, at.Path)
		for seed := range uint64(8) {
			disk := f.disk.Clone()
			disk.PowerCut("/", rand.New(rand.NewPCG(seed, 0)))
			disk.Revive("/")
			require.Empty(f.t, readOnlyDamage(f.t, disk), "power cut %d at %v %s", seed, at.Op, at.Path)
		}
	})
}

func TestChangeThatAFailedCallLeftUnfinishedIsNoDamage(t *testing.T) {
	eachCallOf(t, func(*fixture, vfs.Call) error { return errDisk }, func(f *fixture, at vfs.Call) {
		damage := readOnlyDamage(f.t, f.disk)
		if own, err := f.Verify(f.t.Context()); !strings.HasSuffix(f.t.Name(), "/close") {
			require.NoError(f.t, err, "after a failed %v %s", at.Op, at.Path)
			damage = append(damage, own...)
		}
		for _, d := range damage {
			require.True(f.t, at.Op == vfs.OpWrite && d.File == at.Path && d.Offset < 0, "after a failed %v %s: %v", at.Op, at.Path, d.Err)
		}
		require.NoError(f.t, f.Health().Damage)
	})
}

func TestUnfinishedSwapHidesNoDamageElsewhere(t *testing.T) {
	f := newFixture(t, log.Config{SegmentBytes: 3 * batchSize})
	f.add(11)
	f.on(vfs.OpRename, "", once(errDisk))
	require.ErrorIs(t, f.compact(0, 3, even), errDisk)
	f.remove(segmentFile(3, ".timeindex"))
	damage := readOnlyDamage(t, f.disk)
	require.Len(t, damage, 1)
	require.Equal(t, dir+"/"+segmentFile(3, ".timeindex"), filepath.ToSlash(damage[0].File))
}

func TestVerifyLeavesNoMarkOfDamageThatWentMeanwhile(t *testing.T) {
	for name, cure := range map[string]func(*fixture) error{
		"reset":    func(f *fixture) error { return f.Reset(0) },
		"truncate": func(f *fixture) error { return f.Truncate(4) },
		"repair":   func(f *fixture) error { _, err := f.Repair(f.t.Context()); return err },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, log.Config{SegmentBytes: 3 * batchSize})
				f.add(11)
				f.flip(segmentFile(6, ".log"), 8*(batchSize-1))
				var begun atomic.Bool
				verified := make(chan []log.Damage, 1)
				f.on(vfs.OpWrite, "", func() error {
					if !begun.Swap(true) { // it reads the old segments, and then waits for the cure to end
						go func() { damage, _ := f.Verify(t.Context()); verified <- damage }()
						synctest.Wait()
					}
					return nil
				})
				require.NoError(t, cure(f))
				require.Empty(t, <-verified)
				f.healthy()
			})
		})
	}
}

func TestEmptyLogsEpochsFileIsCheckedToo(t *testing.T) {
	f := newFixture(t, log.Config{})
	f.add(2)
	require.NoError(t, f.DeleteBefore(2))
	f.flip("partlog.epochs", 8*20)
	damage, err := f.Verify(t.Context())
	require.NoError(t, err)
	require.Len(t, damage, 1)
	_, err = f.Repair(t.Context())
	require.NoError(t, err)
	f.add(1)
	f.holds(2, 3)
}

func TestReadOnlyOpenThatJustMissesANewLogLeavesNothingOpen(t *testing.T) {
	f := &fixture{t: t, disk: vfs.NewMem()}
	require.NoError(t, vfs.MkdirAll(f.disk, dir))
	f.on(vfs.OpOpen, ".seal", func() error { // it has listed the folder by now
		f.disk.Intercept(nil)
		f.put(segmentFile(0, ".log"), batchOf(t, 0, 1, 1))
		return nil
	})
	_, err := log.Open(dir, log.Config{FS: f.disk, ReadOnly: true})
	require.ErrorIs(t, err, log.ErrNotFound)
	f.noHandles()
}
