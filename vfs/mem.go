package vfs

import (
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Mem is a disk in memory that fails on demand. It keeps what is cached apart
// from what is durable, starts no goroutine and reads no clock. Its root
// exists, and relative paths start there. Use [NewMem] to make one.
type Mem struct {
	mu      sync.Mutex
	root    *memNode
	inodes  uint64
	journal journal
	moves   int // counts renames, after which handles work out their paths again
	handles map[*memHandle]struct{}

	kills     int
	graves    map[string]grave
	fills     []*fill
	intercept func(Call) error
	failIn    int
	failWith  error
}

// memNode is a file or a folder.
type memNode struct {
	inode   uint64
	life    int64 // the last Kill that reached it, so that Limit revives no dead handle
	place   place // where it is, or was last
	removed bool
	opens   int // live handles
	locked  bool

	content                     // of a file
	entries map[string]*memNode // of a folder; nil for a file
	pending map[string]*change  // of a folder: the latest change to each name since its sync
}

// place is a name in a folder.
type place struct {
	dir  *memNode
	name string
}

func (p place) node() *memNode {
	if p.dir == nil {
		return nil
	}
	return p.dir.entries[p.name]
}

func (n *memNode) isDir() bool { return n.entries != nil }

func (n *memNode) path() string {
	if n.place.dir == nil {
		return "/"
	}
	return path.Join(n.place.dir.path(), n.place.name)
}

// NewMem returns an empty disk.
func NewMem() *Mem {
	return &Mem{
		root:    &memNode{entries: map[string]*memNode{}},
		handles: map[*memHandle]struct{}{},
		graves:  map[string]grave{},
	}
}

// absolute is the one spelling of a path that Mem works with.
func absolute(name string) string {
	if name = filepath.ToSlash(name); !strings.HasPrefix(name, "/") {
		name = "/" + name
	}
	return path.Clean(name)
}

// within reports whether name is dir or lies below it. Both are absolute.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// locate finds a path's place and what is there, which may be nothing. The root has no place.
func (m *Mem) locate(name string) (place, *memNode, error) {
	var at place
	node := m.root
	if name = absolute(name); name == "/" {
		return at, node, nil
	}
	for part := range strings.SplitSeq(name[1:], "/") {
		switch {
		case node == nil:
			return place{}, nil, fs.ErrNotExist
		case !node.isDir():
			return place{}, nil, syscall.ENOTDIR
		case len(part) > 255:
			return place{}, nil, syscall.ENAMETOOLONG
		}
		at = place{node, part}
		node = at.node()
	}
	return at, node, nil
}

func (m *Mem) find(name string) (*memNode, error) {
	_, node, err := m.locate(name)
	if err == nil && node == nil {
		err = fs.ErrNotExist
	}
	return node, err
}

func (m *Mem) findDir(name string) (*memNode, error) {
	node, err := m.find(name)
	if err == nil && !node.isDir() {
		return nil, syscall.ENOTDIR
	}
	return node, err
}

func (m *Mem) findFile(name string, mode Mode) (*memNode, error) {
	at, node, err := m.locate(name)
	switch {
	case mode > Create:
		return nil, errMode
	case err != nil:
		return nil, err
	case node == nil && mode == Create:
		return m.create(at, nil), nil
	case node == nil:
		return nil, fs.ErrNotExist
	case node.isDir():
		return nil, syscall.EISDIR
	}
	return node, nil
}

func (m *Mem) create(at place, entries map[string]*memNode) *memNode {
	m.inodes++
	node := &memNode{inode: m.inodes, entries: entries}
	m.journal.apply(&change{node: node, to: at})
	return node
}

// do runs one call on a path, unless a fault stops it.
func (m *Mem) do(op Op, name string, call func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.admit(Call{Op: op, Path: name})
	if err == nil {
		err = call()
	}
	return pathError(op, name, err)
}

// Open implements [FS].
func (m *Mem) Open(path string, mode Mode) (f File, err error) {
	err = m.do(OpOpen, path, func() error {
		node, err := m.findFile(path, mode)
		if err == nil {
			f = &memFile{memHandle: m.newHandle(OpOpen, path, node), mode: mode}
		}
		return err
	})
	return f, err
}

// Map implements [FS].
func (m *Mem) Map(path string) (mapping Mapping, err error) {
	err = m.do(OpMap, path, func() error {
		node, err := m.findFile(path, ReadOnly)
		if err == nil {
			err = checkMappable(node.size)
		}
		if err == nil {
			mapping = &memMapping{memHandle: m.newHandle(OpMap, path, node), size: node.size}
		}
		return err
	})
	return mapping, err
}

// Lock implements [FS].
func (m *Mem) Lock(path string) (lock io.Closer, err error) {
	err = m.do(OpLock, path, func() error {
		node, err := m.findDir(path)
		if err != nil {
			node, err = m.findFile(path, Create)
		}
		if err != nil {
			return err
		}
		if node.locked {
			return ErrLocked
		}
		node.locked = true
		lock = m.newHandle(OpLock, path, node)
		return nil
	})
	return lock, err
}

// Mkdir implements [FS].
func (m *Mem) Mkdir(path string) error {
	return m.do(OpMkdir, path, func() error {
		at, node, err := m.locate(path)
		switch {
		case err != nil:
			return err
		case node != nil:
			return fs.ErrExist
		case m.room(absolute(path)) <= 0:
			return syscall.ENOSPC
		}
		m.create(at, map[string]*memNode{})
		return nil
	})
}

// List implements [FS].
func (m *Mem) List(dir string) (entries []Entry, err error) {
	err = m.do(OpList, dir, func() error {
		node, err := m.findDir(dir)
		if err != nil {
			return err
		}
		entries = make([]Entry, 0, len(node.entries))
		for name, child := range node.entries {
			entries = append(entries, Entry{Name: name, Dir: child.isDir()})
		}
		return nil
	})
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// Size implements [FS].
func (m *Mem) Size(path string) (int64, error) {
	info, err := m.stat(path)
	return info.size, err
}

func (m *Mem) stat(path string) (info pathInfo, err error) {
	err = m.do(OpSize, path, func() error {
		node, err := m.find(path)
		if err == nil {
			info = pathInfo{size: node.size, dir: node.isDir()}
		}
		return err
	})
	return info, err
}

// Rename implements [FS].
func (m *Mem) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.admit(Call{Op: OpRename, Path: from, To: to})
	if err == nil {
		err = m.rename(from, to)
	}
	return renameError(from, to, err)
}

func (m *Mem) rename(from, to string) error {
	node, err := m.find(from)
	if err != nil {
		return err
	}
	at, old, err := m.locate(to)
	switch {
	case err != nil:
		return err
	case old != nil && old.isDir():
		return fs.ErrExist
	case old == node:
		return nil
	case within(absolute(to), absolute(from)):
		return syscall.EINVAL
	case old != nil && node.isDir():
		return syscall.ENOTDIR
	}
	m.journal.apply(&change{node: node, from: node.place, to: at, replaced: old})
	m.moves++
	if old != nil {
		m.reclaim(old)
	}
	return nil
}

// Remove implements [FS].
func (m *Mem) Remove(path string) error {
	return m.do(OpRemove, path, func() error {
		node, err := m.find(path)
		switch {
		case err != nil:
			return err
		case len(node.entries) > 0:
			return syscall.ENOTEMPTY
		case node == m.root:
			return syscall.EBUSY
		}
		m.journal.apply(&change{node: node, from: node.place})
		m.reclaim(node)
		return nil
	})
}

// SyncDir implements [FS].
func (m *Mem) SyncDir(dir string) error {
	return m.do(OpSyncDir, dir, func() error {
		node, err := m.findDir(dir)
		if err == nil {
			node.commitNames()
		}
		return err
	})
}
