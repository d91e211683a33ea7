package broker

import (
	"errors"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/wake"
)

const (
	// lastMemberPause is how long a stopped replica that nothing can replace stays open, at first.
	lastMemberPause = 2 * time.Second
	// relapseWindow is for how long after one stop the next lengthens the pause.
	relapseWindow = 4 * longestRetry
)

// A reopening spaces out the opens of a replica that keeps stopping. It belongs to the folder's worker.
type reopening struct {
	stopped  *Replica
	due      time.Time
	relapses int
}

// fail makes the replica count as stopped until it is opened again, and reports whether that is news.
func (r *Replica) fail(err error) bool { return r.failure.CompareAndSwap(nil, &err) }

// stopped returns why the replica cannot be relied on to write or read, or nil.
func (r *Replica) stopped() error {
	return errors.Join(r.Log().Health().Stopped, loadError(&r.failure))
}

// closeIfStopped reports whether it has closed the replica. Only a new open recovers the log, and gets descriptors
// that work after a remount. One that the controller still relies on serves what it can until its disk works.
func (f *folder) closeIfStopped(r *Replica, state *election.Partition, awaited bool) bool {
	b, o := f.broker, &f.reopening
	if r.condition() != election.Stopped {
		return false
	}
	if o.stopped != r {
		if o.relapses++; time.Since(o.due) > relapseWindow {
			o.relapses = 0
		}
		o.stopped, o.due = r, time.Now()
	}
	if awaited {
		// After a reopen it might have to wait for the absent one, and could not even be read.
		away := slices.ContainsFunc(state.Eligible, func(id int) bool { return f.partition.folderOn(id) == nil })
		if b.DiskFailure() != nil || away && !state.Offline || f.waitsUntil(o.due.Add(wake.Backoff(o.relapses, lastMemberPause, longestRetry))) {
			return false
		}
	}
	b.set.Logger.Warn("closing a stopped replica, to open it again", "replica", r.String(), "error", r.stopped())
	f.closeReplica()
	o.stopped, o.due = nil, time.Now().Add(wake.Backoff(o.relapses, firstRetry, longestRetry))
	return true
}

// waitsUntil reports whether a time is still to come, and if so has the worker look again then.
func (f *folder) waitsUntil(due time.Time) bool {
	pause := time.Until(due)
	f.broker.mu.Lock()
	defer f.broker.mu.Unlock()
	if pause > 0 && f.broker.ctx.Err() == nil {
		f.retryAfter(pause)
	}
	return pause > 0
}

// NoteTombstonesMayGo comes before any replica drops a tombstone below offset.
func (p *Partition) NoteTombstonesMayGo(offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tombstonesGone = max(p.tombstonesGone, offset)
}

// dropIfOutdated empties a replica that may have missed a tombstone which the others have dropped since: copying the
// rest would leave it with the deleted key. That takes a folder which was away while another stood in for it. It
// reports whether the replica may follow.
func (r *Replica) dropIfOutdated(state *election.Partition) (follows bool, err error) {
	p, l := r.Partition, r.Log()
	leader := p.Replica(state.Leader)
	if t := p.Topic(); r.followed || slices.Contains(state.ISR, r.Broker.ID) || !t.Settings.Compact && !t.WasCompacted {
		return true, nil
	}
	p.mu.Lock()
	gone := p.tombstonesGone
	p.mu.Unlock()
	first, end := l.Offsets()
	if first == end || gone == 0 || leader == nil { // with no leader there is nothing to copy before the next election
		return first == end || gone == 0, nil
	}
	leaderFirst, leaderEnd := leader.Log().Offsets()
	shared := lineage.Shared(l.Epochs(), end, leader.Log().Epochs())
	if shared >= min(gone, leaderEnd) || l.Committed() > max(shared, first) { // the latter is for the follower to judge
		return true, nil
	}
	if leader.condition() == election.Damaged { // a repair may need this copy, and ends with an election
		return false, nil
	}
	r.Broker.set.Logger.Warn("rebuilding a replica that may have missed deletions", "replica", r.String())
	err = r.folder.withTimeout(func() error { return l.Reset(leaderFirst) })
	return err == nil, err
}
