package logdir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	epochsKind = "PLEP"
	epochSize  = 12
)

// Epoch is a leader epoch, and the first offset that belongs to it.
type Epoch struct {
	Epoch int32
	Start int64
}

// History is a log's epochs, with both fields rising. Its methods return a new
// history and never change the old one, which others may be reading.
type History []Epoch

// Valid reports whether both fields rise.
func (h History) Valid() bool {
	for i, e := range h {
		if e.Start < 0 || i > 0 && (e.Epoch <= h[i-1].Epoch || e.Start <= h[i-1].Start) {
			return false
		}
	}
	return true
}

// Before gives the entries that start below offset.
func (h History) Before(offset int64) History {
	return slices.Clip(h[:sort.Search(len(h), func(i int) bool { return h[i].Start >= offset })])
}

// At gives the epoch that an offset belongs to.
func (h History) At(offset int64) (epoch int32, known bool) {
	if h = h.Before(offset + 1); len(h) == 0 {
		return 0, false
	}
	return h[len(h)-1].Epoch, true
}

// Cover makes the least change after which the offsets [base, next) belong to epoch.
func (h History) Cover(epoch int32, base, next int64) History {
	if last := h.Before(next); len(last) > 0 && last[len(last)-1].Epoch == epoch && last[len(last)-1].Start <= base {
		return h
	}
	var covered History
	add := func(e Epoch) { covered = append(covered.Before(e.Start), e) }
	for _, e := range h {
		if e.Epoch < epoch {
			add(e)
		} else if e.Epoch == epoch {
			base = min(base, e.Start)
		}
	}
	add(Epoch{epoch, base})
	for _, e := range h {
		if e.Epoch > epoch {
			add(Epoch{e.Epoch, max(e.Start, next)})
		}
	}
	return covered
}

// WriteEpochs replaces the epochs file atomically, and syncs the folder.
func WriteEpochs(fsys vfs.FS, dir string, serial int64, h History) error {
	return sidefile.Write(fsys, filepath.Join(dir, EpochsName), epochsKind, encodeEpochs(serial, h))
}

func encodeEpochs(serial int64, h History) []byte {
	body := binary.BigEndian.AppendUint64(nil, uint64(serial))
	for _, e := range h {
		body = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(body, uint32(e.Epoch)), uint64(e.Start))
	}
	return body
}

// ReadEpochs reads the epochs file. One that is missing, damaged or older than
// the serial atLeast is [record.ErrCorrupt].
func ReadEpochs(fsys vfs.FS, dir string, atLeast int64) (serial int64, h History, err error) {
	path := filepath.Join(dir, EpochsName)
	body, err := sidefile.Read(fsys, path, epochsKind)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil, fmt.Errorf("%w: %w", record.ErrCorrupt, err)
	}
	if err != nil {
		return 0, nil, err
	}
	serial, h, ok := decodeEpochs(body)
	switch {
	case !ok:
		return 0, nil, fmt.Errorf("%s: %w: the epochs make no sense", path, record.ErrCorrupt)
	case serial < atLeast:
		return 0, nil, fmt.Errorf("%s: %w: version %d is stale, want %d", path, record.ErrCorrupt, serial, atLeast)
	}
	return serial, h, nil
}

func decodeEpochs(body []byte) (serial int64, h History, ok bool) {
	if len(body) < 8 || (len(body)-8)%epochSize != 0 {
		return 0, nil, false
	}
	for e := range slices.Chunk(body[8:], epochSize) {
		h = append(h, Epoch{int32(binary.BigEndian.Uint32(e)), int64(binary.BigEndian.Uint64(e[4:]))})
	}
	return int64(binary.BigEndian.Uint64(body)), h, h.Valid()
}
