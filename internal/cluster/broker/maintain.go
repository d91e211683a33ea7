package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/registry"
)

// upkeepPatience is how long a write waits for clean-up to make room, and an order for a follower to hear of a commit.
const upkeepPatience = time.Second

// An order asks a replica for a round now.
type order struct {
	through int64     // compact up to here, whether that is due or not
	by      time.Time // or then as far as it is committed
	insist  bool      // even if the last try failed

	done chan struct{}
	err  error
}

// dismissOrders is for a replica that will do nothing for now.
func (c *chores) dismissOrders() {
	for _, o := range c.orders {
		close(o.done)
	}
	c.orders = nil
}

func (r *round) finishOrders(err error) {
	for _, o := range r.orders {
		if err != nil {
			o.err = fmt.Errorf("clean up %s: %w", r.hosted, err)
		}
		close(o.done)
	}
	r.orders = nil
}

// awaitsCommit is for a follower, which hears of a commit only after the producer does.
func (r *round) awaitsCommit() bool {
	if len(r.orders) == 0 {
		return false
	}
	oldest := r.orders[0]
	if oldest.through <= r.facts.Committed || !time.Now().Before(oldest.by) {
		return false
	}
	r.alarm.onCommit(oldest.through)
	r.wakeAt(oldest.by)
	return true
}

// Maintain runs retention and compaction on every replica whose broker runs.
func (f *Fleet) Maintain(ctx context.Context) error {
	if err := errors.Join(f.Err(), ctx.Err()); err != nil {
		return err
	}
	if f.Registry.ReadOnly() {
		return errReadOnly
	}
	slots := f.sortedSlots()
	err := f.demand(ctx, slots, true, true)
	if ctx.Err() == nil { // tombstones that waited for a sibling's pass can go now
		_ = f.demand(ctx, slots, false, false) // any failure is one of the first round's again
	}
	return errors.Join(err, f.awaitStarts(ctx, slots), f.Err())
}

// makeRoom is Maintain for a write that does not fit. What takes longer than the write's patience goes on without it.
func (f *Fleet) makeRoom(ctx context.Context, slots []*Slot) {
	f.upkeep.mu.Lock()
	held := f.upkeep.holds > 0
	f.upkeep.mu.Unlock()
	if held {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, upkeepPatience)
	defer cancel()
	_ = f.demand(ctx, slots, true, false) // failures are logged, and the write finds out by itself
	_ = f.awaitStarts(ctx, slots)
}

// demand orders a round of each replica that has a policy, and waits for them.
func (f *Fleet) demand(ctx context.Context, slots []*Slot, everything, insist bool) error {
	var orders []*order
	for _, s := range slots {
		if settings := s.settings(); settings.Compact || expires(settings) {
			orders = append(orders, s.order(everything, insist)...)
		}
	}
	var err error
	for _, o := range orders {
		select {
		case <-o.done:
			err = errors.Join(err, o.err)
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		}
	}
	return err
}

func (s *Slot) order(everything, insist bool) (orders []*order) {
	u, leader, isr := &s.topic.fleet.upkeep, s.serving.Load(), s.state.Load().ISR
	for _, h := range s.replicas() {
		o := &order{by: time.Now().Add(upkeepPatience), insist: insist, done: make(chan struct{})}
		if everything && leader != nil && slices.Contains(isr, h.site.broker.id) {
			o.through = leader.Log().Committed()
		} else if everything {
			o.through = h.Log().Committed()
		}
		u.mu.Lock()
		if h.pokeLocked() {
			h.chores.orders, orders = append(h.chores.orders, o), append(orders, o)
		}
		u.mu.Unlock()
	}
	return orders
}

// awaitStarts waits until the in-sync followers have deleted what their leaders have.
func (f *Fleet) awaitStarts(ctx context.Context, slots []*Slot) error {
	frozen := func(h *hosted) bool { return h.site.broker.frozen.Load() }
	for _, s := range slots {
		if h := s.serving.Load(); h != nil && expires(s.settings()) && !slices.ContainsFunc(s.replicas(), frozen) {
			status := h.Status()
			_ = h.DeleteBefore(ctx, status.Epoch, status.First) // the next leader decides afresh
		}
	}
	return ctx.Err()
}

// MakeRoomToCommit comes before a write of the groups' commits, which is never refused. While room is short, it keeps
// them from outrunning their cleaner.
func (f *Fleet) MakeRoomToCommit(ctx context.Context) {
	t := f.AnyTopic(registry.OffsetsTopic)
	if t == nil || f.budget == nil && !f.Headroom.Spent() {
		return
	}
	allowed := f.budget.commitBytes()
	if f.Headroom.Spent() {
		allowed = min(allowed, f.Headroom.Bytes()/4)
	}
	slots := t.State().Slots
	for _, h := range slots[0].replicas() {
		if b := h.site.broker; b.ctx.Err() == nil && !b.frozen.Load() && h.Log().Bytes()-h.cleanBytes() > allowed {
			f.makeRoom(ctx, slots)
			return
		}
	}
}

// cleanBytes is the size of the part of the log that has been compacted.
func (h *hosted) cleanBytes() (bytes int64) {
	cleaned := h.cleanedTo()
	for _, s := range h.Log().Segments() {
		if s.Next <= cleaned {
			bytes += s.Bytes
		}
	}
	return bytes
}
