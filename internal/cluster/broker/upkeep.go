package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/wake"
)

// upkeep says when each replica is cleaned up. A replica has a worker only while there is something to look at, and
// one at most. Whatever may make work pokes it: its alarm, its broker's timer, a commit, a sibling, new metadata.
type upkeep struct {
	commits atomic.Pointer[Commits]
	queues  atomic.Pointer[map[string][]*Topic] // by each group that they wait for

	mu      sync.Mutex // also guards each broker's agenda, and part of each replica's chores
	rested  wake.Signal
	running map[*hosted]context.CancelFunc
	parked  map[*hosted]struct{} // poked while frozen or held
	holds   int
	cleaner *hosted   // may use the one key map
	waiting []*hosted // for the key map, in order
}

// chores is a replica's part of upkeep.
type chores struct {
	alarm     atomic.Pointer[alarm] // nil once it has rung, or if no change of the log can make work
	hasPolicy atomic.Bool

	// The upkeep's lock guards these.
	dirty, working, waiting, closed bool
	orders                          []*order
	due                             time.Time // zero unless it is in the agenda,
	place                           int       // at this place

	// These belong to the worker.
	trimming, cleaning setback
	trimmedAt          time.Time
	announced          int64 // what its siblings know it to have cleaned
}

// started runs once a broker has its session, before it opens any replica.
func (b *broker) started() {
	f := b.fleet
	if err := f.Headroom.Make(b.dir); err != nil {
		f.Logger.Warn("the disk has no room for the broker's headroom file", "broker", b.id, "error", err)
	}
	if b.restarted {
		f.budget.remeasure()
	}
}

// stopping runs after a broker has halted, before its replicas close.
func (b *broker) stopping() {
	u := &b.fleet.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	b.agenda.disarm()
}

// served runs on the site's worker whenever it has looked at the replica's role and settings.
func (h *hosted) served() {
	settings := h.slot.settings()
	has := settings.Compact || expires(settings)
	if had := h.chores.hasPolicy.Swap(has); had || has {
		h.poke()
	}
}

// closing runs before a replica is closed, and waits for its worker.
func (h *hosted) closing() {
	u, c := h.upkeep(), &h.chores
	u.mu.Lock()
	defer u.mu.Unlock()
	c.closed = true
	if cancel := u.running[h]; cancel != nil {
		cancel()
	}
	for c.working {
		_ = u.rested.Wait(context.Background(), &u.mu) // only a context fails it
	}
	c.alarm.Store(nil)
	c.dismissOrders()
	delete(u.parked, h)
	h.site.broker.schedule(h, time.Time{})
	if c.waiting {
		u.waiting = slices.DeleteFunc(u.waiting, func(other *hosted) bool { return other == h })
	}
}

// holdUpkeep ends the jobs of retention and compaction, and starts none until release. A backup needs it: otherwise a
// record might go because of a newer value or commit that the backup does not have.
func (f *Fleet) holdUpkeep() (release func()) {
	u := &f.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	u.holds++
	for h, cancel := range u.running {
		cancel()
		h.chores.dirty = true
	}
	return func() {
		u.mu.Lock()
		u.holds--
		u.mu.Unlock()
		u.resume()
	}
}

// resume follows a thaw, or the end of a hold.
func (u *upkeep) resume() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for h := range u.parked {
		delete(u.parked, h)
		h.pokeLocked()
	}
}

func (h *hosted) upkeep() *upkeep { return &h.site.broker.fleet.upkeep }

func (h *hosted) poke() {
	u := h.upkeep()
	u.mu.Lock()
	defer u.mu.Unlock()
	h.pokeLocked()
}

// pokeLocked reports whether a worker will see to it.
func (h *hosted) pokeLocked() bool {
	c := &h.chores
	if c.closed || h.site.broker.ctx.Err() != nil {
		return false
	}
	if c.dirty = true; !c.working {
		c.working = true
		go h.tend()
	}
	return true
}

// tend is the replica's worker.
func (h *hosted) tend() {
	u, c, b := h.upkeep(), &h.chores, h.site.broker
	u.mu.Lock()
	defer u.mu.Unlock()
	for c.dirty && !c.closed && b.ctx.Err() == nil {
		if frozen := b.frozen.Load(); frozen || u.holds > 0 {
			if u.parked[h] = struct{}{}; frozen {
				c.dismissOrders()
			}
			break
		}
		ctx, cancel := context.WithCancel(b.ctx)
		r := round{hosted: h, orders: c.orders, hasKeyMap: u.cleaner == h}
		c.dirty, c.orders, u.running[h] = false, nil, cancel
		u.mu.Unlock()
		r.run(ctx)
		cancel()
		u.mu.Lock()
		delete(u.running, h)
		c.dirty, c.orders = c.dirty || r.repeat, append(r.orders, c.orders...)
		b.schedule(h, r.again)
		if r.hasKeyMap {
			u.passKeyMap()
		}
	}
	if u.cleaner == h {
		u.passKeyMap()
	}
	c.working = false
	u.rested.Broadcast()
}

// takeKeyMap never waits, so that the replica's retention goes on meanwhile: it is poked when its turn comes.
func (u *upkeep) takeKeyMap(h *hosted) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.cleaner == nil {
		u.cleaner = h
	} else if u.cleaner != h && !h.chores.waiting {
		h.chores.waiting, u.waiting = true, append(u.waiting, h)
	}
	return u.cleaner == h
}

func (u *upkeep) passKeyMap() {
	for u.cleaner = nil; u.cleaner == nil && len(u.waiting) > 0; {
		next := u.waiting[0]
		u.waiting[0], u.waiting, next.chores.waiting = nil, u.waiting[1:], false
		if next.pokeLocked() {
			u.cleaner = next
		}
	}
}
