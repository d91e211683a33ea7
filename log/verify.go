package log

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// Damage is a fault in one of a log's files.
type Damage struct {
	File     string
	Position int64 // in the file
	Offset   int64 // the first that cannot be read, or -1 for a file that can be rebuilt
	Err      error // a [record.ErrCorrupt]
}

// Verify checks every batch, index and side file. It changes no file, and appends
// go on meanwhile. A change that a crash or a failure has left for the next Open to
// finish is no damage. The error is for a check that could not be made.
func (l *Log) Verify(ctx context.Context) ([]Damage, error) {
	for looks := 1; ; looks++ {
		v := l.view.Load()
		findings, err := l.verifySegments(ctx)
		if err != nil {
			return nil, err
		}
		found, err := l.conclude(findings)
		if err != nil || len(found) == 0 {
			return nil, err
		}
		if !l.readOnly {
			return found, nil
		}
		if again, err := l.overtaken(v, looks); err != nil {
			return nil, err
		} else if !again {
			l.noteHoles(found)
			return found, nil
		}
	}
}

// A finding is damage for as long as its segment is part of the log.
type finding struct {
	Damage
	in *segment.Segment
}

func (l *Log) verifySegments(ctx context.Context) ([]finding, error) {
	var found []finding
	for offset, more := int64(0), true; more; {
		if l.closing.Load() {
			return nil, l.errClosed()
		}
		v := l.view.Load()
		i := v.find(offset)
		s := v.segments[i]
		faults, err := s.Verify(ctx, false)
		if errors.Is(err, record.ErrClosed) || !l.view.Load().has(s) {
			continue // it was replaced meanwhile
		}
		if err != nil {
			return nil, err
		}
		for _, h := range s.Holes() {
			found = append(found, finding{Damage{File: l.segmentPath(s.Base()), Position: h.Position, Offset: h.From, Err: h.Err}, s})
		}
		for _, path := range slices.Sorted(maps.Keys(faults)) {
			found = append(found, finding{Damage{File: path, Offset: -1, Err: faults[path]}, s})
		}
		if more = i+1 < len(v.segments); more {
			offset = v.segments[i+1].Base()
		}
	}
	return found, nil
}

func (v *view) has(s *segment.Segment) bool { return v.segments[v.find(s.Base())] == s }

// conclude keeps the findings that still hold, and adds those in the log's own files.
func (l *Log) conclude(findings []finding) (found []Damage, err error) {
	l.layout.Lock()
	defer l.layout.Unlock()
	l.turns.take()
	defer l.turns.pass()
	if l.closing.Load() {
		return nil, l.errClosed()
	}
	for _, f := range findings {
		// A read-only log's segments are also replaced by fresh views of the same files.
		if gone := !l.readOnly && !l.view.Load().has(f.in); !gone && !l.unfinished(f) {
			found = append(found, f.Damage)
		}
	}
	if !l.readOnly { // now, so that no reset or repair comes between
		l.noteHoles(found)
	}
	faults, err := l.checkOwnFiles()
	return append(found, faults...), err
}

// unfinished reports whether a finding is in a side file that the log's writer, or else its next Open, has yet to finish.
func (l *Log) unfinished(f finding) bool {
	state, active := &l.writer.state, l.view.Load().active()
	switch {
	case f.Offset >= 0:
		return false
	case state.Pending == logdir.Swap && f.in.Base() == state.SwapBase:
		return true
	case !l.readOnly || !l.Health().Unclean:
		return false
	case f.in.Base() == active.Base():
		return true
	default: // the names that a roll makes are synced only before the successor's first append
		return f.in.Info().Next == active.Base() && active.Mark().Bytes == 0 && errors.Is(f.Err, fs.ErrNotExist)
	}
}

func (l *Log) noteHoles(found []Damage) {
	if i := slices.IndexFunc(found, func(d Damage) bool { return d.Offset >= 0 }); i >= 0 {
		l.noteDamage(found[i].Err)
	}
}

// checkOwnFiles checks the files that belong to no segment.
func (l *Log) checkOwnFiles() ([]Damage, error) {
	found, err := l.checkSnapshots()
	if err != nil {
		return nil, err
	}
	w := &l.writer
	stored, err := logdir.ReadState(l.fs, l.dir)
	if err != nil {
		return nil, err
	}
	// Kafka's logs have no state. Nor has a new one, where a power cut may have left the epochs file alone.
	ours, written := w.state.Epochs > 0, l.Bytes() > 0
	if stored.Fault != nil && (w.hasState || ours && written || (ours || written) && !errors.Is(stored.Fault, fs.ErrNotExist)) {
		found = append(found, Damage{File: filepath.Join(l.dir, logdir.StateName), Offset: -1, Err: stored.Fault})
	}
	if w.state.JournalLost {
		found = append(found, Damage{File: l.segmentPath(w.active.Base()), Position: w.tail.Bytes, Offset: l.tailOffset(), Err: l.journalLoss(nil)})
	}
	if !ours {
		return found, nil
	}
	newest := w.state.Epochs
	if !written { // a reset leaves no such file, and the next append writes it
		newest = 0
	}
	if _, _, err = logdir.ReadEpochs(l.fs, l.dir, newest); !written && errors.Is(err, fs.ErrNotExist) {
		return found, nil
	} else if isCorrupt(err) {
		return append(found, Damage{File: filepath.Join(l.dir, logdir.EpochsName), Offset: -1, Err: err}), nil
	}
	return found, err
}
