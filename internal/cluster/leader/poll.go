package leader

import (
	"errors"
	"sync"
	"time"

	"github.com/partlog/partlog/record"
)

const pollInterval = 100 * time.Millisecond

// A poller stands in for the wake-ups that another process's writes cannot give. It runs only while somebody watches.
type poller struct {
	mu       sync.Mutex
	watchers int
	timer    *time.Timer
}

func (t *Tracker) keepPolling(by int) {
	t.poller.mu.Lock()
	defer t.poller.mu.Unlock()
	t.poller.watchers += by
	if t.poller.timer != nil && (by == 0 || t.poller.watchers == 0) {
		t.poller.timer.Stop()
		t.poller.timer = nil
	}
	if t.poller.timer == nil && t.poller.watchers > 0 {
		t.poller.timer = time.AfterFunc(pollInterval, func() {
			t.Refresh()
			t.Wake()
			if _, err := t.Find(); !errors.Is(err, record.ErrClosed) {
				t.keepPolling(0)
			}
		})
	}
}
