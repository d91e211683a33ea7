package segment

import (
	"errors"
	"fmt"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Prepare makes the segment ready for Append. It creates the file if that is
// missing, and leaves the folder's sync to the caller.
func (s *Segment) Prepare() error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	file, err := s.open(vfs.Create)
	if err != nil {
		return err
	}
	if f, ok := file.(limitedFile); ok {
		f.PutAsideUnsynced()
		s.readBackFrom.CompareAndSwap(0, s.Mark().Bytes)
	}
	return s.exclusively(func() error {
		s.mu.Lock()
		s.saved, s.contents.next = s.saved && s.contents.next == 0, 0
		s.mu.Unlock()
		return s.load()
	})
}

// Fits reports whether the indexes can describe the segment once it has this size and end.
func (s *Segment) Fits(bytes, next int64) bool {
	return bytes <= maxBytes && next-s.Base() <= maxOffsets
}

// Append writes whole batches, whose checksums it trusts, with one write to the
// disk. First and last are their append times in Unix nanoseconds. It reserves a
// little space ahead, but none past the size reserveTo.
//
// If the write fails, readers see none of it, and Trim takes it back.
func (s *Segment) Append(batches []byte, first, last, reserveTo int64) (Mark, error) {
	s.mu.Lock()
	file, size, end := s.file, s.contents.size, s.contents.end
	ready := file != nil && !s.readOnly && s.contents.stored == nil && s.contents.next == 0
	s.mu.Unlock()
	if !ready {
		return Mark{}, fmt.Errorf("%s: %w: the segment is not prepared for appends", s.path, record.ErrInvalid)
	}
	grown := size + int64(len(batches))
	if err := s.checkOrder(batches, end, grown); err != nil {
		return Mark{}, err
	}
	s.reserve(file, grown, reserveTo)
	s.prime(file, size, grown)
	if _, err := file.WriteAt(batches, size); err != nil {
		return Mark{}, err
	}
	s.saved = false
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(batches) > 0 {
		n, _ := record.Size(batches)
		s.contents.add(batches, n)
		batches = batches[n:]
	}
	s.contents.noteAppend(first, last)
	return s.contents.mark(), nil
}

// reserve makes room for the file to grow. The room grows with the file, so that many small logs stay cheap.
func (s *Segment) reserve(file vfs.File, grown, reserveTo int64) {
	if grown <= s.extent && (grown <= primeSize || stretchAt(grown) <= s.extent) {
		return
	}
	if to := max(grown, min(grown+min(max(grown, pageSize), blockSize), reserveTo)); to > s.extent {
		s.extent = to
		s.reserved = to > grown && file.Allocate(to) == nil // the batches may fit where the reserve does not
	}
}

const primeSize = 128 << 10

var zeros [primeSize]byte // never written

// stretchAt is the first multiple of primeSize from position on.
func stretchAt(position int64) int64 { return (position + primeSize - 1) / primeSize * primeSize }

// prime writes zeros over the reserved stretch that a small write is about to enter. The system then caches the
// stretch as one piece and not page by page, which halves the cost of the writes that fill it, and only their first
// sync has to record that the space is in use. A crash finds zeros there either way.
func (s *Segment) prime(file vfs.File, size, grown int64) {
	start := stretchAt(size)
	if s.reserved && start > 0 && start < grown && grown-size < primeSize/2 && start+primeSize <= s.extent {
		_, _ = file.WriteAt(zeros[:], start) // the batches' own write meets any failure that matters
	}
}

func (s *Segment) checkOrder(batches []byte, end, grown int64) error {
	for len(batches) > 0 {
		b, rest, err := record.Cut(batches)
		if err != nil {
			return err
		}
		if b.Base() < end || b.Next() <= b.Base() || !s.Fits(grown, b.Next()) {
			return fmt.Errorf("%s: %w: offsets %d to %d cannot follow %d", s.path, record.ErrInvalid, b.Base(), b.Next()-1, end-1)
		}
		batches, end = rest, b.Next()
	}
	return nil
}

// Trim cuts the file after its last batch: reserved space, a failed write or a torn tail goes.
func (s *Segment) Trim() error {
	size := s.Mark().Bytes
	if err := s.checkWritable(); err != nil || s.extent <= size {
		return err
	}
	file, err := s.existing()
	if file != nil {
		err = file.Truncate(size)
	}
	if err == nil {
		s.extent = size
	}
	return err
}

// Settled reports whether the file is exactly what its seal on disk describes.
func (s *Segment) Settled() bool {
	size := s.Mark().Bytes
	return s.extent == size && (s.saved || size == 0 && s.snapshot().next == 0)
}

// Recover makes an undamaged segment durable as Open found it. It cuts a torn
// tail, keeps that without its trailing zeros in the file aside if there is
// room, and returns its size.
func (s *Segment) Recover(aside string) (torn int64, err error) {
	if err := s.checkWritable(); err != nil {
		return 0, err
	}
	file, err := s.existing()
	if file == nil {
		return 0, err
	}
	if !s.saved {
		if err := s.exclusively(s.load); err != nil {
			return 0, err
		}
	}
	size, w := s.Mark().Bytes, scanWindow(file)
	end, err := w.lastNonZero(size, s.extent)
	if err != nil {
		return 0, err
	}
	if end > size {
		if err := s.SetAside(aside, []Hole{{Position: size, End: end}}); err != nil && !errors.Is(err, vfs.ErrDiskFull) {
			return 0, err
		}
	}
	if err := s.Trim(); err != nil {
		return 0, err
	}
	// After a failed sync the cache may hold bytes that no later sync would write.
	err = w.each(size-s.unproven, size, func(block []byte, position int64) error {
		_, err := file.WriteAt(block, position)
		return err
	})
	if err != nil {
		return 0, err
	}
	s.unproven = 0
	return end - size, file.Sync()
}

// SetAside copies the bytes of holes into the file at path, in place of what it
// held, and syncs it. After a failure there is no such file.
func (s *Segment) SetAside(path string, holes []Hole) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	file, err := s.existing()
	if file == nil {
		return err
	}
	out, err := s.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err = errors.Join(copyHoles(out, file, holes), out.Close()); err != nil {
		return errors.Join(err, s.fs.Remove(path))
	}
	return nil
}

func copyHoles(out, file vfs.File, holes []Hole) error {
	if err := out.Truncate(0); err != nil {
		return err
	}
	var written int64
	w := scanWindow(file)
	for _, h := range holes {
		err := w.each(h.Position, h.End, func(block []byte, _ int64) error {
			_, err := out.WriteAt(block, written)
			written += int64(len(block))
			return err
		})
		if err != nil {
			return err
		}
	}
	return out.Sync()
}
