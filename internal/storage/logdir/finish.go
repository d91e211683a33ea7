package logdir

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// ErrNotSwapped reports that a swap was refused while the old segments were still whole.
var ErrNotSwapped = errors.New("the old segments are kept")

// Finish durably carries out a state's pending change. The state must be durable
// first: then a crash at any line is mended by running Finish again. None of the
// steps needs room on the disk.
//
// After an error that is [InUse], Finish can be run again later. If the error also
// matches [ErrNotSwapped], the swap can be given up instead.
func Finish(fsys vfs.FS, dir string, s State) error {
	names, err := List(fsys, dir)
	if err != nil {
		return err
	}
	f := folder{fsys, dir, names}
	switch s.Pending {
	case Cut:
		err = f.cut(s.Active, s.Bytes)
	case Reset:
		err = f.reset()
	case Swap:
		err = f.swap(s.SwapBase, s.SwapNext)
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

type folder struct {
	fs    vfs.FS
	dir   string
	names Listing
}

func (f folder) reset() error {
	if err := f.names.Remove(f.fs, f.dir, func(Name) bool { return true }); err != nil {
		return err
	}
	if err := f.names.removeMarkers(f.fs, f.dir, -1); err != nil {
		return err
	}
	return remove(f.fs, filepath.Join(f.dir, EpochsName))
}

// unseal comes before any change to a log file: a read-only open cannot finish
// the change, and would take a seal that disagrees with the file for damage.
func (f folder) unseal(base int64) error {
	names := Files(base, false)
	if keys := (Name{Base: base, Ending: Keys}); f.names.Has(keys) {
		names = append(names, keys)
	}
	if err := names.Remove(f.fs, f.dir, func(n Name) bool { return n.Ending != Log }); err != nil {
		return err
	}
	return f.fs.SyncDir(f.dir)
}

func (f folder) cut(base, bytes int64) error {
	if err := f.names.Remove(f.fs, f.dir, func(n Name) bool { return n.Base > base }); err != nil {
		return err
	}
	if err := f.unseal(base); err != nil {
		return err
	}
	file, err := f.fs.Open(Name{Base: base, Ending: Log}.In(f.dir), vfs.ReadWrite)
	if err != nil {
		return ignoreMissing(err)
	}
	if err = file.Truncate(bytes); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (f folder) swap(base, next int64) error {
	staged := Files(base, true)
	if f.names.Has(staged[0]) {
		if err := f.replaceLog(staged[0]); err != nil {
			return err
		}
	}
	// Until the new log file has its name for good, a read-only open needs the old set whole.
	if err := f.fs.SyncDir(f.dir); err != nil {
		return err
	}
	for _, n := range staged[1:] {
		if !f.names.Has(n) {
			continue
		}
		if err := ignoreMissing(f.install(n)); err != nil {
			return err
		}
	}
	return f.names.Remove(f.fs, f.dir, func(n Name) bool { return n.Base > base && n.Base < next })
}

// replaceLog puts the old seal back if it is refused. Indexes can be rebuilt, but a segment's age is only there.
func (f folder) replaceLog(staged Name) error {
	sealPath := Name{Base: staged.Base, Ending: Seal}.In(f.dir)
	seal, err := vfs.ReadFile(f.fs, sealPath, maxSealBytes)
	if ignoreMissing(err) != nil && !errors.Is(err, record.ErrTooLarge) && !InUse(err) {
		return err
	}
	if err = f.unseal(staged.Base); err == nil {
		err = f.install(staged)
	}
	if !InUse(err) {
		return err
	}
	if len(seal) > 0 {
		if file, failed := f.fs.Open(sealPath, vfs.Create); failed == nil {
			_, _ = file.WriteAt(seal, 0) // a seal that is torn or lost is rebuilt
			_ = file.Close()
		}
	}
	return fmt.Errorf("%w: %w", ErrNotSwapped, err)
}

const maxSealBytes = 1 << 20

func (f folder) install(staged Name) error {
	return f.fs.Rename(staged.In(f.dir), Name{Base: staged.Base, Ending: staged.Ending}.In(f.dir))
}
