package broker

import (
	"math"
	"slices"
)

// remember makes h its broker's replica of the partition. It stays so after it closes, since its log still says what
// its folder holds. The caller holds the fleet's lock.
func (s *Slot) remember(h *hosted) {
	others := slices.DeleteFunc(s.replicas(), func(other *hosted) bool { return other.site.broker.id == h.site.broker.id })
	s.opened.Store(new(append(others, h)))
}

// replicas returns the assigned replicas that are open, or have been.
func (s *Slot) replicas() (assigned []*hosted) {
	if opened, p := s.opened.Load(), s.state.Load(); opened != nil {
		for _, h := range *opened {
			if id := h.site.broker.id; slices.Contains(p.Replicas, id) && p.Since[id] == h.since {
				assigned = append(assigned, h)
			}
		}
	}
	return assigned
}

// cleanedTo is the offset below which the replica holds no value that has been replaced or deleted.
func (h *hosted) cleanedTo() int64 {
	first, _ := h.Log().Offsets()
	return max(first, h.Log().Cleaned())
}

// leastCleaned is the limit for dropping tombstones: above it, some replica could bring a deleted key back.
func (s *Slot) leastCleaned() int64 {
	replicas := s.replicas()
	if len(replicas) == 0 || len(replicas) < len(s.state.Load().Replicas) {
		return 0
	}
	least := int64(math.MaxInt64)
	for _, h := range replicas {
		if h.Log().Health().Damage != nil {
			return 0
		}
		least = min(least, h.cleanedTo())
	}
	return least
}

// announceCleaned wakes the siblings whose tombstones may have waited for this replica.
func (h *hosted) announceCleaned() {
	cleaned := h.cleanedTo()
	if h.Log().Health().Damage != nil {
		cleaned = 0
	}
	if cleaned == h.chores.announced {
		return
	}
	h.chores.announced = cleaned
	for _, sibling := range h.slot.replicas() {
		if sibling != h {
			sibling.poke()
		}
	}
}
