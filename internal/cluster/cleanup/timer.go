package cleanup

import (
	"container/heap"
	"time"
)

// longestSleep bounds how late clean-up is after the machine was suspended, which stops timers.
const longestSleep = time.Hour

// A taskHeap holds the tasks that time alone will give work, so that one timer serves them all.
type taskHeap []*task

func (h taskHeap) Len() int           { return len(h) }
func (h taskHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h taskHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *taskHeap) Push(item any) {
	t := item.(*task)
	t.index, *h = len(*h), append(*h, t)
}

func (h *taskHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	t.due, (*h)[last], *h = time.Time{}, nil, (*h)[:last]
	return t
}

// wakeAt has a task woken at a time, or with zero never. The caller holds the lock.
func (s *Scheduler) wakeAt(t *task, due time.Time) {
	if due.Equal(t.due) {
		return
	}
	if !t.due.IsZero() {
		heap.Remove(&s.timed, t.index)
	}
	if t.due = due; !due.IsZero() {
		heap.Push(&s.timed, t)
	}
	s.rearm()
}

func (s *Scheduler) rearm() {
	s.noticeSetBack()
	if s.timer != nil {
		s.timer.Stop()
	}
	if len(s.timed) > 0 {
		s.timer = time.AfterFunc(min(time.Until(s.timed[0].due), longestSleep), s.wakeDue)
	}
}

func (s *Scheduler) wakeDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for now := time.Now(); len(s.timed) > 0 && !now.Before(s.timed[0].due); {
		s.wakeFirst()
	}
	s.rearm()
}

func (s *Scheduler) wakeFirst() { heap.Pop(&s.timed).(*task).wakeLocked() }
