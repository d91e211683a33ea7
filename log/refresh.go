package log

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// A read-only log starts again because of a live writer only so often: at once, and then after growing pauses.
const (
	maxLooks     = 20
	eagerLooks   = 3
	longestPause = 250 * time.Millisecond
)

// Refresh makes a read-only log catch up with a live writer: its new batches,
// segments, start and epochs, and any truncation or rewrite.
func (l *Log) Refresh() error {
	if !l.readOnly {
		return l.fail(record.ErrInvalid, "only a read-only log can be refreshed")
	}
	return l.reload(false)
}

// overtaken tells damage in a view from the work of a live writer, who has replaced
// or removed its files. In that case the log has caught up, and the caller can start again.
func (l *Log) overtaken(v *view, looks int) (bool, error) {
	if !l.readOnly { // what was found may have gone with a reset, or with retention
		return l.view.Load().segments[0] != v.segments[0] && looks < maxLooks, nil
	}
	now, err := logdir.ReadState(l.fs, l.dir)
	if err != nil {
		return false, err
	}
	l.turns.take()
	seen := l.writer.state
	l.turns.pass()
	if l.view.Load() != v {
		return looks < maxLooks, nil
	}
	// A pending change goes on with no more notice, unless its writer has died.
	moving := now.Pending != logdir.Nothing || !sameFiles(seen, now.State, true)
	reopened := now.Clean != seen.Clean || now.Clean && (now.Active != seen.Active || now.Bytes != seen.Bytes)
	if !now.Found || !moving && !reopened {
		return false, nil
	}
	return looks < maxLooks, l.reload(true)
}

// reload looks at the folder until it has seen it in one piece. The state is read
// first, because the files only ever run ahead of it, and again afterwards.
func (l *Log) reload(afresh bool) error {
	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	if l.closing.Load() {
		return l.errClosed()
	}
	var open []*segment.Segment
	if v := l.view.Load(); v != nil {
		open = v.segments
	}
	before, err := logdir.ReadState(l.fs, l.dir)
	if err != nil {
		return err
	}
	var lastDamage string
	for look := 1; ; look++ {
		reuse := open
		if old := l.writer.state; afresh || old.Rewrites != before.Rewrites || old.Pending != logdir.Nothing {
			reuse = nil
		}
		found, err := l.inspect(before, reuse)
		if errors.Is(err, fs.ErrNotExist) && look < maxLooks {
			continue // a file vanished after it was listed
		}
		if err != nil {
			return err
		}
		if !found.known && len(found.names) == 0 {
			_ = closeAll(without(found.segments, open)) // a writer may have made the first since the listing
			return fmt.Errorf("%w: the folder holds no segment", fs.ErrNotExist)
		}
		after, err := logdir.ReadState(l.fs, l.dir)
		steady := err == nil && before.Found == after.Found && sameFiles(before.State, after.State, found.damage != nil)
		// A listing can miss a file that is being made, so damage counts when seen twice.
		if steady && (found.damage == nil || found.damage.Error() == lastDamage) {
			l.install(found)
			return closeAll(without(open, found.segments))
		}
		if err = errors.Join(err, closeAll(without(found.segments, open))); err != nil {
			return err
		}
		if look == maxLooks {
			return l.fail(ErrConflict, "its files keep changing")
		}
		if before = after; found.damage != nil {
			lastDamage = found.damage.Error()
		}
		if look > eagerLooks { // a cleaner with a backlog may swap segments faster than they can be opened
			time.Sleep(wake.Backoff(look-eagerLooks-1, time.Millisecond, longestPause))
			if l.closing.Load() {
				return l.errClosed()
			}
			if before, err = logdir.ReadState(l.fs, l.dir); err != nil {
				return err
			}
		}
	}
}

// sameFiles reports whether no file was taken away or replaced between two states,
// as far as it matters: segments that retention took are missed only if they were not found.
func sameFiles(a, b logdir.State, missed bool) bool {
	return a.Rewrites == b.Rewrites && a.Pending == b.Pending && (!missed || a.Start == b.Start)
}
