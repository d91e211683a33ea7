package leader

import (
	"errors"
	"slices"
	"sync"

	"github.com/partlog/partlog/log"
)

// abandoned is the batches whose callers gave up before the outcome was known, oldest first. They are looked at only
// when the counts are read or another is added, so they need no goroutine.
type abandoned struct {
	mu      sync.Mutex
	batches []abandonedBatch
}

type abandonedBatch struct {
	attempts                []attempt
	offsets, records, bytes int64
}

// CountLater follows Await. If the batch may still appear, it is counted once it is committed.
func (a *Append) CountLater() {
	if !errors.Is(a.err, log.ErrUnknownOutcome) || a.leader.Replica == nil {
		return
	}
	last := a.live
	if last.first < 0 { // another caller is writing it, at this offset or soon after
		last = attempt{a.leader.Epoch, a.leader.End}
	}
	t := a.tracker
	t.CountAbandoned()
	t.abandoned.mu.Lock()
	defer t.abandoned.mu.Unlock()
	t.abandoned.batches = append(t.abandoned.batches, abandonedBatch{
		attempts: append(slices.Clone(a.earlier), last),
		offsets:  a.batch.Next() - a.batch.Base(), records: int64(a.batch.Count()), bytes: int64(len(a.batch)),
	})
}

// Disown follows Await. It goes to the log that was written to, even if clients are kept from it now, since its epoch may
// go on. The first Guard of any later epoch waits anyway.
func (a *Append) Disown() {
	if a.leader.Replica != nil {
		a.leader.Seam().Disown()
	}
}

// CountAbandoned brings RecordsIn and BytesIn up to date. It never waits.
func (t *Tracker) CountAbandoned() {
	t.abandoned.mu.Lock()
	defer t.abandoned.mu.Unlock()
	if len(t.abandoned.batches) == 0 {
		return
	}
	l, _ := t.Current(true) // with an error there is no leader
	for l.Replica != nil && len(t.abandoned.batches) > 0 {
		b := t.abandoned.batches[0]
		live, found, _ := survivor(l, b.attempts)
		// An attempt that this leader lacks may be back with the next, until other records are committed in its place.
		open := func(a attempt) bool { return a.first >= l.HighWatermark }
		if found && l.HighWatermark < live.first+b.offsets || !found && slices.ContainsFunc(b.attempts, open) {
			return
		}
		if found {
			t.RecordsIn.Add(b.records)
			t.BytesIn.Add(b.bytes)
		}
		t.abandoned.batches = t.abandoned.batches[1:]
	}
}
