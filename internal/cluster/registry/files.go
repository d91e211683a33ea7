package registry

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	copyKind     = "REGC"
	maxCopyBytes = 256 << 20
	spareBytes   = 4 << 10
	looks        = 20
)

// files is the default Store: two copies, each a sequence number and the state. They are overwritten in place, one
// after the other, so that one is always whole, and so that a full disk can still hold an election.
type files struct {
	fs       vfs.FS
	dir      string
	sequence uint64
	worse    int // the copy that is older or damaged, and so is overwritten first
}

func (f *files) path(i int) string { return filepath.Join(f.dir, datadir.MetadataFiles[i]) }

// Load tries again if both copies are bad, since a reader beside a writer may catch each in turn half written.
func (f *files) Load(context.Context) (newest []byte, err error) {
	for range looks {
		if newest, err = f.load(); !errors.Is(err, record.ErrCorrupt) {
			break
		}
	}
	return newest, err
}

// check reads a copy until it is whole, or has been bad at every look.
func (f *files) check(i int) (err error) {
	for range looks {
		if _, _, err = f.read(i); !errors.Is(err, record.ErrCorrupt) {
			break
		}
	}
	return err
}

// unchanged reports whether both copies begin with the sequence number that was loaded.
func (f *files) unchanged() bool {
	for i := range datadir.MetadataFiles {
		file, err := f.fs.Open(f.path(i), vfs.ReadOnly)
		if err != nil {
			return false
		}
		var sequence [8]byte
		_, err = file.ReadAt(sequence[:], sidefile.Overhead-8) // the frame's checksum comes last
		if errors.Join(err, file.Close()) != nil || binary.BigEndian.Uint64(sequence[:]) != f.sequence {
			return false
		}
	}
	return true
}

func (f *files) load() (newest []byte, err error) {
	var damage error
	f.sequence = 0
	for i := range datadir.MetadataFiles {
		sequence, state, err := f.read(i)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, record.ErrCorrupt):
			damage = errors.Join(damage, err)
		case err != nil:
			return nil, err
		case sequence > f.sequence:
			newest, f.sequence, f.worse = state, sequence, 1-i
		}
	}
	if newest == nil {
		return nil, damage
	}
	return newest, nil
}

func (f *files) read(i int) (sequence uint64, state []byte, err error) {
	data, err := vfs.ReadFile(f.fs, f.path(i), maxCopyBytes)
	if err != nil {
		return 0, nil, err
	}
	if data, err = sidefile.Decode(copyKind, data); err == nil && len(data) < 8 {
		err = record.ErrCorrupt
	}
	if err != nil {
		return 0, nil, fmt.Errorf("%s: %w", f.path(i), err)
	}
	return binary.BigEndian.Uint64(data), data[8:], nil
}

func (f *files) Save(_ context.Context, state []byte) error {
	f.sequence++
	data := sidefile.Encode(copyKind, append(binary.BigEndian.AppendUint64(nil, f.sequence), state...))
	for range datadir.MetadataFiles {
		if err := f.write(f.path(f.worse), data); err != nil {
			return err
		}
		f.worse = 1 - f.worse
	}
	return nil
}

func (f *files) write(path string, data []byte) (err error) {
	roomy := func() []byte { return append(data[:len(data):len(data)], make([]byte, len(data)/2+2*spareBytes)...) }
	file, err := f.fs.Open(path, vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) { // a first copy that was torn would pass for damage
		return vfs.WriteFile(f.fs, path, roomy())
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return err
	}
	cramped := size < int64(len(data)+len(data)/4+spareBytes)
	if cramped {
		_, err = file.WriteAt(roomy(), 0)
	}
	if !cramped || errors.Is(err, vfs.ErrDiskFull) {
		_, err = file.WriteAt(data, 0)
	}
	if err != nil {
		return err
	}
	return file.Sync()
}
