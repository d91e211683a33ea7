package leader

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/record"
)

const pollInterval = 100 * time.Millisecond

// A Poller stands in for the wake-ups that another process's writes cannot give. It runs only while somebody watches.
// The partitions of a cluster share one, and so one timer and one look at the metadata.
type Poller struct {
	// Shared is the part of Refresh that serves all trackers. If it is nil or fails, each does its whole Refresh.
	Shared func() error

	mu       sync.Mutex
	watchers map[*Tracker]int
	timer    *time.Timer
}

// SharePoller comes before any Watch. rest is what remains of Refresh after the poller's Shared.
func (t *Tracker) SharePoller(p *Poller, rest func()) { t.sharedPoller, t.restOfRefresh = p, rest }

func (t *Tracker) keepPolling(by int) {
	p := t.sharedPoller
	if p == nil {
		p = &t.ownPoller
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watchers == nil {
		p.watchers = map[*Tracker]int{}
	}
	if p.watchers[t] += by; p.watchers[t] == 0 {
		delete(p.watchers, t)
	}
	// A poll that is under way keeps its timer until it ends.
	if len(p.watchers) == 0 && p.timer != nil && p.timer.Stop() {
		p.timer = nil
	} else if len(p.watchers) > 0 && p.timer == nil {
		p.timer = time.AfterFunc(pollInterval, p.poll)
	}
}

func (p *Poller) poll() {
	p.mu.Lock()
	trackers := slices.Collect(maps.Keys(p.watchers))
	p.mu.Unlock()
	shared, closed := p.Shared != nil && p.Shared() == nil, len(trackers) > 0
	for _, t := range trackers {
		if shared {
			t.restOfRefresh()
		} else {
			t.Refresh()
		}
		t.Wake()
		_, err := t.Find()
		closed = closed && errors.Is(err, record.ErrClosed)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer = nil; len(p.watchers) > 0 && !closed {
		p.timer = time.AfterFunc(pollInterval, p.poll)
	}
}
