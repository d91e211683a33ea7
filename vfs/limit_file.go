package vfs

import (
	"errors"
	"syscall"
)

type limitedMapping struct{ handle }

func (m *limitedMapping) View(f func(data []byte)) error {
	if err := m.pin(OpRead); err != nil {
		return err
	}
	defer m.unpin()
	return m.real.(Mapping).View(f)
}

type limitedFile struct{ handle }

func (f *limitedFile) ReadAt(p []byte, off int64) (int, error) {
	if err := f.pin(OpRead); err != nil {
		return 0, err
	}
	defer f.unpin()
	return f.real.(File).ReadAt(p, off)
}

func (f *limitedFile) Size() (int64, error) {
	if err := f.pin(OpSize); err != nil {
		return 0, err
	}
	defer f.unpin()
	return f.real.(File).Size()
}

func (f *limitedFile) beginChange(op Op) error {
	if err := f.pin(op); err != nil {
		return err
	}
	err := f.failed()
	if err != nil {
		f.unpin()
	}
	return err
}

// endChange marks the file only after the change, since a sync that began
// before then may have missed it.
func (f *limitedFile) endChange() {
	if f.mode != ReadOnly && !f.dirty.Load() {
		f.dirty.Store(true)
	}
	f.unpin()
}

func (f *limitedFile) grewTo(end int64) {
	for size := f.file.size.Load(); end > size; size = f.file.size.Load() {
		if f.file.size.CompareAndSwap(size, end) {
			f.owner.bytes.Add(end - size)
			return
		}
	}
}

func (f *limitedFile) WriteAt(p []byte, off int64) (int, error) {
	if err := f.beginChange(OpWrite); err != nil {
		return 0, err
	}
	defer f.endChange()
	n, err := f.real.(File).WriteAt(p, off)
	if n > 0 {
		f.grewTo(off + int64(n))
	}
	return n, err
}

func (f *limitedFile) Truncate(size int64) error {
	if err := f.beginChange(OpTruncate); err != nil {
		return err
	}
	defer f.endChange()
	err := f.real.(File).Truncate(size)
	if err == nil {
		f.owner.bytes.Add(size - f.file.size.Swap(size))
	}
	return err
}

func (f *limitedFile) Allocate(size int64) error {
	if err := f.beginChange(OpAllocate); err != nil {
		return err
	}
	defer f.endChange()
	err := f.real.(File).Allocate(size)
	if err == nil {
		f.grewTo(size)
	} else if info, err := f.real.describe(); err == nil {
		f.grewTo(info.size) // it may have got part of the way
	}
	return err
}

func (f *limitedFile) Sync() error {
	_, err := f.SyncUnchecked()
	return err
}

// PutAsideUnsynced spares the file a sync each time that it gives up its descriptor. The system may forget a lost write
// while no descriptor is open, so the owner must sync by SyncUnchecked, and read its bytes back when told to.
func (f *limitedFile) PutAsideUnsynced() { f.ownerChecks.Store(true) }

// SyncUnchecked is Sync, and reports whether the file was put aside unsynced since the last one.
func (f *limitedFile) SyncUnchecked() (readBack bool, err error) {
	if err := f.pin(OpSync); err != nil {
		// With no descriptor to be had, the sync that it got when it was put aside will do.
		if (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)) && f.synced.Load() && !f.dirty.Load() && !f.closedDirty.Load() {
			return false, f.failed()
		}
		return false, err
	}
	defer f.unpin()
	if err := f.failed(); err != nil {
		return false, err
	}
	f.dirty.Store(false)
	f.synced.Store(true)
	return f.closedDirty.Swap(false), f.real.(File).Sync()
}
