// Package segment is one log file with its indexes: batches in Kafka's format,
// one after another, in a file named for the first offset that it may hold.
//
// Reads are safe beside each other and beside one writer. The methods that
// write are the steps that package log puts in order; it decides when to sync.
//
// A seal (.seal) sums the file up, so that opening it scans nothing. It is a
// checksummed side file around these big-endian numbers:
//
//	+------+------+-----+------+------------+------+---------------+-----------+
//	| base | size | end | next | header sum | gaps | last position | last base |
//	+------+------+-----+------+------------+------+---------------+-----------+
//	| max time | its offset | delete horizon | first append | last append      |
//	+----------+------------+----------------+--------------+------------------+
//	| .index length, xxHash64 | .timeindex length, xxHash64 |
//	+-------------------------+-----------------------------+
//	| for each epoch: the epoch, its first base, the end of its last batch |
//	+----------------------------------------------------------------------+
//
// Each takes 8 bytes. Next is the successor's base, or 0 if the segment may
// still grow: then the seal describes the start of the file.
//
// A batch's CRC leaves out its base offset, length, epoch and magic. The header
// sum is the CRC-32C of those 17 bytes of every batch. A read checks them one
// batch at a time: the epoch against the seal, and the base against the batch
// before, or after a gap against the offset index, which lists every such batch.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/internal/storage/keyindex"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Config says how to open a segment. The zero value suits a file by itself.
type Config struct {
	ReadOnly bool
	FS       vfs.FS         // nil: the OS
	Codecs   *record.Codecs // nil: its own

	// The rest is what the log around the segment knows. With Next or Synced,
	// a missing file is damage and not an error.

	Next      int64                                        // the successor's base; 0: there is none
	Synced    *Mark                                        // no crash can have harmed the file up to here; nil: unknown
	Unindexed bool                                         // an index file is missing, so the segment is not settled
	Dense     bool                                         // a gap in the offsets is damage
	EpochAt   func(offset int64) (epoch int32, known bool) // nil: any epoch will do
}

// Mark is a point in a segment's growth.
type Mark struct {
	Bytes, Next             int64
	HeaderSum               uint32
	FirstAppend, LastAppend int64 // Unix nanoseconds; 0: none
}

// Info describes a segment.
type Info struct {
	Path       string
	Base, Next int64 // it stands for the offsets [Base, Next), of which compaction may have left few
	Bytes      int64 // of its batches
	Sealed     bool  // it has a successor, and takes no more batches

	MaxTime                 time.Time // the greatest record time. The times are zero if there is none
	FirstAppend, LastAppend time.Time // when it was written to, whatever the records say
	Horizon                 time.Time // the earliest delete horizon of its batches
}

// Segment is an open log file.
type Segment struct {
	hiddenInside
	fs       vfs.FS
	codecs   *record.Codecs
	dir      string
	name     logdir.Name
	path     string
	readOnly bool
	readers  sync.Pool
	keys     keyindex.Slot

	readBackFrom atomic.Int64 // the size as the last sync began
	readBackDue  atomic.Bool

	// Only the writer uses these.
	extent   int64 // the file is no longer than this
	reserved bool  // and has the room for that
	unproven int64 // bytes at the end that Open found but no sync vouches for
	saved    bool  // the seal and the indexes are up to date on disk

	mu       sync.Mutex
	idle     sync.Cond
	busy     bool // someone is loading, rebuilding or saving the indexes
	closed   bool
	file     vfs.File // nil until first use
	contents contents
}

// stored is a segment's indexes on disk.
type stored struct {
	offsets, times *index.File
	offsetBytes    int64
	timeBytes      int64
}

func (s *stored) close() error {
	if s == nil {
		return nil
	}
	return errors.Join(s.offsets.Close(), s.times.Close())
}

// Keys holds the mapping of the key index, if the segment has been read by key.
func (in inside) Keys() *keyindex.Slot { return &in.segment.keys }

// Base is the first offset that the segment stands for.
func (s *Segment) Base() int64 { return s.name.Base }

// Info describes the segment as it is now.
func (s *Segment) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.contents
	info := Info{Path: s.path, Base: c.base, Next: max(c.end, c.next), Bytes: c.size, Sealed: c.next > 0}
	if s.name.Staged {
		info.Path = s.path[:len(s.path)-len(logdir.Staged)]
	}
	if c.size > 0 {
		info.FirstAppend, info.LastAppend = time.Unix(0, c.firstAppend), time.Unix(0, c.lastAppend)
	}
	if c.maxTime != noTime {
		info.MaxTime = time.UnixMilli(c.maxTime)
	}
	if c.horizon != noHorizon {
		info.Horizon = time.UnixMilli(c.horizon)
	}
	return info
}

// Mark gives the segment's present end.
func (s *Segment) Mark() Mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contents.mark()
}

// EachEpoch calls f with each epoch of the segment's batches, and their offsets.
func (s *Segment) EachEpoch(f func(epoch int32, base, next int64)) {
	c := s.snapshot()
	for i, r := range c.epochs {
		if i == len(c.epochs)-1 {
			r.next = c.epochNext
		}
		f(r.epoch, r.base, r.next)
	}
}

// Close releases the files. It syncs nothing.
func (s *Segment) Close() error {
	s.keys.Close()
	s.mu.Lock()
	s.closed = true
	for s.busy {
		s.idle.Wait()
	}
	file, indexes := s.file, s.contents.stored
	s.file = nil
	s.mu.Unlock()
	err := indexes.close()
	if file != nil {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (s *Segment) snapshot() contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contents
}

// exclusively runs f while nobody else loads, rebuilds or saves the indexes. Close
// waits for it, so that f never writes to a name that has passed to another segment.
func (s *Segment) exclusively(f func() error) error {
	s.mu.Lock()
	for s.busy {
		s.idle.Wait()
	}
	if s.closed {
		s.mu.Unlock()
		return s.errClosed()
	}
	s.busy = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.busy = false
		s.idle.Broadcast()
		s.mu.Unlock()
	}()
	return f()
}

// open returns the log file, and opens it if this is its first use.
func (s *Segment) open(mode vfs.Mode) (vfs.File, error) {
	if file, err := s.adopt(nil); file != nil || err != nil {
		return file, err
	}
	opened, err := s.fs.Open(s.path, mode)
	if err != nil {
		return nil, err
	}
	file, err := s.adopt(opened)
	if file != opened { // another reader was first, or Close
		err = errors.Join(err, opened.Close())
	}
	return file, err
}

// adopt returns the segment's file, which becomes f if it has none.
func (s *Segment) adopt(f vfs.File) (vfs.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, s.errClosed()
	}
	if s.file == nil {
		s.file = f
	}
	return s.file, nil
}

// existing returns the log file, or nil if it is missing.
func (s *Segment) existing() (vfs.File, error) {
	mode := vfs.ReadWrite
	if s.readOnly {
		mode = vfs.ReadOnly
	}
	file, err := s.open(mode)
	if err != nil && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

func (s *Segment) sidePath(ending string) string { return s.name.With(ending).In(s.dir) }

func (s *Segment) errClosed() error { return fmt.Errorf("%s: %w", s.path, record.ErrClosed) }

// The indexes hold positions and relative offsets in 31 bits.
const (
	maxBytes   = math.MaxInt32
	maxOffsets = math.MaxInt32
)
