package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// New returns an empty segment. It touches no file until [Segment.Prepare].
func New(logFile string, c Config) (*Segment, error) {
	name, ok := logdir.Parse(filepath.Base(logFile))
	if !ok || name.Ending != logdir.Log {
		return nil, fmt.Errorf("%s: %w: a log file is named by 20 digits and .log", logFile, record.ErrInvalid)
	}
	if c.FS == nil {
		var err error
		if logFile, err = filepath.Abs(logFile); err != nil { // files are opened when first used
			return nil, err
		}
		c.FS = vfs.OS()
	}
	s := &Segment{
		fs: c.FS, codecs: c.Codecs, readOnly: c.ReadOnly,
		dir: filepath.Dir(logFile), name: name, path: logFile, contents: emptyContents(name.Base),
	}
	s.hiddenInside = hidden.New(inside{s})
	s.idle.L = &s.mu
	if s.codecs == nil {
		s.codecs = new(record.Codecs)
	}
	return s, nil
}

// Open opens a log file, and scans whatever no seal describes. It writes nothing.
//
// Damage is no error here: see [Segment.Holes]. In a segment with no successor,
// bad bytes past c.Synced are a torn tail, and the segment ends before them. If
// c.Synced is unknown they count as damage when an intact batch follows, or when
// they are neither cut short nor partly zeros, as a crash would leave them.
func Open(logFile string, c Config) (*Segment, error) {
	s, err := New(logFile, c)
	if err != nil {
		return nil, err
	}
	if err := s.examine(c); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	// A segment has no seal while its writer replaces it, which Windows may refuse for as long as it is open.
	if s.readOnly && c.Next > 0 && s.file != nil {
		_ = s.file.Close() // nothing was written
		s.file = nil
	}
	return s, nil
}

func (s *Segment) examine(c Config) error {
	// The seal is read first: beside a live writer, the file only grows past it.
	sealed, err := s.readSeal()
	if err != nil && !isCorrupt(err) {
		return err
	}
	if s.saved = err == nil; s.saved {
		s.contents = contents{summary: sealed.summary, stored: s.storedIndexes(sealed)}
	}
	inLog := c.Next > 0 || c.Synced != nil
	s.extent, err = s.fs.Size(s.path)
	if err != nil && (!inLog || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	missing := err != nil
	if s.extent < sealed.size {
		if _, err := s.rescan(); err != nil {
			return err
		}
	}
	if c.Synced != nil {
		s.contents.next = 0 // a roll that sealed it did not finish
		s.saved = s.saved && sealed.next == 0
	}
	if s.extent > sealed.size || c.Synced != nil && c.Synced.Bytes > sealed.size {
		if err := s.scanRest(c); err != nil {
			return err
		}
	}
	s.saved = s.saved && !c.Unindexed
	if c.Next > 0 && s.contents.next == 0 {
		s.closeOff(c, missing)
	}
	return nil
}

// scanRest takes in what lies past the seal.
func (s *Segment) scanRest(c Config) error {
	if err := s.load(); err != nil {
		return err
	}
	before := s.contents
	scan, err := s.newScan(before)
	if err != nil {
		return err
	}
	scan.next, scan.dense, scan.epochAt = c.Next, c.Dense, c.EpochAt
	scan.legacy = c.Synced == nil && !c.Dense && c.EpochAt == nil && !s.saved
	if c.Synced != nil && c.Synced.Bytes > scan.size {
		scan.w.ahead = int(min(max(c.Synced.Bytes-scan.size, pageSize), blockSize)) // this much is sure to be needed
		if err := scan.salvageTo(*c.Synced); err != nil {
			return err
		}
	}
	proven := scan.size
	if err := scan.toEnd(min(s.extent, maxBytes), c); err != nil {
		return err
	}
	s.contents, s.unproven = scan.contents, scan.size-proven
	if s.contents.next = before.next; scan.size == before.size {
		return nil
	}
	s.contents.next, s.saved = 0, false
	if c.Synced != nil {
		s.contents.noteAppend(c.Synced.FirstAppend, c.Synced.LastAppend)
	}
	// Too late a time only keeps records longer; too early a one would lose them.
	if s.unproven > 0 || s.contents.firstAppend == 0 {
		now := time.Now().UnixNano()
		s.contents.noteAppend(now, now)
	}
	return nil
}

// toEnd scans the part of a file that neither a seal nor a mark describes.
func (s *scan) toEnd(size int64, c Config) error {
	if c.Next == 0 && c.Synced != nil {
		return ignoreCorrupt(s.advance(size))
	}
	fault, err := s.salvage(size)
	if err != nil || fault == nil {
		return err
	}
	if c.Next == 0 {
		return s.judgeTail(size, fault)
	}
	// A segment is synced before it gets a successor, but Kafka may leave it padded.
	end, err := s.w.lastNonZero(s.size, size)
	if err == nil && end > s.size {
		s.skip(size, c.Next, fault)
	}
	return err
}

// closeOff ends a segment at its successor, where no seal says that it does.
func (s *Segment) closeOff(c Config, missing bool) {
	if s.contents.end < c.Next && (c.Dense || missing) {
		cause := corrupt("the file ends early")
		if missing {
			cause = corrupt("the file is missing")
		}
		scan := scan{contents: s.contents, path: s.path}
		scan.skip(scan.size, c.Next, cause)
		s.contents = scan.contents
	}
	s.contents.next, s.saved = max(c.Next, s.contents.end), false
}

// Refresh takes in the batches that another process has added to the file.
func (s *Segment) Refresh(c Config) error {
	if !s.readOnly {
		return fmt.Errorf("%s: %w: only a read-only segment can be refreshed", s.path, record.ErrInvalid)
	}
	return s.exclusively(func() error {
		size, err := s.fs.Size(s.path)
		if err != nil || size <= s.Mark().Bytes {
			return err
		}
		if err := s.load(); err != nil {
			return err
		}
		scan, err := s.newScan(s.snapshot())
		if err != nil {
			return err
		}
		before := scan.size
		scan.dense, scan.epochAt = c.Dense, c.EpochAt
		if err := scan.advance(min(size, maxBytes)); err != nil && !isCorrupt(err) {
			return err
		}
		if scan.size > before {
			now := time.Now().UnixNano()
			scan.noteAppend(now, now)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.contents = scan.contents
		return nil
	})
}
