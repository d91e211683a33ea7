package vfs

import "container/list"

// maxFlushes bounds the goroutines, and so the threads, that sync files for eviction.
const maxFlushes = 256

// pool is the handles of one kind that are really open. Limited.mu guards it.
type pool struct {
	limit int
	taken int       // also by calls that are opening or closing one
	bytes int64     // mapped
	clock list.List // of *handle; the hand is at the front
}

func (l *Limited) takeDescriptor() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.files.taken >= l.files.limit {
		// Announced before looking, so that a call that ends unseen wakes us.
		l.waiters.Add(1)
		for l.files.taken >= l.files.limit {
			if !l.evict(&l.files) {
				l.changed.Wait()
			}
		}
		l.waiters.Add(-1)
	}
	l.files.taken++
}

func (l *Limited) returnDescriptor() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.files.taken--
	l.changed.Broadcast()
}

// takeMapping never waits for a view to end, since the caller may be inside one.
func (l *Limited) takeMapping() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mappings.taken++
	l.trimMappings()
}

func (l *Limited) trimMappings() {
	for p := &l.mappings; p.taken > p.limit || p.bytes > maxMappedBytes; {
		if !l.evict(p) {
			return
		}
	}
}

// evict closes one idle, clean handle that has not been used lately, if there
// is one. Dirty ones that it passes are synced and closed in the background, so
// that the caller never waits for one particular disk, which may have stalled.
// It lets go of Limited.mu for a while if, and only if, it succeeds.
func (l *Limited) evict(p *pool) bool {
	for lap := range 2 {
		for range p.clock.Len() {
			h := p.clock.Front().Value.(*handle)
			p.clock.MoveToBack(h.element)
			if h.recent.Swap(false) && lap == 0 || !h.pins.shutIdle() {
				continue
			}
			if h.ownerChecks.Load() && h.dirty.Swap(false) {
				h.closedDirty.Store(true)
			}
			switch {
			case !h.dirty.Load():
				h.setFailure(h.release())
				return true
			case l.flushes < maxFlushes:
				l.flushes++
				h.unseat()
				go h.flush()
			default:
				h.pins.reopen(0)
			}
		}
	}
	return false
}

// flush has the file to itself, because the system reports a lost write to one
// sync only, and forgets it altogether once the file is closed.
func (h *handle) flush() {
	h.setFailure(h.real.(File).Sync())
	h.dirty.Store(false)
	h.synced.Store(true)
	l := h.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	h.setFailure(h.closeReal())
	l.flushes--
}
