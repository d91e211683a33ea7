package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	startCheckpoint    = "log-start-offset-checkpoint"
	maxCheckpointBytes = 64 << 20
)

// A folder is a partition as a broker stores it. Reading it is stricter than opening a log, which would take damage
// at the end for a torn write, and drop it.
type folder struct {
	fs    vfs.FS
	dir   string
	bases []int64 // of its segments
	start int64
}

// splitFolderName takes <topic>-<partition> apart.
func splitFolderName(dir string) (topic string, number int, ok bool) {
	name := filepath.Base(dir)
	at := strings.LastIndexByte(name, '-')
	n, err := strconv.ParseUint(name[at+1:], 10, 31)
	if at < 1 || err != nil {
		return "", 0, false
	}
	return name[:at], int(n), true
}

func openFolder(fsys vfs.FS, dir string) (*folder, error) {
	entries, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", partlog.ErrNotFound, err)
	} else if err != nil {
		return nil, err
	}
	f := &folder{fs: fsys, dir: dir}
	for _, e := range entries {
		name, ok := logdir.Parse(e.Name)
		switch {
		case strings.HasSuffix(e.Name, ".log.swap"):
			return nil, fmt.Errorf("%s: %w: the broker stopped in the middle of a compaction; start it and stop it cleanly",
				filepath.Join(dir, e.Name), partlog.ErrInvalid)
		case logdir.IsRedpandas(e.Name):
			return nil, fmt.Errorf("%s: %w: %w: it is in Redpanda's format, not Kafka's", filepath.Join(dir, e.Name), partlog.ErrInvalid, errors.ErrUnsupported)
		case ok && name.Ending == logdir.Log && !name.Staged:
			f.bases = append(f.bases, name.Base)
		}
	}
	if len(f.bases) == 0 {
		return nil, fmt.Errorf("%s: %w: it is no partition's folder, since it has no segment", dir, partlog.ErrInvalid)
	}
	checkpoint, err := f.checkpointedStart()
	if err != nil {
		return nil, err
	}
	ours, err := logdir.ReadState(fsys, dir) // in case the folder is a partlog replica's
	f.start = max(f.bases[0], checkpoint, ours.Start)
	return f, err
}

// checkpointedStart finds a start inside a segment, which a broker notes beside its partitions' folders.
func (f *folder) checkpointedStart() (int64, error) {
	topic, number, ok := splitFolderName(f.dir)
	path := filepath.Join(filepath.Dir(f.dir), startCheckpoint)
	file, err := vfs.ReadFile(f.fs, path, maxCheckpointBytes)
	if !ok || errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for line := range strings.Lines(string(file)) {
		if text, found := strings.CutPrefix(line, fmt.Sprintf("%s %d ", topic, number)); found {
			start, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			if err != nil {
				return 0, fmt.Errorf("%s: %w: the line %.300q has no offset", path, partlog.ErrCorrupt, line)
			}
			return start, nil
		}
	}
	return 0, err
}

// scan visits each batch, checked and in order. The batch's memory is reused.
func (f *folder) scan(ctx context.Context, visit func(record.Batch) error) error {
	for i, base := range f.bases {
		s := segmentScan{next: base, limit: math.MaxInt64}
		if i+1 < len(f.bases) {
			s.limit = f.bases[i+1]
		}
		path := logdir.Name{Base: base, Ending: logdir.Log}.In(f.dir)
		file, err := f.fs.Open(path, vfs.ReadOnly)
		if err != nil {
			return err
		}
		if err := errors.Join(s.run(ctx, file, visit), file.Close()); err != nil {
			return fmt.Errorf("%s: at byte %d: %w", path, s.position, err)
		}
	}
	return nil
}

type segmentScan struct {
	in             *bufio.Reader
	position, size int64
	next, limit    int64 // the offsets that the rest of the file may hold
	batch          record.Batch
}

func (s *segmentScan) run(ctx context.Context, file vfs.File, visit func(record.Batch) error) (err error) {
	if s.size, err = file.Size(); err != nil {
		return err
	}
	s.in = bufio.NewReaderSize(io.NewSectionReader(file, 0, s.size), int(min(s.size+record.HeaderSize, fileBufferBytes)))
	for ctx.Err() == nil {
		if found, err := s.read(); !found {
			return err
		}
		if err := visit(s.batch); err != nil {
			return err
		}
		s.position, s.next = s.position+int64(len(s.batch)), s.batch.Next()
	}
	return ctx.Err()
}

func (s *segmentScan) read() (found bool, err error) {
	header, err := s.in.Peek(record.HeaderSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	size, fault := record.Size(header)
	if fault != nil {
		if padding, err := s.onlyZerosLeft(); padding || err != nil {
			return false, err
		}
		return false, fault
	}
	if left := s.size - s.position; int64(size) > left {
		return false, fmt.Errorf("%w: a batch of %d bytes is cut short at %d; was the broker stopped cleanly?", partlog.ErrCorrupt, size, left)
	}
	s.batch = slices.Grow(s.batch[:0], size)[:size]
	if _, err := io.ReadFull(s.in, s.batch); err != nil {
		return false, err
	}
	if err := s.batch.Check(); err != nil {
		return false, err
	}
	// The checksum leaves the base offset out. A segment's offsets lie within 31 bits of each other.
	if b := s.batch; b.Base() < s.next || b.Next() > s.limit || b.Base()-s.next > math.MaxInt32 {
		return false, fmt.Errorf("%w: a batch claims offset %d, where %d is next", partlog.ErrCorrupt, b.Base(), s.next)
	}
	return true, nil
}

// onlyZerosLeft recognises the end of a file, also of one that the broker has preallocated.
func (s *segmentScan) onlyZerosLeft() (bool, error) {
	for {
		switch c, err := s.in.ReadByte(); {
		case errors.Is(err, io.EOF):
			return true, nil
		case err != nil || c != 0:
			return false, err
		}
	}
}
