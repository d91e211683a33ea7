package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/partlog/partlog/index"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	sealKind    = "PLSL"
	sealNumbers = 17
	runNumbers  = 3
)

type seal struct {
	summary
	offsets, times index.Digest
}

func (s *seal) encode() []byte {
	var gaps int64
	if s.gaps {
		gaps = 1
	}
	numbers := []int64{
		s.base, s.size, s.end, s.next, int64(s.headerSum), gaps, s.lastPosition, s.lastBase,
		s.maxTime, s.maxTimeOffset, s.horizon, s.firstAppend, s.lastAppend,
		s.offsets.Bytes, int64(s.offsets.Sum), s.times.Bytes, int64(s.times.Sum),
	}
	for _, r := range s.epochs {
		numbers = append(numbers, int64(r.epoch), r.base, r.next)
	}
	if len(s.epochs) > 0 {
		numbers[len(numbers)-1] = s.epochNext
	}
	var body []byte
	for _, n := range numbers {
		body = binary.BigEndian.AppendUint64(body, uint64(n))
	}
	return body
}

func decodeSeal(body []byte) (s seal, ok bool) {
	if len(body) < 8*sealNumbers || (len(body)-8*sealNumbers)%(8*runNumbers) != 0 {
		return seal{}, false
	}
	take := func() int64 {
		n := binary.BigEndian.Uint64(body)
		body = body[8:]
		return int64(n)
	}
	s.base, s.size, s.end, s.next = take(), take(), take(), take()
	s.headerSum, s.gaps, s.lastPosition, s.lastBase = uint32(take()), take() != 0, take(), take()
	s.maxTime, s.maxTimeOffset, s.horizon, s.firstAppend, s.lastAppend = take(), take(), take(), take(), take()
	s.offsets = index.Digest{Bytes: take(), Sum: uint64(take())}
	s.times = index.Digest{Bytes: take(), Sum: uint64(take())}
	for len(body) > 0 {
		r := run{epoch: int32(take()), base: take(), next: take()}
		if r.base < max(s.base, s.epochNext) || r.next <= r.base || r.next > s.end {
			return seal{}, false
		}
		s.epochs, s.epochNext = append(s.epochs, r), r.next
	}
	return s, min(s.base, s.lastPosition, s.offsets.Bytes, s.times.Bytes) >= 0 &&
		s.lastPosition <= s.size && s.size <= maxBytes && max(s.offsets.Bytes, s.times.Bytes) <= math.MaxInt32 &&
		s.base <= s.lastBase && s.lastBase <= s.end && s.end-s.base <= maxOffsets && (s.next == 0 || s.next >= s.end)
}

// readSeal gives [record.ErrCorrupt] for a seal that is missing, damaged or another segment's.
func (s *Segment) readSeal() (seal, error) {
	path := s.sidePath(logdir.Seal)
	body, err := sidefile.Read(s.fs, path, sealKind)
	if errors.Is(err, fs.ErrNotExist) {
		return seal{}, fmt.Errorf("%w: %w", record.ErrCorrupt, err)
	}
	if err != nil {
		return seal{}, err
	}
	found, ok := decodeSeal(body)
	if !ok || found.base != s.Base() {
		return seal{}, fmt.Errorf("%s: %w: the seal does not fit its segment", path, record.ErrCorrupt)
	}
	return found, nil
}

func (s *Segment) storedIndexes(from seal) *stored {
	return &stored{
		offsets:     index.NewFile(s.fs, s.sidePath(logdir.Index), from.offsets),
		times:       index.NewFile(s.fs, s.sidePath(logdir.TimeIndex), from.times),
		offsetBytes: from.offsets.Bytes,
		timeBytes:   from.times.Bytes,
	}
}

// Seal writes and syncs the indexes and the seal. The batches must be synced
// already, and the folder is left to the caller. Next is the successor's base;
// with 0 the segment may still grow, and the seal only spares the next Open a scan.
// After a failure the segment is as it was.
func (s *Segment) Seal(next int64) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	c := s.snapshot()
	if next != 0 && next < c.end {
		return fmt.Errorf("%s: %w: successor at %d, before the end at %d", s.path, record.ErrInvalid, next, c.end)
	}
	if s.saved && c.next == next {
		return nil
	}
	err := s.exclusively(func() error {
		if err := s.load(); err != nil {
			return err
		}
		return s.save(next)
	})
	s.saved = err == nil
	return err
}

// save writes the side files from the indexes in memory. All three are written in
// place: whatever a crash leaves of them fails its checksum, and is rebuilt.
func (s *Segment) save(next int64) error {
	c := s.snapshot()
	c.next, c.times = next, c.times[:len(c.times):len(c.times)]
	c.indexTime() // Kafka takes a segment's age from the last entry
	sealed := seal{summary: c.summary, offsets: index.DigestOf(c.offsets), times: index.DigestOf(c.times)}
	if err := s.overwrite(logdir.Index, c.offsets); err != nil {
		return err
	}
	if err := s.overwrite(logdir.TimeIndex, c.times); err != nil {
		return err
	}
	if err := s.overwrite(logdir.Seal, sidefile.Encode(sealKind, sealed.encode())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contents.next = next
	// A staged segment's files are about to change their names.
	if next != 0 && !s.name.Staged {
		s.contents.stored, s.contents.offsets, s.contents.times = s.storedIndexes(sealed), nil, nil
	}
	return nil
}

func (s *Segment) overwrite(ending string, data []byte) (err error) {
	f, err := s.fs.Open(s.sidePath(ending), vfs.Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	before, err := f.Size()
	if err != nil || before == 0 && len(data) == 0 {
		return err
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	if before > int64(len(data)) {
		// Windows does not shorten a file that a reader has mapped. What lies past the data is ignored.
		if err := f.Truncate(int64(len(data))); err != nil && !logdir.InUse(err) {
			return err
		}
	}
	return f.Sync()
}

// load brings the indexes into memory, where they can grow.
func (s *Segment) load() error {
	onDisk := s.snapshot().stored
	if onDisk == nil {
		return nil
	}
	offsets, err := onDisk.offsets.Load()
	var times []byte
	if err == nil {
		times, err = onDisk.times.Load()
	}
	if errors.Is(err, record.ErrCorrupt) {
		_, err = s.rescan()
		return err
	}
	if err != nil {
		return err
	}
	return s.useIndexes(offsets, times)
}

// useIndexes replaces the indexes on disk by ones in memory.
func (s *Segment) useIndexes(offsets index.Offsets, times index.Times) error {
	s.mu.Lock()
	onDisk := s.contents.stored
	s.contents.stored, s.contents.offsets, s.contents.times = nil, offsets, times
	s.mu.Unlock()
	return onDisk.close()
}
