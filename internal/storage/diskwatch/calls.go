package diskwatch

import "github.com/partlog/partlog/vfs"

// Open implements [vfs.FS].
func (w *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	at := w.locate(path)
	calls := at.begin()
	f, err := w.FS.Open(path, mode)
	if at.end(calls, vfs.OpOpen, err) != nil || at.disk == nil {
		return f, err
	}
	return &file{f, at}, nil
}

// Map implements [vfs.FS].
func (w *FS) Map(path string) (vfs.Mapping, error) {
	return watched(w.locate(path), vfs.OpMap, func() (vfs.Mapping, error) { return w.FS.Map(path) })
}

// List implements [vfs.FS].
func (w *FS) List(path string) ([]vfs.Entry, error) {
	return watched(w.locate(path), vfs.OpList, func() ([]vfs.Entry, error) { return w.FS.List(path) })
}

// Size implements [vfs.FS].
func (w *FS) Size(path string) (int64, error) {
	return watched(w.locate(path), vfs.OpSize, func() (int64, error) { return w.FS.Size(path) })
}

// Mkdir implements [vfs.FS].
func (w *FS) Mkdir(path string) error {
	return w.locate(path).watch(vfs.OpMkdir, func() error { return w.FS.Mkdir(path) })
}

// Rename implements [vfs.FS].
func (w *FS) Rename(path, to string) error {
	return w.locate(path).watch(vfs.OpRename, func() error { return w.FS.Rename(path, to) })
}

// Remove implements [vfs.FS].
func (w *FS) Remove(path string) error {
	return w.locate(path).watch(vfs.OpRemove, func() error { return w.FS.Remove(path) })
}

// SyncDir implements [vfs.FS].
func (w *FS) SyncDir(path string) error {
	return w.locate(path).watch(vfs.OpSyncDir, func() error { return w.FS.SyncDir(path) })
}

type file struct {
	vfs.File
	at place
}

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	return watched(f.at, vfs.OpRead, func() (int, error) { return f.File.ReadAt(p, off) })
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	return watched(f.at, vfs.OpWrite, func() (int, error) { return f.File.WriteAt(p, off) })
}

func (f *file) Size() (int64, error) { return watched(f.at, vfs.OpSize, f.File.Size) }

func (f *file) Sync() error { return f.at.watch(vfs.OpSync, f.File.Sync) }

func (f *file) Truncate(size int64) error {
	return f.at.watch(vfs.OpTruncate, func() error { return f.File.Truncate(size) })
}

func (f *file) Allocate(size int64) error {
	return f.at.watch(vfs.OpAllocate, func() error { return f.File.Allocate(size) })
}

func (p place) watch(op vfs.Op, call func() error) error {
	calls := p.begin()
	return p.end(calls, op, call())
}

func watched[T any](at place, op vfs.Op, call func() (T, error)) (T, error) {
	calls := at.begin()
	result, err := call()
	return result, at.end(calls, op, err)
}
