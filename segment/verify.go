package segment

import (
	"context"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
)

// Holes gives the damage that is known so far, in order.
func (s *Segment) Holes() []Hole { return slices.Clone(s.snapshot().holes) }

// Verify checks every batch, so that [Segment.Holes] lists all the damage. It
// returns what is wrong with the seal and the indexes, by path. Those can be
// derived: with mend they are written anew, unless the batches are damaged too.
func (s *Segment) Verify(ctx context.Context, mend bool) (faults map[string]error, err error) {
	err = s.exclusively(func() error {
		if faults, err = s.checkSideFiles(); err != nil {
			return err
		}
		scan, err := s.check(ctx)
		if err != nil || !mend || len(faults) == 0 || len(scan.holes) > 0 {
			return err
		}
		if err := s.checkWritable(); err != nil {
			return err
		}
		if err := s.useIndexes(scan.offsets, scan.times); err != nil {
			return err
		}
		return s.save(s.snapshot().next)
	})
	return faults, err
}

func (s *Segment) checkSideFiles() (map[string]error, error) {
	c := s.snapshot()
	// A growing segment's side files may lag, a staged one's move, and one of Kafka's has no seal.
	if c.stored == nil && (c.next == 0 || s.name.Staged || s.readOnly || len(c.holes) > 0) {
		return nil, nil
	}
	faults := map[string]error{}
	note := func(ending string, err error) error {
		if isCorrupt(err) {
			faults[s.sidePath(ending)] = err
			return nil
		}
		return err
	}
	sealed, err := s.readSeal()
	if err != nil {
		return faults, note(logdir.Seal, err)
	}
	indexes := s.storedIndexes(sealed)
	_, err = indexes.offsets.Load()
	if err := note(logdir.Index, err); err != nil {
		return nil, err
	}
	_, err = indexes.times.Load()
	return faults, note(logdir.TimeIndex, err)
}

// retrace prepares a scan of the file from its start, held to what is known about it.
func (s *Segment) retrace(known contents) (*scan, error) {
	scan, err := s.newScan(emptyContents(s.Base()))
	if err != nil {
		return nil, err
	}
	scan.dense, scan.epochAt = !known.gaps, known.epochAt
	if scan.lowest = known.end; len(known.epochs) > 0 {
		scan.lowest = known.epochs[0].base
	}
	scan.witness, scan.trusted = known.offsets, true
	if known.stored != nil {
		scan.witness, err = known.stored.offsets.Load()
		if scan.trusted = err == nil; isCorrupt(err) {
			err = nil
		}
	}
	return scan, err
}

// check scans the file and notes its holes.
func (s *Segment) check(ctx context.Context) (*scan, error) {
	known := s.snapshot()
	scan, err := s.retrace(known)
	if err != nil {
		return nil, err
	}
	scan.ctx = ctx
	if err := scan.salvageTo(known.mark()); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contents.holes = scan.holes
	return scan, nil
}

// rescan checks the file and rebuilds the indexes in memory, unless they are there already.
func (s *Segment) rescan() (rebuilt bool, err error) {
	scan, err := s.check(context.Background())
	if err != nil || s.snapshot().stored == nil {
		return false, err
	}
	return true, s.useIndexes(scan.offsets, scan.times)
}

// diagnose follows a read that met something wrong. Afterwards the index is
// right, and the damage in the file is known as holes.
func (s *Segment) diagnose() error {
	return s.exclusively(func() error {
		rebuilt, err := s.rescan()
		if c := s.snapshot(); rebuilt && err == nil && c.next > 0 && len(c.holes) == 0 && !s.readOnly {
			_ = s.save(c.next) // if this fails, the indexes in memory serve
		}
		return err
	})
}

// Prefix returns the segment as it would be without the batches that reach next or
// beyond. It changes no file: the caller closes s, cuts the log file and removes the others.
func (s *Segment) Prefix(next int64) (*Segment, error) {
	known := s.snapshot()
	scan, err := s.retrace(known)
	if err != nil {
		return nil, err
	}
	scan.stop = next
	if err := scan.advance(known.size); isCorrupt(err) {
		return nil, fmt.Errorf("%s: offset %d, at position %d: %w", s.path, scan.end, scan.size, err)
	} else if err != nil {
		return nil, err
	}
	for _, h := range known.holes {
		if h.From < next {
			return nil, h.Err
		}
	}
	prefix, err := New(s.path, Config{FS: s.fs, Codecs: s.codecs, ReadOnly: s.readOnly})
	if err != nil {
		return nil, err
	}
	prefix.contents, prefix.extent = scan.contents, scan.size
	if scan.size > 0 {
		prefix.contents.noteAppend(known.firstAppend, known.lastAppend)
	}
	return prefix, nil
}

func (s *Segment) checkWritable() error {
	if s.readOnly {
		return fmt.Errorf("%s: %w: the segment is read-only", s.path, record.ErrInvalid)
	}
	return nil
}
