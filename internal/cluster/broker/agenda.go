package broker

import (
	"container/heap"
	"time"
)

// longestSleep bounds how late clean-up is after the machine was suspended, which stops timers.
const longestSleep = time.Hour

// An agenda is a broker's replicas that time alone will give work, as a heap, and its one timer.
type agenda struct {
	replicas []*hosted
	timer    *time.Timer
}

func (a *agenda) Len() int { return len(a.replicas) }
func (a *agenda) Less(i, j int) bool {
	return a.replicas[i].chores.due.Before(a.replicas[j].chores.due)
}

func (a *agenda) Swap(i, j int) {
	a.replicas[i], a.replicas[j] = a.replicas[j], a.replicas[i]
	a.replicas[i].chores.place, a.replicas[j].chores.place = i, j
}

func (a *agenda) Push(replica any) {
	h := replica.(*hosted)
	h.chores.place, a.replicas = len(a.replicas), append(a.replicas, h)
}

func (a *agenda) Pop() any {
	last := len(a.replicas) - 1
	h := a.replicas[last]
	h.chores.due, a.replicas[last], a.replicas = time.Time{}, nil, a.replicas[:last]
	return h
}

func (a *agenda) disarm() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

// schedule has a replica poked at a time, or with zero never. The caller holds the upkeep's lock.
func (b *broker) schedule(h *hosted, due time.Time) {
	c := &h.chores
	if due.Equal(c.due) {
		return
	}
	if !c.due.IsZero() {
		heap.Remove(&b.agenda, c.place)
	}
	if c.due = due; !due.IsZero() {
		heap.Push(&b.agenda, h)
	}
	b.rearm()
}

func (b *broker) rearm() {
	a := &b.agenda
	if len(a.replicas) == 0 || b.ctx.Err() != nil {
		a.disarm()
		return
	}
	sleep := min(time.Until(a.replicas[0].chores.due), longestSleep)
	if a.timer == nil {
		a.timer = time.AfterFunc(sleep, b.pokeDue)
	} else {
		a.timer.Reset(sleep)
	}
}

func (b *broker) pokeDue() {
	u, a := &b.fleet.upkeep, &b.agenda
	u.mu.Lock()
	defer u.mu.Unlock()
	for now := time.Now(); len(a.replicas) > 0 && !now.Before(a.replicas[0].chores.due); {
		heap.Pop(a).(*hosted).pokeLocked()
	}
	b.rearm()
}
