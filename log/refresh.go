package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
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
	if l.options.Empty || l.followActive() {
		return nil
	}
	return l.reload(false)
}

// followActive is Refresh for a writer that has at most appended to the active segment. It takes a few disk calls,
// however many segments there are. It reports false if more may have happened, or on an error, which reload then meets.
func (l *Log) followActive() bool {
	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	w := &l.writer
	onlyAppends := func() (logdir.State, bool) {
		now, err := logdir.ReadState(l.fs, l.dir)
		return now.State, err == nil && now.Found && now.Pending == logdir.Nothing && sameFiles(w.state, now.State, true) &&
			now.Active == w.state.Active && now.Epochs <= w.state.Epochs && now.Clean == w.state.Clean && now.Gaps == w.state.Gaps &&
			now.Cleaned == w.state.Cleaned && now.Producers == w.state.Producers
	}
	state, ok := onlyAppends()
	if !ok || !l.scanActive() {
		return false
	}
	tail := w.active.Mark()
	if tail.Bytes < state.Bytes {
		return false
	}
	defer l.Commit(state.Committed)
	if tail.Bytes == w.tail.Bytes {
		return true
	}
	if _, ok := onlyAppends(); !ok || !l.knowsEpochsOf(w.active) || !l.deriveAppended() {
		return false
	}
	l.bytes.Add(tail.Bytes - w.tail.Bytes)
	w.tail = tail
	setRecoveryPoint(&w.state, w.active.Base(), tail)
	l.end.Store(l.tailOffset())
	l.synced.Store(l.tailOffset())
	l.notify()
	return true
}

// scanActive has the active segment take in its new batches, and reports whether it is still the last. It needs the turn.
func (l *Log) scanActive() bool {
	w := &l.writer
	if l.closing.Load() || l.unsteady.Load() || l.Health().Damage != nil || w.active.Info().Sealed ||
		w.active.Refresh(segment.Config{Dense: !w.state.Gaps}) != nil {
		return false
	}
	tail := w.active.Mark()
	if tail.Bytes == 0 {
		return true
	}
	_, err := l.fs.Size(l.segmentPath(tail.Next))
	return errors.Is(err, fs.ErrNotExist)
}

func (l *Log) knowsEpochsOf(s *segment.Segment) bool {
	history := l.epochs.Load().history
	return slices.Equal(history, cover(history, []*segment.Segment{s}))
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
	if err = l.reload(true); !errors.Is(err, ErrConflict) { // that one shows as unsteady, until the caller's next look
		l.reloads.Add(1)
	}
	return looks < maxLooks, err
}

// reload looks at the folder until it has seen it in one piece. It holds no lock while it pauses.
func (l *Log) reload(afresh bool) error {
	var lastDamage string
	for look := 1; ; look++ {
		steady, err := l.look(afresh, &lastDamage)
		switch {
		case errors.Is(err, errVanished) && look < maxLooks:
		case err != nil || steady:
			l.unsteady.Store(false)
			return err
		case look >= maxLooks || look > eagerLooks && l.options.NoPauses:
			l.unsteady.Store(true)
			return l.fail(ErrConflict, "its files keep changing")
		case look > eagerLooks: // a cleaner with a backlog may swap segments faster than they can be opened
			time.Sleep(wake.Backoff(look-eagerLooks-1, time.Millisecond, longestPause))
		}
	}
}

// errVanished marks a file that went after it was listed.
var errVanished = errors.New("a file is gone")

// look installs what the folder holds, unless that changes meanwhile. The state is read first, because the files only
// ever run ahead of it, and again afterwards.
func (l *Log) look(afresh bool, lastDamage *string) (steady bool, err error) {
	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	if l.closing.Load() {
		return false, l.errClosed()
	}
	if l.options.Empty {
		empty, err := segment.New(l.segmentPath(0), l.segmentConfig())
		if err == nil {
			l.install(&folder{segments: []*segment.Segment{empty}})
		}
		return true, err
	}
	var open []*segment.Segment
	if v := l.view.Load(); v != nil {
		open = v.segments
	}
	before, err := logdir.ReadState(l.fs, l.dir)
	if err != nil {
		return false, err
	}
	reuse := open
	if w := &l.writer; afresh || w.state.Rewrites != before.Rewrites || w.state.Pending != logdir.Nothing {
		reuse = nil
	} else if w.active.Mark().Bytes > w.tail.Bytes && !l.knowsEpochsOf(w.active) { // scanActive took in batches unchecked
		reuse = open[:len(open)-1]
	}
	found, err := l.inspect(before, reuse)
	if errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("%w: %w", errVanished, err)
	} else if err != nil {
		return false, err
	}
	if !found.known && len(found.names) == 0 {
		_ = closeAll(without(found.segments, open)) // a writer may have made the first since the listing
		return false, l.fail(fs.ErrNotExist, "the folder holds no segment")
	}
	underived := l.deriveFound(found)
	after, err := logdir.ReadState(l.fs, l.dir)
	steady = err == nil && before.Found == after.Found && before.Producers == after.Producers &&
		sameFiles(before.State, after.State, found.damage != nil || underived != nil)
	if steady && underived != nil {
		steady, err = false, underived
	}
	// A listing can miss a file that is being made, so damage counts when seen twice.
	if steady && (found.damage == nil || found.damage.Error() == *lastDamage) {
		l.install(found)
		return true, closeAll(without(open, found.segments))
	}
	if found.damage != nil {
		*lastDamage = found.damage.Error()
	}
	return false, errors.Join(err, closeAll(without(found.segments, open)))
}

// sameFiles reports whether no file was taken away or replaced between two states,
// as far as it matters: segments that retention took are missed only if they were not found.
func sameFiles(a, b logdir.State, missed bool) bool {
	return a.Rewrites == b.Rewrites && a.Pending == b.Pending && (!missed || a.Start == b.Start)
}
