// Package logdir knows the files in a log's folder: their names, the formats of
// those that belong to no segment, and how to finish a change to several of them.
//
// The state file holds two slots, at bytes 0 and 4096. Each is a side file frame
// around sixteen big-endian 64-bit numbers: a serial, flags (1: clean, 2: gaps,
// 4: rewritten, 8: producers), and then the other fields of [State] in their order.
//
//	+--------+-------+-------+-----------+-----+----------+
//	| serial | flags | Start | Committed | ... | SwapNext |
//	+--------+-------+-------+-----------+-----+----------+
//
// The epochs file is one frame around a serial and the history, oldest first.
//
//	+--------+-------+-------+-------+-------+-----+
//	| serial | epoch | start | epoch | start | ... |
//	|   8    |   4   |   8   |   4   |   8   |     |
//	+--------+-------+-------+-------+-------+-----+
package logdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/partlog/partlog/vfs"
)

// The endings of a segment's files.
const (
	Log       = ".log"
	Index     = ".index"
	TimeIndex = ".timeindex"
	Seal      = ".seal"
	// Keys is the key index, which only a segment that has been read by key has.
	Keys = ".keys"
	// Staged follows one of the others while a replacement is being written.
	Staged = ".cleaned"
	// Damaged holds the bytes that a repair took out of the segment.
	Damaged = ".damaged"
	// Start is the marker that is named for the log's start. See [Listing.Start].
	Start = ".start"
)

// The files of the log as a whole.
const (
	StateName  = "partlog.state"
	EpochsName = "partlog.epochs"
	LockName   = "partlog.lock"
	TornName   = "partlog.torn"
	// The producers' state as of the last roll, and of the last Close. A follower often cuts its log between the two.
	RollSnapshotName  = "partlog.producers.0"
	CloseSnapshotName = "partlog.producers.1"
)

// SnapshotNames are the files that hold the producers' state.
var SnapshotNames = []string{RollSnapshotName, CloseSnapshotName}

const digits = 20

// Name is the name of one of a segment's files.
type Name struct {
	Base   int64
	Ending string
	Staged bool
}

// In gives the file's path in dir.
func (n Name) In(dir string) string {
	name := fmt.Sprintf("%0*d%s", digits, n.Base, n.Ending)
	if n.Staged {
		name += Staged
	}
	return filepath.Join(dir, name)
}

// With gives the name of the same segment's file with another ending.
func (n Name) With(ending string) Name {
	n.Ending = ending
	return n
}

// Parse recognises exactly the names that [Name.In] makes.
func Parse(name string) (Name, bool) {
	if len(name) <= digits {
		return Name{}, false
	}
	base, err := strconv.ParseUint(name[:digits], 10, 63)
	ending, staged := strings.CutSuffix(name[digits:], Staged)
	n := Name{Base: int64(base), Ending: ending, Staged: staged}
	return n, err == nil && (n.ofSegment() || !staged && (ending == Damaged || ending == Start))
}

func (n Name) ofSegment() bool {
	return n.Ending == Log || n.Ending == Index || n.Ending == TimeIndex || n.Ending == Seal || n.Ending == Keys
}

// Listing is the segment files of a folder, in the order of their bases.
type Listing []Name

// List finds the segment files in dir.
func List(fsys vfs.FS, dir string) (Listing, error) {
	entries, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	var names Listing
	for _, e := range entries {
		if n, ok := Parse(e.Name); ok && !e.Dir {
			names = append(names, n)
		}
	}
	return names, nil
}

func (l Listing) sort() {
	slices.SortStableFunc(l, func(a, b Name) int { return cmp.Compare(a.Base, b.Base) })
}

// Bases gives the base of each log file.
func (l Listing) Bases() []int64 {
	var bases []int64
	for _, n := range l {
		if n.Ending == Log && !n.Staged {
			bases = append(bases, n.Base)
		}
	}
	return bases
}

// BaseFor gives the base of the last segment at or below an offset that has any file left, or else the offset.
func (l Listing) BaseFor(offset int64) int64 {
	for _, n := range slices.Backward(l) {
		if n.Base <= offset && n.ofSegment() && n.Ending != Keys && !n.Staged {
			return n.Base
		}
	}
	return offset
}

// Has reports whether the folder holds a file.
func (l Listing) Has(n Name) bool {
	i := sort.Search(len(l), func(i int) bool { return l[i].Base >= n.Base })
	for ; i < len(l) && l[i].Base == n.Base; i++ {
		if l[i] == n {
			return true
		}
	}
	return false
}

// Remove deletes the segments' files that doomed picks: never the marker, nor what a repair set aside.
// After one that is [InUse] it goes on with the log files alone: they take the room, and each refusal takes time.
func (l Listing) Remove(fsys vfs.FS, dir string, doomed func(Name) bool) (refusal error) {
	for _, n := range l {
		if !n.ofSegment() || !doomed(n) || refusal != nil && n.Ending != Log {
			continue
		}
		if err := remove(fsys, n.In(dir)); InUse(err) {
			refusal = err
		} else if err != nil {
			return err
		}
	}
	return refusal
}

// Files gives the names of a segment's four files, the log file first.
func Files(base int64, staged bool) Listing {
	n := Name{Base: base, Staged: staged}
	return Listing{n.With(Log), n.With(Index), n.With(TimeIndex), n.With(Seal)}
}

// withKeys adds the key indexes that a folder holds for some segments. Most folders have none.
func (l Listing) withKeys(fsys vfs.FS, dir string, bases ...int64) Listing {
	for _, base := range bases {
		n := Name{Base: base, Ending: Keys}
		if _, err := fsys.Size(n.In(dir)); err == nil {
			l = append(l, n)
		}
	}
	return l
}

// RemoveSegment deletes a segment's files.
func RemoveSegment(fsys vfs.FS, dir string, base int64, staged bool) error {
	return Files(base, staged).Remove(fsys, dir, func(Name) bool { return true })
}

// RemoveAll durably deletes every file that a log makes, and no other.
func RemoveAll(fsys vfs.FS, dir string) error {
	names, err := List(fsys, dir)
	if err != nil {
		return err
	}
	var paths []string
	for _, n := range names {
		paths = append(paths, n.In(dir))
	}
	for _, name := range SnapshotNames {
		paths = append(paths, filepath.Join(dir, name), filepath.Join(dir, name+".tmp"))
	}
	// The state goes after the segments, so that half a removal opens as damage.
	for _, name := range []string{EpochsName, EpochsName + ".tmp", TornName, StateName, LockName} {
		paths = append(paths, filepath.Join(dir, name))
	}
	for _, path := range paths {
		if err := remove(fsys, path); err != nil {
			return err
		}
	}
	return fsys.SyncDir(dir)
}

func remove(fsys vfs.FS, path string) error { return ignoreMissing(fsys.Remove(path)) }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
