package headroom

import "github.com/partlog/partlog/vfs"

// Open implements [vfs.FS].
func (h *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := h.FS.Open(path, mode)
	if mode == vfs.ReadOnly {
		return f, err
	}
	err = h.retry(path, err, func() (err error) {
		f, err = h.FS.Open(path, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	broker, _ := h.locate(path)
	return &file{File: f, disk: h, reserve: h.reserve(broker), path: path}, nil
}

// Mkdir implements [vfs.FS].
func (h *FS) Mkdir(path string) error {
	call := func() error { return h.FS.Mkdir(path) }
	return h.retry(path, call(), call)
}

// Rename implements [vfs.FS].
func (h *FS) Rename(from, to string) error {
	call := func() error { return h.FS.Rename(from, to) }
	return h.retry(to, call(), call)
}

// A file's failed Sync is never tried again: the system may have dropped the pages.
type file struct {
	vfs.File
	disk    *FS
	reserve *reserve
	path    string
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	if f.reserve.spent.Load() {
		if err := f.disk.admit(f.reserve, f.path); err != nil {
			return 0, err
		}
	}
	if n, err = f.File.WriteAt(p, off); err == nil {
		return n, nil
	}
	err = f.disk.retry(f.path, err, func() error {
		more, err := f.File.WriteAt(p[n:], off+int64(n))
		n += more
		return err
	})
	return n, err
}

// Allocate is never vital: the writes that follow may fit where it does not.
func (f *file) Allocate(size int64) error {
	if f.reserve.spent.Load() {
		if err := f.disk.restore(f.reserve, f.path); err != nil {
			return err
		}
	}
	return f.File.Allocate(size)
}
