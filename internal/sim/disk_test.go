package sim

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/partlog/partlog/vfs"
)

const clusterDir = "/partlog"

var errInjected = errors.New("injected input/output error")

func brokerDir(broker int) string { return filepath.Join(clusterDir, fmt.Sprint("broker-", broker)) }

// A trap waits for some disk calls, and then lets spring fail, stall or admit each.
type trap struct {
	under       string   // a prefix of the path
	ops         []vfs.Op // nil: all
	skip, times int
	spring      func(vfs.Call) error
}

// A disk is a vfs.Mem whose calls take virtual time and fall into traps.
type disk struct {
	*vfs.Mem
	model     *model
	slowCalls float64

	mu    sync.Mutex
	dice  dice
	traps []*trap
	full  map[string]int // by folder: how many faults fill it

	trapped  int  // calls that are in a trap now
	released tick // when the last one left
}

func newDisk(m *model, d dice, slowCalls float64) *disk {
	k := &disk{Mem: vfs.NewMem(), model: m, dice: d, slowCalls: slowCalls, full: map[string]int{}}
	k.Intercept(k.intercept)
	return k
}

func (k *disk) set(t *trap) (remove func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.traps = append(k.traps, t)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.traps = slices.DeleteFunc(k.traps, func(other *trap) bool { return other == t })
	}
}

// fill leaves no room under dir until free is called.
func (k *disk) fill(dir string) (free func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.full[dir]++
	makeRoom := k.Fill(dir)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		makeRoom()
		k.full[dir]--
	}
}

func (k *disk) isFull(path string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for dir, fills := range k.full {
		if fills > 0 && within(path, dir) {
			return true
		}
	}
	return false
}

// intercept runs before each call, and tells the model which files the call harms or mends.
func (k *disk) intercept(call vfs.Call) (err error) {
	delay, sprung := k.fate(call)
	if delay > 0 {
		time.Sleep(delay)
	}
	if sprung != nil {
		err = k.hold(sprung, call)
	}
	if err != nil || call.Op == vfs.OpWrite && k.isFull(call.Path) {
		k.model.refused(call)
	}
	if err == nil {
		k.model.admitted(call)
	} else if call.Op == vfs.OpWrite { // it stores half its bytes
		k.model.harmFile(call.Path)
	}
	return err
}

func (k *disk) fate(call vfs.Call) (delay time.Duration, sprung *trap) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if call.Op == vfs.OpSync || k.dice.Float64() < k.slowCalls {
		delay = k.dice.between(10*time.Microsecond, time.Millisecond)
	}
	for _, t := range k.traps {
		if t.times == 0 || !strings.HasPrefix(filepath.Clean(call.Path), t.under) || t.ops != nil && !slices.Contains(t.ops, call.Op) {
			continue
		}
		if t.skip--; t.skip < 0 {
			t.times--
			return delay, t
		}
	}
	return delay, nil
}

func (w *world) checkLimits() {
	synctest.Wait() // so that no backup or read-only cluster opens or closes between the two counts
	if files, _ := w.disk.Handles(); w.maxOpenFiles > 0 && files > w.maxOpenFiles && w.guests.Load() == 0 {
		w.failf("%d files are open, and MaxOpenFiles is %d", files, w.maxOpenFiles)
	}
	if w.maxDiskBytes > 0 {
		if size := treeSize(w.disk.Clone(), clusterDir); size > w.maxDiskBytes {
			w.failf("the folder holds %d bytes, and MaxDiskBytes is %d", size, w.maxDiskBytes)
		}
	}
}

// treeSize needs a disk that neither changes nor fails.
func treeSize(disk *vfs.Mem, path string) int64 {
	size, _ := disk.Size(path)
	entries, _ := disk.List(path)
	for _, e := range entries {
		size += treeSize(disk, filepath.Join(path, e.Name))
	}
	return size
}
