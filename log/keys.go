package log

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/keyindex"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

func (l *Log) keysPath(s *segment.Segment) string {
	return logdir.Name{Base: s.Base(), Ending: logdir.Keys}.In(l.dir)
}

// OpenKeys maps a segment's key index, until the segment is closed. The caller must check that it is not stale.
func (in inside) OpenKeys(s *segment.Segment) (*keyindex.Table, error) {
	return hidden.Of(s).Keys().Open(in.log.fs, in.log.keysPath(s), s.Base())
}

// SaveKeys replaces a segment's key index, unless the segment has gone. It syncs nothing: a torn file fails its checksum.
func (in inside) SaveKeys(ctx context.Context, s *segment.Segment, data []byte) error {
	l, path := in.log, in.log.keysPath(s)
	if err := l.layout.LockContext(ctx); err != nil {
		return err
	}
	defer l.layout.Unlock()
	if err := l.checkWritable(); err != nil {
		return err
	}
	if !slices.Contains(in.Segments(), s) {
		return l.fail(ErrConflict, "segment %d has been replaced", s.Base())
	}
	hidden.Of(s).Keys().Empty()
	// A new file, because another process may have the old one mapped.
	if err := l.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := l.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = l.fs.Remove(path) // frees the room if it can; err is the cause
	}
	return err
}

// BeforeClose has Close call f while the log can still be written to. It replaces an earlier f.
func (in inside) BeforeClose(f func()) { in.log.beforeClose.Store(&f) }
