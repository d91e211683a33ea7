package wake

import (
	"sync"
	"time"
)

// A Timeout is a timer that a pause of the whole process does not use up. It runs in two halves, and the second begins
// only when the first has fired.
type Timeout struct {
	mu     sync.Mutex
	timer  *time.Timer
	ending bool // stopped or fired
}

// After calls f on a goroutine of its own after d, unless it is stopped.
func After(d time.Duration, f func()) *Timeout {
	t := &Timeout{}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(d/2, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.ending {
			t.timer = time.AfterFunc(d-d/2, func() {
				if t.Stop() {
					f()
				}
			})
		}
	})
	return t
}

// Stop reports whether it has kept f from being called. t may be nil.
func (t *Timeout) Stop() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
	stopped := !t.ending
	t.ending = true
	return stopped
}
