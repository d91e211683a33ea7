package journal

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

// A Reader reads the journal in a broker's folder once for all its logs. It is safe for concurrent use, also beside
// another process that writes the journal.
type Reader struct {
	disk vfs.FS
	dir  string

	lock     wake.Lock
	contents *contents
	asked    map[int64]bool // tags that were known before contents was read
}

// A Query asks for a log's entries.
type Query struct {
	Tag   int64
	Owner int64 // if not 0, it is used in place of Tag
	Runs  bool  // the bytes are wanted too
}

// Found is a journal's answer to a Query.
type Found struct {
	Tail *Tail // nil: there are no entries
	// Damage is an ErrCorrupt if the journal may have held more of the log than Tail has.
	Damage error
}

// NewReader returns a Reader that has read nothing yet.
func NewReader(disk vfs.FS, dir string) *Reader {
	return &Reader{disk: disk, dir: dir, lock: wake.NewLock(), asked: map[int64]bool{}}
}

// Find answers a query. The error is for files that could not be read.
func (r *Reader) Find(q Query) (found Found, err error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if c := r.contents; c != nil && (c.withRuns || !q.Runs) {
		// The log may have joined a journal that was made after the last read.
		if found.Tail, found.Damage = c.find(q); found.Damage == nil || r.asked[q.Tag] || c.withRuns && q.Runs {
			return found, nil
		}
	}
	if err := r.read(q.Runs); err != nil {
		return Found{}, err
	}
	r.asked[q.Tag] = true
	found.Tail, found.Damage = r.contents.find(q)
	return found, nil
}

// Forget frees what was read, and has the next Find read again.
func (r *Reader) Forget() {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.contents = nil
	clear(r.asked)
}

// read takes damage for real only when it is seen twice: a live writer may fill in a block just after it was passed.
func (r *Reader) read(withRuns bool) error {
	const mostLooks = 10
	var before string
	for look := 1; ; look++ {
		c, err := r.readOnce(withRuns)
		if err != nil {
			return err
		}
		if c.damage == nil || c.damage.Error() == before || look == mostLooks {
			r.contents = c
			return nil
		}
		before = c.damage.Error()
	}
}

// readOnce maps the files, so that a reader that wants no runs takes next to no memory.
func (r *Reader) readOnce(withRuns bool) (c *contents, err error) {
	paths := pathsIn(r.dir)
	var inner error
	err = r.view(paths[0], func(first []byte) {
		inner = r.view(paths[1], func(second []byte) { c = parse([2][]byte{first, second}, paths, withRuns) })
	})
	return c, cmp.Or(err, inner)
}

func (r *Reader) view(path string, f func(data []byte)) error {
	m, err := r.disk.Map(path)
	if errors.Is(err, fs.ErrNotExist) {
		f(nil)
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(m.View(f), m.Close())
}

func pathsIn(dir string) [2]string {
	return [2]string{filepath.Join(dir, Files[0]), filepath.Join(dir, Files[1])}
}

// Exists reports whether a broker's folder has any of a journal's files.
func Exists(disk vfs.FS, dir string) (bool, error) {
	for _, path := range pathsIn(dir) {
		if _, err := disk.Size(path); !errors.Is(err, fs.ErrNotExist) {
			return err == nil, err
		}
	}
	return false, nil
}
