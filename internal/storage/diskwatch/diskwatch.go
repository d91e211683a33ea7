// Package diskwatch tells a broker when a call to its disk fails or hangs. Every call passes through it, so no caller
// has to remember to report one.
package diskwatch

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"weak"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// A disk is hung once a call has outlasted hungTicks ticks. Counted so, a pause of the whole process is only one tick.
const (
	tick      = time.Second
	hungTicks = 10
)

// A Listener hears of one broker's disk. Its methods must not block.
type Listener interface {
	// DiskFailed comes before the caller gets err. name is the entry of the broker's folder that the call was for.
	DiskFailed(name string, err error)
	// DiskFull is DiskFailed for a call that found no room.
	DiskFull(name string)
	// DiskHung comes when a call is overdue, and with false when it has returned.
	DiskHung(hung bool)
}

// An FS is a cluster's disk.
type FS struct {
	vfs.FS
	dir string

	mu    sync.Mutex
	disks map[string]*disk // by the name of the broker's folder
}

// New watches the brokers' folders in dir.
func New(under vfs.FS, dir string) *FS {
	return &FS{FS: under, dir: filepath.Clean(dir), disks: map[string]*disk{}}
}

// Listen has l hear of a broker's folder, in place of any earlier listener.
func (w *FS) Listen(brokerDir string, l Listener) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.disks[filepath.Base(brokerDir)] = &disk{listener: l}
}

// Watch counts work on a broker's folder as one call, for the sake of those that do not pass through the FS.
func (w *FS) Watch(brokerDir string) (done func()) {
	at := w.locate(brokerDir)
	calls := at.begin()
	return func() { _ = at.end(calls, vfs.OpList, nil) }
}

// A place is an entry of a broker's folder. Its disk is nil for a path that nobody listens to.
type place struct {
	disk *disk
	name string
}

func (w *FS) locate(path string) place {
	inside, _ := filepath.Rel(w.dir, path) // "" for a path elsewhere
	broker, inside, _ := strings.Cut(inside, string(filepath.Separator))
	name, _, _ := strings.Cut(inside, string(filepath.Separator))
	w.mu.Lock()
	defer w.mu.Unlock()
	return place{w.disks[broker], name}
}

// begin counts a call as outstanding until end.
func (p place) begin() (calls *atomic.Int64) {
	d := p.disk
	if d == nil {
		return nil
	}
	calls = &d.calls[d.generation.Load()%2]
	if calls.Add(1); !d.ticking.Load() {
		d.startTicking()
	}
	return calls
}

func (p place) end(calls *atomic.Int64, op vfs.Op, err error) error {
	if calls == nil {
		return err
	}
	if calls.Add(-1) == 0 && p.disk.hung.Load() {
		p.disk.noteAnswer()
	}
	switch {
	case err == nil || op == vfs.OpAllocate: // the write that follows a reservation meets any failure that matters
	case errors.Is(err, fs.ErrPermission) && (op == vfs.OpRename || op == vfs.OpRemove || op == vfs.OpTruncate): // Windows: in use
	case errors.Is(err, vfs.ErrDiskFull):
		p.disk.listener.DiskFull(p.name)
	case Failure(err):
		p.disk.listener.DiskFailed(p.name, err)
	}
	return err
}

// blameless are the errors that a sound disk gives too.
var blameless = []error{
	io.EOF, fs.ErrNotExist, fs.ErrExist, vfs.ErrDiskFull, record.ErrClosed, record.ErrInvalid,
	syscall.EBUSY, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM,
}

// Failure reports whether an error of a disk call means that the disk, or what is mounted there, does not work.
func Failure(err error) bool {
	return err != nil && !slices.ContainsFunc(blameless, func(kind error) bool { return errors.Is(err, kind) })
}

// A disk counts one broker's outstanding calls in two generations, so that a call needs no timer or clock of its own.
// A new generation begins at each tick at which the older one has no call left.
type disk struct {
	listener      Listener
	calls         [2]atomic.Int64
	generation    atomic.Uint32
	ticking, hung atomic.Bool

	mu    sync.Mutex
	ticks int // that the older generation has outlasted
}

func (d *disk) older() *atomic.Int64 { return &d.calls[(d.generation.Load()+1)%2] }

func (d *disk) startTicking() {
	if !d.ticking.CompareAndSwap(false, true) {
		return
	}
	inUse := weak.Make(d) // the last tick comes after Close, and must not keep the whole cluster in memory until then
	time.AfterFunc(tick, func() {
		if d := inUse.Value(); d != nil {
			d.look()
		}
	})
}

func (d *disk) look() {
	d.mu.Lock()
	if d.ticks++; d.older().Load() == 0 {
		d.ticks = 0
		d.generation.Add(1)
	}
	hung := d.ticks >= hungTicks
	if hung { // the ticks rest until the answer
		d.listener.DiskHung(true)
		d.hung.Store(true)
	}
	d.mu.Unlock()
	if hung {
		d.noteAnswer() // it may have come meanwhile
	} else {
		d.tickOnIfBusy()
	}
}

func (d *disk) tickOnIfBusy() {
	if d.ticking.Store(false); d.calls[0].Load()+d.calls[1].Load() > 0 {
		d.startTicking()
	}
}

func (d *disk) noteAnswer() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.older().Load() == 0 && d.hung.Swap(false) {
		d.listener.DiskHung(false)
		d.tickOnIfBusy()
	}
}
