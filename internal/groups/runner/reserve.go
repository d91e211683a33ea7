package runner

import (
	"time"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/groups/unfinished"
)

// leastReserveStep spares the budget a call for each record.
const leastReserveStep = 128

// reserving keeps a lane's list within the disk budget. A store is never refused, so the lane gets the room before it
// looks at another record, and pauses if there is none.
type reserving struct {
	reserved     int64 // bytes
	refused      bool  // it does not ask again until reserveTimer fires
	refusals     int   // in a row
	reserveTimer *time.Timer
}

// listSize is about what the list would take on the disk if all that waits were in it, for a time or for its key.
func (l *Lane) listSize() int64 {
	looked := int(l.scan - l.head)
	queued := looked - int(l.gone) - (l.running - l.resumedRunning)
	pages := l.list.Pages() + min(queued, looked/unfinished.PageOffsets+1)
	return unfinished.DiskSize(l.runner.config.Name, pages, l.keys.total()+queued)
}

// listFits reports whether the lane may look at another record.
func (l *Lane) listFits() bool {
	config := &l.runner.config
	need := l.listSize()
	if need <= l.reserved || l.refused {
		return need <= l.reserved
	}
	if l.reserve(withSpare(need)) {
		l.refusals = 0
		return true
	}
	if l.refusals++; l.refusals == 1 && l.waiting > 0 {
		config.Logger.Warn("a partition pauses, since MaxDiskBytes has no room to list more waiting records",
			"group", config.Name, "topic", l.end.Topic, "partition", l.end.Partition)
	}
	l.refused, l.reserveTimer = true, time.AfterFunc(backoff(l.refusals), l.askAgain)
	return false
}

func withSpare(bytes int64) int64 { return bytes + max(bytes/16, leastReserveStep) }

func (l *Lane) askAgain() {
	l.runner.mu.Lock()
	defer l.runner.mu.Unlock()
	l.refused = false
	l.schedule()
	l.runner.wakeWorker()
}

// releaseSpare gives back the room of records that have finished.
func (l *Lane) releaseSpare() {
	if l.reserved == 0 {
		return
	}
	if l.closed {
		l.reserve(0)
	} else if keep := withSpare(l.listSize()); keep < l.reserved {
		l.reserve(keep)
	}
}

func (l *Lane) reserve(bytes int64) bool {
	config := &l.runner.config
	ok := config.Budget.ReserveList(budget.List{Group: config.Name, TopicID: l.end.TopicID, Partition: l.end.Partition}, bytes)
	if ok {
		l.reserved = bytes
	}
	return ok
}
