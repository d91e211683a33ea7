package cleanup

import "time"

// A span names a segment's contents. It changes with each append.
type span struct{ base, next int64 }

// boundAges is for segments that were written while the clock was ahead. Such a one is at least as old as the first look
// that found it so, and its age counts from there.
func (r *run) boundAges(now time.Time) {
	var ahead map[span]time.Time
	for i := range r.facts.Segments {
		s := &r.facts.Segments[i]
		if !s.LastAppend.After(now) {
			continue
		}
		found, ok := r.ahead[span{s.Base, s.Next}]
		if !ok || found.After(now) {
			found = now
		}
		if ahead == nil {
			ahead = map[span]time.Time{}
		}
		ahead[span{s.Base, s.Next}], s.LastAppend = found, found
		if !s.FirstAppend.After(now) {
			continue
		}
		if s.FirstAppend = found; !s.Sealed {
			r.next.atEnd = s.Next + 1 // the next write gives it a true first time, which compaction goes by
		}
	}
	r.ahead = ahead
}

// noticeSetBack wakes every task that waits for a time, if the wall clock has gone back: their times were worked out by
// the old one. The caller holds the lock.
func (s *Scheduler) noticeSetBack() {
	now := time.Now().Round(0) // without its monotonic reading
	if now.Before(s.clock) {
		for len(s.timed) > 0 {
			s.wakeFirst()
		}
	}
	s.clock = now
}
