// Package headroom lets a full disk still open, commit and delete.
//
// Each broker's folder holds a file of zeros. A vital write that finds the disk full removes one and is tried again.
// From then on that broker's other writes are refused, until the file can be made again. Vital are the cluster's
// metadata, the internal topics, each log's state file, and the recovery and compaction of a replica.
package headroom

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

const fileName = "headroom"

// An FS is a cluster's disk. It goes under the bounds on descriptors and bytes, which do not see its own files.
type FS struct {
	vfs.FS
	dir      string
	logger   *slog.Logger
	bytes    int64
	internal func(topic string) bool
	room     wake.Lock    // held to make or remove a file, and use the room before another takes it
	spent    atomic.Int32 // how many reserves are

	mu                   sync.Mutex
	reserves             map[string]*reserve // by the name of the broker's folder
	recovering, cleaning map[string]bool     // replicas' folders
}

// A reserve is one broker's file.
type reserve struct {
	path  string
	spent atomic.Bool
}

// New guards the cluster in dir. internal tells the internal topics by their names.
func New(disk vfs.FS, dir string, internal func(topic string) bool, logger *slog.Logger) *FS {
	return &FS{
		FS: disk, dir: filepath.Clean(dir), logger: logger, internal: internal, room: wake.NewLock(),
		reserves: map[string]*reserve{}, recovering: map[string]bool{}, cleaning: map[string]bool{},
	}
}

// SetBytes sets the size of each file. It comes before the first Make.
func (h *FS) SetBytes(bytes int64) { h.bytes = bytes }

// Bytes returns the size of each file.
func (h *FS) Bytes() int64 { return h.bytes }

// Spent reports whether some broker is without its file.
func (h *FS) Spent() bool { return h.spent.Load() > 0 }

// Make gives a broker's folder its file, unless it has it.
func (h *FS) Make(brokerDir string) error {
	h.room.Lock()
	defer h.room.Unlock()
	return h.make(h.reserve(filepath.Base(brokerDir)))
}

// Recovering makes the writes in a replica's folder vital until done.
func (h *FS) Recovering(dir string) (done func()) { return h.note(h.recovering, dir) }

// Cleaning is Recovering for all but the appends to a replica's segments.
func (h *FS) Cleaning(dir string) (done func()) { return h.note(h.cleaning, dir) }

func (h *FS) note(folders map[string]bool, dir string) (done func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	folders[dir] = true
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(folders, dir)
	}
}

func (h *FS) reserve(broker string) *reserve {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reserves[broker] == nil {
		h.reserves[broker] = &reserve{path: filepath.Join(h.dir, broker, fileName)}
	}
	return h.reserves[broker]
}

// mark reports whether that is news.
func (h *FS) mark(r *reserve, spent bool) bool {
	if r.spent.Swap(spent) == spent {
		return false
	}
	if spent {
		h.spent.Add(1)
	} else {
		h.spent.Add(-1)
	}
	return true
}

// make needs no sync: a power cut that loses the file frees its room too.
func (h *FS) make(r *reserve) error {
	size, err := h.Size(r.path)
	if err != nil || size != h.bytes {
		if err = h.allocate(r.path, size > h.bytes); err != nil {
			_ = h.Remove(r.path) // it may have got part of the way; err is the cause
		}
	}
	// Any other failure is no reason to refuse writes.
	if h.mark(r, full(err)) && err == nil {
		h.logger.Info("the disk has room again", "file", r.path)
	}
	return err
}

func (h *FS) allocate(path string, shrink bool) error {
	f, err := h.FS.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if shrink {
		return errors.Join(f.Truncate(h.bytes), f.Close())
	}
	return errors.Join(f.Allocate(h.bytes), f.Close())
}

// admit refuses a write that is not vital, unless the broker's file can be made again.
func (h *FS) admit(r *reserve, path string) error {
	if h.vital(path) {
		return nil
	}
	return h.restore(r, path)
}

func (h *FS) restore(r *reserve, path string) error {
	h.room.Lock()
	defer h.room.Unlock()
	if r.spent.Load() && full(h.make(r)) {
		return fmt.Errorf("%s: %w: the room that is left is kept for commits and recovery", path, vfs.ErrDiskFull)
	}
	return nil
}

// retry follows a call that found the disk full. If the call is vital, it gives up files until it works: its own
// broker's first, and then the others', which are likely on the same disk.
func (h *FS) retry(path string, err error, call func() error) error {
	if !full(err) || !h.vital(path) {
		return err
	}
	h.room.Lock()
	defer h.room.Unlock()
	err = call() // another may have made room, or held it for a moment
	if broker, _ := h.locate(path); broker != "" && full(err) && h.spend(h.reserve(broker)) {
		err = call()
	}
	if !full(err) {
		return err
	}
	entries, _ := h.List(h.dir) // without them, err stands
	for _, e := range entries {
		if full(err) && e.Dir && strings.HasPrefix(e.Name, "broker-") && h.spend(h.reserve(e.Name)) {
			err = call()
		}
	}
	return err
}

// spend reports whether it has made room.
func (h *FS) spend(r *reserve) bool {
	err := h.Remove(r.path)
	if (err == nil || errors.Is(err, fs.ErrNotExist)) && h.mark(r, true) {
		h.logger.Warn("the disk is full: writes are refused until there is room for this file again", "file", r.path)
	}
	if err == nil {
		_ = h.SyncDir(filepath.Dir(r.path)) // a journal may hold the blocks until then; the retry tells
	}
	return err == nil
}

// locate returns the names of the folders that a path is in, or is.
func (h *FS) locate(path string) (broker, replica string) {
	inside, err := filepath.Rel(h.dir, path)
	if err != nil || !strings.HasPrefix(inside, "broker-") {
		return "", ""
	}
	broker, inside, _ = strings.Cut(inside, string(filepath.Separator))
	replica, _, _ = strings.Cut(inside, string(filepath.Separator))
	return broker, replica
}

func (h *FS) vital(path string) bool {
	_, replica := h.locate(path)
	name := filepath.Base(path)
	if replica == "" || h.internal(strings.TrimSuffix(replica, "-0")) || name == logdir.StateName {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.recovering[filepath.Dir(path)] && name != logdir.TornName ||
		h.cleaning[filepath.Dir(path)] && !strings.HasSuffix(name, logdir.Log)
}

func full(err error) bool { return err != nil && errors.Is(err, vfs.ErrDiskFull) }
