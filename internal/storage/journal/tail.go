package journal

import (
	"errors"
	"io"

	"github.com/partlog/partlog/vfs"
)

// Replay writes the tail into its segment's file, from a position on. The caller syncs the file.
func (t *Tail) Replay(disk vfs.FS, path string, from int64) (err error) {
	file, err := disk.Open(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, r := range t.Runs {
		if skip := max(0, from-r.Position); skip < int64(len(r.Data)) {
			if _, err := file.WriteAt(r.Data[skip:], r.Position+skip); err != nil {
				return err
			}
		}
	}
	return nil
}

// Contradicts reports whether the file has other bytes than the tail's. A power cut leaves only zeros in their place,
// so those were written after the tail was taken back.
func (t *Tail) Contradicts(disk vfs.FS, path string) (differs bool, err error) {
	file, err := disk.Open(path, vfs.ReadOnly)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, r := range t.Runs {
		stored := make([]byte, len(r.Data))
		n, err := file.ReadAt(stored, r.Position)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		for i, b := range stored[:n] {
			if b != 0 && b != r.Data[i] {
				return true, nil
			}
		}
	}
	return false, nil
}

// Overlay returns a disk on which the file at path reads as it would after Replay. It changes nothing.
func (t *Tail) Overlay(disk vfs.FS, path string) vfs.FS { return overlay{disk, path, t} }

type overlay struct {
	vfs.FS
	path string
	tail *Tail
}

func (o overlay) Size(path string) (int64, error) {
	size, err := o.FS.Size(path)
	if path == o.path {
		size = max(size, o.tail.End.Bytes)
	}
	return size, err
}

func (o overlay) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := o.FS.Open(path, mode)
	if err != nil || path != o.path {
		return file, err
	}
	return overlaidFile{file, o.tail}, nil
}

type overlaidFile struct {
	vfs.File
	tail *Tail
}

func (f overlaidFile) Size() (int64, error) {
	size, err := f.File.Size()
	return max(size, f.tail.End.Bytes), err
}

func (f overlaidFile) ReadAt(p []byte, position int64) (int, error) {
	n, err := f.File.ReadAt(p, position)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(p[n:])
	end := position + int64(len(p))
	for _, r := range f.tail.Runs {
		if from, to := max(position, r.Position), min(end, r.Position+int64(len(r.Data))); from < to {
			copy(p[from-position:], r.Data[from-r.Position:to-r.Position])
		}
	}
	if n = max(n, int(max(0, min(end, f.tail.End.Bytes)-position))); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
