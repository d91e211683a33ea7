package runner

import (
	"context"
	"slices"

	"github.com/partlog/partlog/internal/wake"
)

// shutdownCommits is how often a failing commit is tried once the runner is stopping.
const shutdownCommits = 3

// commitLoop keeps one commit in flight. What finishes meanwhile shares the next.
func (r *Runner) commitLoop(ctx context.Context) {
	var lanes []*Lane
	var progress []Progress
	failures, triesLeft := 0, shutdownCommits
	for {
		select {
		case <-r.progress:
		case <-ctx.Done():
			return
		}
		lanes, progress = r.beginCommit(lanes[:0], progress[:0])
		if len(lanes) == 0 {
			continue
		}
		err := r.source.Commit(ctx, progress)
		clear(progress)
		if err == nil {
			failures = 0
			r.endCommit(lanes, true)
			continue
		}

		failures++
		pause, delay := r.fetching, backoff(failures)
		if r.fetching.Err() != nil {
			triesLeft--
			pause, delay = ctx, backoff(1)
		}
		if isPermanent(err) || triesLeft <= 0 {
			r.fail(err)
			r.eachLane((*Lane).abandon)
			continue
		}
		r.config.Logger.Warn("commit failed, and will be retried", "group", r.config.Name, "error", err)
		r.endCommit(lanes, false)
		_ = wake.Sleep(pause, delay)
	}
}

// beginCommit takes the lanes' progress. Lanes that would make it too large are left for the next commit.
func (r *Runner) beginCommit(lanes []*Lane, progress []Progress) ([]*Lane, []Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := 0
	for pages := 0; taken < len(r.dirty) && pages < maxBacklog; taken++ {
		if l := r.dirty[taken]; l.dirty {
			l.dirty, l.committing = false, true
			p := Progress{Lane: l, Lease: l.lease, Next: l.finished, Past: l.beginSave()}
			if p.Past != nil {
				pages += len(p.Past.Pages)
				p.Outputs = l.sendOutputs()
			}
			lanes, progress = append(lanes, l), append(progress, p)
		}
	}
	if r.dirty = slices.Delete(r.dirty, 0, taken); len(r.dirty) > 0 {
		wake.Offer(r.progress)
	}
	r.wakeWorker()
	return lanes, progress
}

func (r *Runner) endCommit(lanes []*Lane, stored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range lanes {
		l.committing = false
		l.endSave(stored)
		l.releaseSpare()
		// A failed commit is tried again, unless its lane was revoked and has used up Drain.
		if !stored && !l.closed && (!l.expired || r.stopping) {
			l.markDirty()
		}
		l.closeIfDone()
	}
}
