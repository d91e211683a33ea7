package vfs

import (
	"container/list"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/partlog/partlog/record"
)

var errReplaced = fmt.Errorf("%w: removed or replaced since it was opened", fs.ErrNotExist)

// handle is a file or mapping that is really open only some of the time.
type handle struct {
	pins   pins     // shut while it is not really open
	real   resource // fixed while pinned
	recent atomic.Bool
	dirty  atomic.Bool
	synced atomic.Bool // ever, so that what an earlier process wrote is durable too
	// A file whose owner checks it is put aside without a sync. closedDirty says that it has been, since its last sync.
	ownerChecks, closedDirty atomic.Bool
	failure                  atomic.Pointer[error] // of a sync or close that no caller saw

	owner *Limited
	pool  *pool
	file  *tracked
	mode  Mode

	// Guarded by Limited.mu.
	element *list.Element // in the pool, while really open
	mapped  int64
	busy    bool // being really opened or closed
	closed  bool
}

func (h *handle) open(path string) error {
	l := h.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.names.descend(path)
	for ; !n.settled(); n = l.names.descend(path) {
		n.prune()
		l.changed.Wait()
	}
	n.claim(1)
	defer l.unclaim(n)
	info, err := h.acquire(path)
	if err != nil {
		return err
	}
	h.file = l.track(n, info)
	h.mode = min(h.mode, ReadWrite) // opening it again must not make a new file
	h.install(info, 0)
	return nil
}

// pin keeps the handle really open until unpin.
func (h *handle) pin(op Op) error {
	if !h.pins.pin() {
		return h.reopen(op)
	}
	if !h.recent.Load() {
		h.recent.Store(true)
	}
	return nil
}

func (h *handle) unpin() {
	l := h.owner
	if last := h.pins.unpin(); last || l.waiters.Load() > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		if last {
			_ = h.release() // Close has returned already, and has no one to tell
			l.untrack(h.file)
		}
		l.changed.Broadcast()
	}
}

func (h *handle) reopen(op Op) error {
	l := h.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; ; l.changed.Wait() {
		switch n := h.file.name; {
		case h.closed:
			return pathError(op, h.file.path(), record.ErrClosed)
		case h.pins.pin():
			return nil
		case h.busy || !n.settled():
			continue
		case n == nil:
			return pathError(op, h.file.path(), errReplaced)
		default:
			n.claim(1)
			h.busy = true
			info, err := h.acquire(n.path())
			if err == nil {
				h.install(info, 1)
			}
			h.busy = false
			l.unclaim(n)
			return err
		}
	}
}

// acquire takes room in the pool and really opens the handle. It lets go of Limited.mu meanwhile.
func (h *handle) acquire(path string) (info fileInfo, err error) {
	l := h.owner
	l.mu.Unlock()
	var real resource
	l.takeDescriptor()
	if h.pool == &l.files {
		real, err = l.fs.Open(path, h.mode)
	} else {
		l.takeMapping()
		real, err = l.fs.Map(path)
		l.returnDescriptor()
	}
	if err == nil {
		if info, err = real.describe(); err == nil && h.file != nil && h.file.id != info.id {
			err = pathError(OpOpen, path, errReplaced)
		}
		if err != nil {
			_ = real.Close() // nothing was written
		}
	}
	l.mu.Lock()
	if err != nil {
		h.pool.taken--
		return info, err
	}
	h.real = real
	return info, nil
}

func (h *handle) install(info fileInfo, pins int32) {
	if l := h.owner; h.pool == &l.mappings {
		h.mapped = info.size
		h.pool.bytes += info.size
		l.trimMappings()
	}
	h.element = h.pool.clock.PushBack(h)
	h.pins.reopen(pins)
}

// release really closes a handle that is shut and idle. It lets go of Limited.mu meanwhile.
func (h *handle) release() error {
	h.unseat()
	return h.closeReal()
}

func (h *handle) unseat() {
	h.pool.clock.Remove(h.element)
	h.element, h.busy = nil, true
}

func (h *handle) closeReal() error {
	l := h.owner
	l.mu.Unlock()
	err := h.real.Close()
	l.mu.Lock()
	h.real, h.busy = nil, false
	h.pool.taken--
	h.pool.bytes -= h.mapped
	l.changed.Broadcast()
	return err
}

func (h *handle) Close() error {
	l := h.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	for h.busy {
		l.changed.Wait()
	}
	if h.closed {
		return nil
	}
	h.closed = true
	if h.element == nil {
		l.untrack(h.file)
	} else if h.pins.shut() {
		h.setFailure(h.release())
		l.untrack(h.file)
	}
	return h.failed()
}

func (h *handle) describe() (fileInfo, error) {
	if err := h.pin(OpSize); err != nil {
		return fileInfo{}, err
	}
	defer h.unpin()
	return h.real.describe()
}

func (h *handle) setFailure(err error) {
	if err != nil {
		first := err
		h.failure.CompareAndSwap(nil, &first)
	}
}

func (h *handle) failed() error {
	if err := h.failure.Load(); err != nil {
		return *err
	}
	return nil
}
