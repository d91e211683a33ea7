package log

import (
	"cmp"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
)

// Nothing tells when another program lets go of a file, so what was put off is tried again in time.
const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = time.Minute
)

type retry struct {
	mu       sync.Mutex
	timer    *time.Timer // armed while something is put off
	refusals int         // in a row
}

func (r *retry) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}

// putOffIfInUse passes any other error on.
func (l *Log) putOffIfInUse(err error) error {
	if !logdir.InUse(err) {
		return err
	}
	l.retryLater(err)
	return nil
}

func (l *Log) retryLater(refusal error) {
	r := &l.retry
	r.mu.Lock()
	isNews := r.refusals == 0
	if r.timer == nil {
		r.timer = time.AfterFunc(wake.Backoff(r.refusals, firstRetry, longestRetry), l.finishPutOff)
		r.refusals++
	}
	r.mu.Unlock()
	if isNews {
		l.logger.Warn("a file is in use, so its removal is put off", "dir", l.dir, "cause", refusal)
	}
}

// finishPutOff does all that may have been put off. A step that is refused again asks for another try.
func (l *Log) finishPutOff() {
	l.layout.Lock()
	defer l.layout.Unlock()
	l.retry.stop()
	if l.checkWritable() != nil {
		return
	}
	err := cmp.Or(l.inTurn(l.finishPutOffCut), l.finishSwap(), l.putOffIfInUse(l.sweep()))
	if err != nil && !logdir.InUse(err) {
		l.logger.Warn("cannot remove files that were in use until the next open", "dir", l.dir, "cause", err)
	}
	l.retry.mu.Lock()
	defer l.retry.mu.Unlock()
	if l.retry.timer == nil {
		l.retry.refusals = 0
	}
}

func (l *Log) finishPutOffCut() error {
	if !l.writer.cutPutOff {
		return nil
	}
	return l.finishCut()
}

// sweep leaves a folder alone whose first segment has no file yet: with no segment it would pass for a wiped one.
func (l *Log) sweep() error {
	if l.checkWritable() != nil || !l.hasFile(l.view.Load().segments[0]) {
		return nil
	}
	names, err := logdir.List(l.fs, l.dir)
	if err != nil {
		return err
	}
	return l.removeLeftovers(names)
}

// removeLeftovers removes the segments below the start, and staged files that no rewrite or swap needs.
// It needs the layout lock.
func (l *Log) removeLeftovers(names logdir.Listing) error {
	l.turns.take()
	pending := l.writer.state.Pending
	l.turns.pass()
	if pending == logdir.Cut || pending == logdir.Reset { // those come first, and ask for another try themselves
		return nil
	}
	v, staging := l.view.Load(), l.rewrite != nil || pending == logdir.Swap
	err := names.Remove(l.fs, l.dir, func(n logdir.Name) bool {
		if n.Staged {
			return !staging
		}
		return n.Base < v.segments[0].Base()
	})
	if err != nil {
		return err
	}
	return ignoreFull(names.MarkStart(l.fs, l.dir, v.start))
}
