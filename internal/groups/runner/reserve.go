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

// listSize is about what the list would take on the disk with every unfinished record that has been looked at, and the
// next. Running records alone count for nothing, so that a full budget idles no worker: they are few, and do not add up.
func (l *Lane) listSize() int64 {
	looked := int(l.scan - l.head)
	inWindow := looked - int(l.gone)
	records := l.keys.total() + inWindow
	if records == l.running-l.resumedRunning {
		return 0
	}
	pages := l.list.Pages() + min(inWindow, looked/unfinished.PageOffsets+1)
	return unfinished.DiskSize(l.runner.config.Name, pages+1, records+1)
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

// adoptRoom is for a list that has been restored. The budget counts that already, so the lane goes on even if it is full.
func (l *Lane) adoptRoom() {
	if l.runner.config.Budget != nil {
		l.reserved = l.listSize() + leastReserveStep
	}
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
		l.reserved = keep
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
