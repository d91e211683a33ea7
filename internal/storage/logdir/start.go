package logdir

import (
	"errors"

	"github.com/partlog/partlog/vfs"
)

// Start gives the offset that the start marker names, or 0.
//
// The marker is an empty file that repeats the state's start, which nothing else
// could tell once the state file is lost. It may lag, but is never ahead.
func (l Listing) Start() (start int64) {
	for _, n := range l {
		if n.Ending == Start {
			start = n.Base
		}
	}
	return start
}

// MarkStart leaves one marker, for a start that is durable already. It syncs nothing.
func (l Listing) MarkStart(fsys vfs.FS, dir string, start int64) error {
	old, marker := Name{Base: l.Start(), Ending: Start}, Name{Base: start, Ending: Start}
	switch {
	case old == marker:
	case l.Has(old):
		if err := fsys.Rename(old.In(dir), marker.In(dir)); err != nil {
			return err
		}
	default:
		file, err := fsys.Open(marker.In(dir), vfs.Create)
		if err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
	}
	return l.removeMarkers(fsys, dir, old.Base)
}

// removeMarkers removes all but the one for the offset spared.
func (l Listing) removeMarkers(fsys vfs.FS, dir string, spared int64) error {
	for _, n := range l {
		if n.Ending == Start && n.Base != spared {
			if err := remove(fsys, n.In(dir)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Obsolete names the files that the move of the start from an offset leaves behind:
// those of the segments with these bases, and the marker. The marker moves last, so if
// it lags, an earlier move may have left files too. Then Obsolete lists the whole folder.
func Obsolete(fsys vfs.FS, dir string, from int64, bases []int64) (Listing, error) {
	marker := Name{Base: from, Ending: Start}
	if _, err := fsys.Size(marker.In(dir)); err != nil {
		return List(fsys, dir)
	}
	names := Listing{marker}
	for _, base := range bases {
		names = append(names, Files(base, false)...)
	}
	names = names.withKeys(fsys, dir, bases...)
	names.sort()
	return names, nil
}

// Empty frees the room that a segment's batches take, and keeps the file.
func Empty(fsys vfs.FS, dir string, base int64) error {
	file, err := fsys.Open(Name{Base: base, Ending: Log}.In(dir), vfs.ReadWrite)
	if err != nil {
		return ignoreMissing(err)
	}
	return errors.Join(file.Truncate(0), file.Close())
}
