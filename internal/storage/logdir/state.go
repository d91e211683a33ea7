package logdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Pending is a change to several files that is decided but may be unfinished.
type Pending = int64

// The changes that [Finish] completes.
const (
	Nothing Pending = iota
	Cut             // the log ends at Bytes in segment Active
	Reset           // the log is empty and has no epochs
	Swap            // the staged segment SwapBase replaces those below SwapNext
)

// State is what a log knows about itself that its segments do not say.
type State struct {
	Clean     bool // the log was closed, and has not changed since
	Gaps      bool // offsets may be missing without any damage
	Rewritten bool // they may be missing in sealed segments, whatever Gaps says
	Producers bool // some batch may have a producer id
	// Journaled says that the broker's journal may have bytes that the active segment lacks, tagged with Rewrites.
	// JournalLost says that it could not be read when they were wanted.
	Journaled, JournalLost bool

	Start, Committed, Cleaned int64

	// The recovery point: segment Active is synced for Bytes bytes, which hold
	// the offsets below Next, and whose batch headers sum to HeaderSum.
	Active, Bytes, Next, HeaderSum int64
	FirstAppend, LastAppend        int64 // of Active, in Unix nanoseconds

	Epochs   int64 // an epochs file with a lower serial is stale
	Rewrites int64 // how often written bytes were taken back, for readers in other processes

	Pending            Pending
	SwapBase, SwapNext int64
}

const (
	stateKind  = "PLST"
	slotStride = 4096 // a disk may tear or lose a whole page
	numbers    = 14
	slotBody   = 8 * (2 + numbers)
	slotSize   = sidefile.Overhead + slotBody
	maxBytes   = 1<<31 - 1
	maxLooks   = 10
)

func (s *State) numbers() [numbers]*int64 {
	return [...]*int64{
		&s.Start, &s.Committed, &s.Cleaned, &s.Active, &s.Bytes, &s.Next, &s.HeaderSum,
		&s.FirstAppend, &s.LastAppend, &s.Epochs, &s.Rewrites, &s.Pending, &s.SwapBase, &s.SwapNext,
	}
}

// flags are the bits of one number, from the lowest.
func (s *State) flags() [6]*bool {
	return [...]*bool{&s.Clean, &s.Gaps, &s.Rewritten, &s.Producers, &s.Journaled, &s.JournalLost}
}

func (s *State) appendSlot(dst []byte, serial uint64) []byte {
	var flags uint64
	for bit, set := range s.flags() {
		if *set {
			flags |= 1 << bit
		}
	}
	body := make([]byte, 0, slotBody)
	body = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(body, serial), flags)
	for _, n := range s.numbers() {
		body = binary.BigEndian.AppendUint64(body, uint64(*n))
	}
	return sidefile.Append(dst, stateKind, body)
}

func decodeSlot(slot []byte) (s State, serial uint64, err error) {
	body, err := sidefile.Decode(stateKind, slot)
	if err != nil {
		return State{}, 0, err
	}
	if len(body) != slotBody {
		return State{}, 0, fmt.Errorf("%w: slot of %d bytes", record.ErrCorrupt, len(body))
	}
	serial, flags := binary.BigEndian.Uint64(body), binary.BigEndian.Uint64(body[8:])
	for bit, set := range s.flags() {
		*set = flags&(1<<bit) != 0
	}
	for i, n := range s.numbers() {
		*n = int64(binary.BigEndian.Uint64(body[8*(2+i):]))
	}
	if min(s.Start, s.Active, s.Bytes, s.SwapBase, s.Pending) < 0 || s.Next < s.Active ||
		s.Bytes > maxBytes || s.Pending > Swap || s.SwapNext < s.SwapBase {
		return State{}, 0, fmt.Errorf("%w: slot makes no sense", record.ErrCorrupt)
	}
	return s, serial, nil
}

// Stored is what a state file was found to hold.
type Stored struct {
	State        // of the newest intact slot
	Found  bool  // a slot is intact
	Fault  error // why one is not, or why there is no file
	serial uint64
}

// ReadState reads the state file. Only I/O errors and a newer format are errors.
func ReadState(fsys vfs.FS, dir string) (Stored, error) {
	path := filepath.Join(dir, StateName)
	f, err := fsys.Open(path, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return Stored{Fault: fmt.Errorf("%w: %w", record.ErrCorrupt, err)}, nil
	}
	if err != nil {
		return Stored{}, err
	}
	defer f.Close()
	// A live writer may be halfway through a slot, so a fault counts once the bytes stand still.
	var last []byte
	for look := 1; ; look++ {
		file := make([]byte, 2*slotStride)
		n, err := f.ReadAt(file, 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return Stored{}, err
		}
		stored, err := decodeState(path, file[:n])
		if stored.Fault == nil || look == maxLooks || bytes.Equal(file, last) {
			return stored, err
		}
		last = file
	}
}

func decodeState(path string, file []byte) (Stored, error) {
	var found Stored
	for slot := range 2 {
		s, serial, err := decodeSlot(file[min(slot*slotStride, len(file)):])
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			return Stored{}, fmt.Errorf("%s: %w", path, err)
		case err != nil:
			found.Fault = fmt.Errorf("%s: slot %d: %w", path, slot, err)
		case !found.Found || serial > found.serial:
			found.State, found.Found, found.serial = s, true, serial
		}
	}
	return found, nil
}

// SyncState makes the state file durable as it reads now.
func SyncState(fsys vfs.FS, dir string) error {
	f, err := fsys.Open(filepath.Join(dir, StateName), vfs.ReadWrite)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// StateFile writes the state, to each slot in turn. It is for one goroutine at a time.
type StateFile struct {
	fs     vfs.FS
	path   string
	file   vfs.File
	serial uint64
	slot   [slotSize]byte
}

// NewStateFile goes on from what was stored. It opens the file on first use.
func NewStateFile(fsys vfs.FS, dir string, from Stored) *StateFile {
	return &StateFile{fs: fsys, path: filepath.Join(dir, StateName), serial: from.serial}
}

// Write overwrites the older slot, so that a torn write leaves the newer one.
// Once both slots exist it needs no room on the disk.
func (f *StateFile) Write(s *State) error {
	if f.file == nil {
		file, err := f.fs.Open(f.path, vfs.Create)
		if err != nil {
			return err
		}
		f.file = file
	}
	serial := f.serial + 1
	if _, err := f.file.WriteAt(s.appendSlot(f.slot[:0], serial), int64(serial%2)*slotStride); err != nil {
		return err
	}
	f.serial = serial
	return nil
}

// Sync makes the writes so far durable.
func (f *StateFile) Sync() error {
	if f.file == nil {
		return nil
	}
	return f.file.Sync()
}

// Close releases the file. A later Write opens it again.
func (f *StateFile) Close() error {
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
