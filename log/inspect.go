package log

import (
	"slices"

	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/segment"
)

// folder is what a log's folder was found to hold.
type folder struct {
	state    logdir.State
	known    bool // the state was read, and not made up
	names    logdir.Listing
	history  logdir.History
	segments []*segment.Segment
	derived  derivation

	query         journal.Query
	tail          *journal.Tail // that lies past the stored recovery point
	journalDamage error

	unclean, stateFault, epochsFault bool
	continues                        bool // it only adds to the segments that were open already
	damage                           error
}

// inspect opens the segments in the folder, and writes nothing. It uses those of
// reuse, which are open already, that are still current.
func (l *Log) inspect(stored logdir.Stored, reuse []*segment.Segment) (*folder, error) {
	f := &folder{state: stored.State, known: stored.Found, continues: reuse != nil}
	var err error
	if f.names, err = logdir.List(l.fs, l.dir); err != nil {
		return nil, err
	}
	serial, history, err := logdir.ReadEpochs(l.fs, l.dir, f.state.Epochs)
	if f.epochsFault = isCorrupt(err); err != nil && !f.epochsFault {
		return nil, err
	}
	f.history, f.state.Epochs = history, max(f.state.Epochs, serial)
	if f.state.Pending == logdir.Reset {
		f.history = nil
	} else if start := f.names.Start(); start > f.state.Start {
		f.state.Start, f.stateFault = start, true
	}
	if err := l.findTail(f); err != nil {
		return nil, err
	}
	if err := l.openSegments(f, f.bases(), reuse); err != nil {
		_ = closeAll(without(f.segments, reuse)) // the first error is the one that explains
		return nil, err
	}
	last := f.segments[len(f.segments)-1]
	if f.known {
		f.unclean = !f.state.Clean || last.Base() != f.state.Active || last.Mark().Bytes != f.state.Bytes
		f.stateFault = f.stateFault || stored.Fault != nil
	} else {
		f.state.Start = max(f.state.Start, f.segments[0].Base())
		f.state.Gaps = len(f.segments) > 1 || last.Mark().Bytes > 0
		f.unclean = f.state.Gaps || last.Base() > 0
	}
	for _, s := range f.segments {
		if holes := s.Holes(); len(holes) > 0 && f.damage == nil {
			f.damage = holes[0].Err
		}
	}
	if f.state.JournalLost && f.damage == nil {
		f.damage = l.journalLoss(f.journalDamage)
	}
	return f, nil
}

// bases gives the base of each segment that the log should have.
func (f *folder) bases() []int64 {
	s, bases := f.state, f.names.Bases()
	// Only a read-only open meets a pending change. It shows the log as before or as after.
	bases = slices.DeleteFunc(bases, func(base int64) bool {
		return s.Pending == logdir.Reset || s.Pending == logdir.Cut && base > s.Active ||
			s.Pending == logdir.Swap && base > s.SwapBase && base < s.SwapNext &&
				!f.names.Has(logdir.Name{Base: s.SwapBase, Ending: logdir.Log, Staged: true})
	})
	if len(bases) == 0 || bases[len(bases)-1] < s.Active {
		bases = append(bases, s.Active)
	}
	for len(bases) > 1 && bases[1] <= s.Start {
		bases = bases[1:]
	}
	if f.known && s.Start < bases[0] {
		bases = slices.Insert(bases, 0, f.names.BaseFor(s.Start)) // missing, which is damage
	}
	return bases
}

func (l *Log) openSegments(f *folder, bases []int64, reuse []*segment.Segment) error {
	for len(bases) > 0 {
		base, c := bases[0], l.segmentConfig()
		c.Dense = f.known && !f.state.Gaps && (!f.state.Rewritten || len(bases) == 1)
		name := logdir.Name{Base: base}
		c.Unindexed = !f.names.Has(name.With(logdir.Index)) || !f.names.Has(name.With(logdir.TimeIndex))
		if len(f.history) > 0 {
			c.EpochAt = f.history.At
		}
		switch bases = bases[1:]; {
		case len(bases) > 0:
			c.Next = bases[0]
		case (f.known || f.tail != nil) && base == f.state.Active:
			s := f.state
			c.Synced = &segment.Mark{Bytes: s.Bytes, Next: s.Next, HeaderSum: uint32(s.HeaderSum), FirstAppend: s.FirstAppend, LastAppend: s.LastAppend}
		case f.known || len(f.names.Bases()) == 0:
			c.Synced = &segment.Mark{Next: base}
		}
		var s *segment.Segment
		var err error
		if f.state.Pending == logdir.Reset { // files of its name are the old log's, and half removed
			s, err = segment.New(l.segmentPath(base), c)
		} else {
			if s, err = l.openSegment(base, c, reuse); err == nil {
				s, err = l.overlay(f, s, c)
			}
		}
		if err != nil {
			return err
		}
		f.segments = append(f.segments, s)
		if c.Next == 0 {
			break
		}
		// The seal names the successor. A segment before that was merged into this
		// one, and if the successor is not there, it is missing.
		next := s.Info().Next
		for len(bases) > 1 && bases[0] < next {
			bases = bases[1:]
		}
		if next > base && next < bases[0] {
			bases = slices.Insert(bases, 0, next)
		}
	}
	return nil
}

func (l *Log) openSegment(base int64, c segment.Config, reuse []*segment.Segment) (*segment.Segment, error) {
	if len(reuse) > 0 {
		v := view{segments: reuse}
		if s := reuse[v.find(base)]; s.Base() == base && len(s.Holes()) == 0 {
			switch sealed := s.Info().Sealed; {
			case sealed && c.Next > 0:
				return s, nil
			case !sealed && c.Next == 0 && s.Refresh(c) == nil && (c.Synced == nil || s.Mark().Bytes >= c.Synced.Bytes):
				return s, nil
			}
		}
	}
	return segment.Open(l.segmentPath(base), c)
}

// without gives the segments of all that are not among others. Both are in order.
func without(all, others []*segment.Segment) []*segment.Segment {
	v := view{segments: others}
	return slices.DeleteFunc(slices.Clone(all), func(s *segment.Segment) bool {
		return len(others) > 0 && others[v.find(s.Base())] == s
	})
}
