package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/dirlock"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

// Open opens the log in dir, creating it if there is none, and recovers from a
// crash. A second owner gets [vfs.ErrLocked], and a legacy or newer format
// [errors.ErrUnsupported]. Damage does not fail it: see [Log.Health].
//
// A read-only log needs one to be there, or Open gives [ErrNotFound]. It shows the
// folder as of Open, and after that as of [Log.Refresh]. Opening one of Kafka's
// folders for writing takes it over, and replaces its indexes.
func Open(dir string, c Config) (*Log, error) {
	if err := c.Validate(); err != nil {
		return nil, fmt.Errorf("open log %s: %w", dir, err)
	}
	if dir == "" {
		return nil, invalid("the log's folder has no name")
	}
	var err error
	if c.FS == nil { // files are opened when first used, and the working directory may change
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, fmt.Errorf("open log: %w", err)
		}
	}
	l := newLog(filepath.Clean(dir), c)
	if c.ReadOnly {
		err = l.reload(true)
	} else {
		err = l.openToWrite(c.SkipLock)
	}
	if c.ReadOnly && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	if err != nil {
		_ = l.release() // the first error is the one that explains
		return nil, fmt.Errorf("open log %s: %w", dir, err)
	}
	return l, nil
}

func newLog(dir string, c Config) *Log {
	l := &Log{
		dir: dir, fs: c.FS, logger: c.Logger, codecs: c.Codecs,
		readOnly: c.ReadOnly, replicated: c.Replicated, preallocate: !c.NoPreallocate,
		layout: wake.NewLock(), syncing: wake.NewLock(), writer: writer{ahead: wake.NewLock()}, closed: make(chan struct{}),
	}
	l.hiddenInside, l.options = hidden.New(inside{l}), *hidden.Of(&c.hiddenConfig)
	if l.fs == nil {
		l.fs = vfs.OS()
	}
	if _, limited := l.fs.(*vfs.Limited); !limited {
		l.fs = vfs.Limit(l.fs, vfs.Limits{})
	}
	if l.logger == nil {
		l.logger = slog.New(slog.DiscardHandler)
	}
	if l.codecs == nil {
		l.codecs = new(record.Codecs)
	}
	l.derived.Log = seamLog{l}
	l.turns.writeDetached = l.writeDetached
	l.settings.Store(c.settings())
	l.health.Store(new(Health))
	return l
}

func (l *Log) openToWrite(skipLock bool) (err error) {
	l.layout.Lock() // what is put off must wait until the log is open, and is dropped if it never is
	defer l.layout.Unlock()
	defer func() { l.closing.Store(err != nil) }()
	if err := l.makeDir(); err != nil {
		return err
	}
	if err := l.takeLock(skipLock); err != nil {
		return err
	}
	stored, err := logdir.ReadState(l.fs, l.dir)
	if err != nil {
		return err
	}
	w := &l.writer
	w.stateFile, w.hasState = logdir.NewStateFile(l.fs, l.dir, stored), stored.Fault == nil
	if m := l.options.Journal.Member; stored.Clean && m != nil && m.Kept() {
		// The clean mark may so far be only in the cache, and the state before it needs the journal.
		if err := l.storeState(stored.State); err != nil {
			return err
		}
	}
	if stored.Pending != logdir.Nothing {
		// The decision may so far be only in the cache.
		if err := l.storeState(stored.State); err != nil {
			return err
		}
		if err := l.finishAtOpen(); err != nil {
			return err
		}
		stored.State = w.state
	}
	found, err := l.inspect(stored, nil)
	if err != nil {
		return err
	}
	if err := l.deriveFound(found); err != nil {
		return errors.Join(err, closeAll(found.segments))
	}
	l.install(found)
	w.dirSynced = stored.Clean
	if err := l.recover(found); err != nil {
		return err
	}
	if found.state.Journaled && !w.changing { // its state file has not been written
		return l.fail(vfs.ErrDiskFull, "cannot note that the journal has been replayed")
	}
	l.leaveJournal(false)
	l.leaveEpoch()
	return nil
}

// finishAtOpen gives up a swap that is refused before it has changed anything, and leaves the rest of one for later.
func (l *Log) finishAtOpen() error {
	s := l.writer.state
	err := l.finish()
	if errors.Is(err, logdir.ErrNotSwapped) {
		clearPending(&s) // the recovery that follows counts as a rewrite
		return l.storeState(s)
	}
	if logdir.InUse(err) && s.Pending == logdir.Swap {
		return nil
	}
	return err
}

// takeLock skips the lock only where no log by itself can be holding it.
func (l *Log) takeLock(guarded bool) (err error) {
	if guarded {
		l.lock, err = dirlock.TakeIfUsed(l.fs, l.dir, logdir.LockName)
		return err
	}
	hasLock, err := dirlock.IsUsed(l.fs, l.dir, logdir.LockName)
	if err != nil {
		return err
	}
	if !hasLock { // a folder that is refused must not gain a lock file
		if reader, err := Open(l.dir, Config{FS: l.fs, ReadOnly: true}); err == nil {
			_ = reader.Close() // it has written nothing
		} else if errors.Is(err, errors.ErrUnsupported) {
			return errors.Unwrap(err)
		}
	}
	l.lock, err = logdir.Lock(l.fs, l.dir)
	return err
}

// makeDir leaves the sync of the folder's own name to the log's first change.
func (l *Log) makeDir() error {
	err := l.fs.Mkdir(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = vfs.MkdirAll(l.fs, filepath.Dir(l.dir)); err == nil {
			err = l.fs.Mkdir(l.dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// install makes what was found in the folder the log's state.
func (l *Log) install(found *folder) {
	w, state := &l.writer, found.state
	w.state, w.active = state, found.segments[len(found.segments)-1]
	w.tail, w.state.Journaled = w.active.Mark(), state.Journaled && l.readOnly
	setRecoveryPoint(&w.state, w.active.Base(), w.tail)
	end := l.tailOffset()
	w.state.Committed, w.state.Cleaned = min(max(state.Committed, state.Start), end), min(state.Cleaned, end)

	history := cover(found.history, found.segments)
	if !l.replicated && len(history) > 0 {
		w.usedEpoch = history[len(history)-1].Epoch // even if its records were lost
	}
	history = history.Before(min(end, math.MaxInt64-1) + 1)
	w.epochsDue = !slices.Equal(history, found.history)
	for len(history) > 1 && history[1].Start < state.Start {
		history = history[1:]
	}

	w.state.Producers = state.Producers || found.derived.State != nil
	l.useDerived(found.derived)
	l.epochs.Store(&epochs{history: history})
	l.publish(&view{found.segments, state.Start})
	l.updateHealth(func(h *Health) {
		if h.Unclean = found.unclean; h.Damage == nil || !found.continues {
			h.Damage = found.damage
		}
		if holes := w.active.Holes(); len(holes) > 0 && !l.readOnly {
			h.Stopped = holes[0].Err
		} else if state.JournalLost && !l.readOnly {
			h.Stopped = found.damage
		}
	})
	if found.damage != nil {
		l.logger.Error("the log is damaged", "dir", l.dir, "cause", found.damage)
	}
}

// publish shows readers a view whose segments are all synced, with the writer's state.
func (l *Log) publish(v *view) {
	var bytes int64
	for _, s := range v.segments {
		bytes += s.Mark().Bytes
	}
	end := l.tailOffset()
	l.view.Store(v)
	l.end.Store(end)
	l.synced.Store(end)
	l.committed.Store(l.writer.state.Committed)
	l.cleaned.Store(l.writer.state.Cleaned)
	l.bytes.Store(bytes)
}

// recover makes the folder durable as it was found. After a clean close it writes
// nothing. Each step can be cut short and run again, to the same result.
func (l *Log) recover(found *folder) error {
	w := &l.writer
	if l.Health().Stopped != nil {
		// The files stay as they are, and so does the recovery point that shows the damage.
		if found.state.Journaled { // what was replayed becomes the segment's own
			found.state.Journaled = false
			if err := cmp.Or(w.active.Sync(), l.fs.SyncDir(l.dir)); err != nil {
				return err
			}
			return l.storeState(found.state)
		}
		if found.known && !found.state.Clean {
			return ignoreFull(l.storeState(found.state))
		}
		return nil
	}
	if found.stateFault || !found.known && found.unclean {
		l.logger.Warn("rebuilding the state file", "dir", l.dir, "start", w.state.Start)
	}
	changed := found.unclean || found.stateFault || found.epochsFault && w.epochsDue
	for _, s := range found.segments {
		if len(s.Holes()) > 0 || s.Settled() && (s != w.active || !found.unclean) {
			continue
		}
		if err := l.recoverSegment(s); err != nil {
			return err
		}
		changed = true
	}
	if changed {
		w.state.Rewrites++
		w.dirSynced = false
		if err := cmp.Or(ignoreFull(l.storeRecovered(found.epochsFault)), l.checkRunning()); err != nil {
			return err
		}
	}
	// Only a start that is durable may cost the segments below it.
	err := l.putOffIfInUse(l.removeLeftovers(found.names))
	if err != nil || w.tail.Bytes > 0 || found.names.Has(logdir.Name{Base: w.active.Base(), Ending: logdir.Log}) {
		return err
	}
	return ignoreFull(l.prepareActive())
}

func (l *Log) storeRecovered(epochsToo bool) error {
	if err := l.syncDir(); err != nil {
		return err
	}
	if err := l.begin(); err != nil || !epochsToo {
		return err
	}
	return l.saveEpochs()
}

func (l *Log) recoverSegment(s *segment.Segment) error {
	aside := filepath.Join(l.dir, logdir.TornName)
	torn, err := s.Recover(aside)
	if err != nil {
		return err
	}
	info := s.Info()
	if torn > 0 {
		l.logger.Warn("cut a torn tail", "file", info.Path, "offset", info.Next, "bytes", torn, "kept", aside)
	}
	if s == l.writer.active {
		return nil
	}
	l.logger.Info("rebuilding a seal", "file", info.Path)
	return ignoreFull(s.Seal(info.Next))
}

// ignoreFull is for files that the log can do without for now.
func ignoreFull(err error) error {
	if errors.Is(err, vfs.ErrDiskFull) {
		return nil
	}
	return err
}
