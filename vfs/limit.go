package vfs

import (
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
)

// Limits bounds what a [Limited] holds open. Zero or less means the default.
type Limits struct {
	// OpenFiles bounds descriptors, not counting locks. A call waits while all
	// of them are inside other calls. Default: a quarter of the process's limit.
	OpenFiles int
	// Mappings bounds mappings, save that one is never taken from under a view,
	// nor waited for. Their bytes are capped too, at 256 MiB on a 32-bit system
	// and 16 GiB otherwise. Default: 1,024.
	Mappings int
}

const (
	defaultMappings = 1024
	maxMappedBytes  = 256 << 20 << (bits.UintSize / 64 * 6)
)

// Limited is an [FS] that hands out any number of files and mappings, and keeps
// only the recently used ones really open. The others are opened again on use.
//
// A file is synced before it is put aside, but for a segment, which checks itself at its next sync. If that fails, its later writes,
// syncs and Close all give the error. Files and mappings follow Rename, as long
// as each path is spelled one way. One whose path was removed or replaced, by
// anyone, gives its old bytes or fs.ErrNotExist, never another file's.
type Limited struct {
	fs    FS
	bytes atomic.Int64

	mu       sync.Mutex // never held across a disk call
	changed  sync.Cond
	waiters  atomic.Int32 // calls that wait for a descriptor
	names    name
	files    pool
	mappings pool
	flushes  int
}

// Limit puts bounds on fs.
func Limit(fs FS, l Limits) *Limited {
	if l.OpenFiles <= 0 {
		l.OpenFiles = max(1, descriptorLimit()/4)
	}
	if l.Mappings <= 0 {
		l.Mappings = defaultMappings
	}
	limited := &Limited{fs: fs, files: pool{limit: l.OpenFiles}, mappings: pool{limit: l.Mappings}}
	limited.changed.L = &limited.mu
	return limited
}

// Bytes gives the net growth of all files through l since Limit, which may be
// negative. A removed file counts until it is closed. Bytes takes no lock.
func (l *Limited) Bytes() int64 { return l.bytes.Load() }

// Open implements [FS].
func (l *Limited) Open(path string, mode Mode) (File, error) {
	f := &limitedFile{handle{owner: l, pool: &l.files, mode: mode}}
	if err := f.open(path); err != nil {
		return nil, err
	}
	return f, nil
}

// Map implements [FS].
func (l *Limited) Map(path string) (Mapping, error) {
	m := &limitedMapping{handle{owner: l, pool: &l.mappings}}
	if err := m.open(path); err != nil {
		return nil, err
	}
	return m, nil
}

// Mkdir implements [FS].
func (l *Limited) Mkdir(path string) error { return l.fs.Mkdir(path) }

// Size implements [FS].
func (l *Limited) Size(path string) (int64, error) { return l.fs.Size(path) }

func (l *Limited) stat(path string) (pathInfo, error) { return l.fs.stat(path) }

// Lock implements [FS].
func (l *Limited) Lock(path string) (io.Closer, error) { return l.fs.Lock(path) }

// List implements [FS].
func (l *Limited) List(dir string) ([]Entry, error) {
	l.takeDescriptor()
	defer l.returnDescriptor()
	return l.fs.List(dir)
}

// SyncDir implements [FS].
func (l *Limited) SyncDir(dir string) error {
	l.takeDescriptor()
	defer l.returnDescriptor()
	return l.fs.SyncDir(dir)
}

// Rename implements [FS].
func (l *Limited) Rename(from, to string) error {
	source, target := l.claimToChange(from, to)
	defer l.endChange(source, target)
	replaced, err := l.sizeBeforeLoss(to)
	if err == nil {
		err = l.fs.Rename(from, to)
	}
	if err != nil || source == target {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lose(target, replaced)
	source.moveTo(target)
	return nil
}

// Remove implements [FS].
func (l *Limited) Remove(path string) error {
	target, _ := l.claimToChange(path, path)
	defer l.endChange(target, target)
	size, err := l.sizeBeforeLoss(path)
	if err == nil {
		err = l.fs.Remove(path)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lose(target, size)
	return nil
}
