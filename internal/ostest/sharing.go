package ostest

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/partlog/partlog/vfs"
)

// WindowsDisk refuses to replace a file that is open, and to remove, replace or shorten one that is mapped.
// It makes no difference whose the handle is.
type WindowsDisk struct {
	vfs.FS

	mu   sync.Mutex
	uses map[*use]struct{}
}

// A grip is how firmly a file is held. Each forbids all that the ones before it do.
type grip int

const (
	opened   grip = iota // it cannot be replaced
	mapped               // nor removed, nor shortened
	unshared             // nor renamed
)

type use struct {
	path string // "" once the file is removed
	grip grip
}

// NewWindowsDisk puts those rules on any disk, so that they are tested everywhere.
func NewWindowsDisk(disk vfs.FS) *WindowsDisk {
	return &WindowsDisk{FS: disk, uses: map[*use]struct{}{}}
}

// Hold has a file in use as a virus scanner or a backup program might, until release.
func (d *WindowsDisk) Hold(path string) (release func()) {
	u := d.begin(path, unshared)
	return func() { d.end(u) }
}

func (d *WindowsDisk) begin(path string, g grip) *use {
	d.mu.Lock()
	defer d.mu.Unlock()
	u := &use{filepath.Clean(path), g}
	d.uses[u] = struct{}{}
	return u
}

func (d *WindowsDisk) end(u *use) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.uses, u)
}

func (d *WindowsDisk) isHeld(path string, least grip) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for u := range d.uses {
		if u.path == filepath.Clean(path) && u.grip >= least {
			return true
		}
	}
	return false
}

func (d *WindowsDisk) moved(from, to string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for u := range d.uses {
		if u.path == filepath.Clean(from) {
			u.path = to
		}
	}
}

// Open implements [vfs.FS].
func (d *WindowsDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return &file{f, d, d.begin(path, opened), path}, nil
}

// Map implements [vfs.FS].
func (d *WindowsDisk) Map(path string) (vfs.Mapping, error) {
	m, err := d.FS.Map(path)
	if err != nil {
		return nil, err
	}
	return &mapping{m, d, d.begin(path, mapped)}, nil
}

// Rename implements [vfs.FS].
func (d *WindowsDisk) Rename(from, to string) error {
	if d.isHeld(from, unshared) || d.isHeld(to, opened) {
		return &os.LinkError{Op: vfs.OpRename.String(), Old: from, New: to, Err: fs.ErrPermission}
	}
	err := d.FS.Rename(from, to)
	if err == nil {
		d.moved(from, filepath.Clean(to))
	}
	return err
}

// Remove implements [vfs.FS].
func (d *WindowsDisk) Remove(path string) error {
	if _, err := d.Size(path); err == nil && d.isHeld(path, mapped) {
		return &fs.PathError{Op: vfs.OpRemove.String(), Path: path, Err: fs.ErrPermission}
	}
	err := d.FS.Remove(path)
	if err == nil {
		d.moved(path, "")
	}
	return err
}

type file struct {
	vfs.File
	disk *WindowsDisk
	use  *use
	path string
}

func (f *file) Truncate(size int64) error {
	if before, err := f.Size(); err == nil && size < before && f.disk.isHeld(f.path, mapped) {
		return &fs.PathError{Op: vfs.OpTruncate.String(), Path: f.path, Err: fs.ErrPermission}
	}
	return f.File.Truncate(size)
}

func (f *file) Close() error {
	defer f.disk.end(f.use)
	return f.File.Close()
}

type mapping struct {
	vfs.Mapping
	disk *WindowsDisk
	use  *use
}

func (m *mapping) Close() error {
	defer m.disk.end(m.use)
	return m.Mapping.Close()
}
