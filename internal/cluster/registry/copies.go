package registry

import (
	"context"
	"errors"
	"io/fs"
	"reflect"

	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Refresh has a read-only registry catch up with the writer's state. Any other is up to date.
func (r *Registry) Refresh() error {
	if !r.cfg.ReadOnly {
		return nil
	}
	ctx := context.Background()
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.deciding && r.closed() == nil {
		if err := r.changed.Wait(ctx, &r.mu); err != nil {
			return err
		}
	}
	if err := r.closed(); err != nil {
		return err
	}
	r.deciding = true
	r.mu.Unlock()
	err := r.reload(ctx)
	r.mu.Lock()
	r.deciding = false
	r.changed.Broadcast()
	return err
}

func (r *Registry) reload(ctx context.Context) error {
	if f, ok := r.store.(*files); ok && f.unchanged() {
		return nil
	}
	v, err := r.load(ctx)
	if err == nil && !reflect.DeepEqual(v, r.View()) {
		r.view.Store(v)
		r.watchers.Call()
	}
	return err
}

// A Fault is a damaged copy of the metadata.
type Fault struct {
	File string
	Err  error
}

// DamagedCopies checks the default store's files.
func (r *Registry) DamagedCopies() (faults []Fault, err error) {
	f, ok := r.store.(*files)
	for i := 0; ok && i < len(datadir.MetadataFiles); i++ {
		if err := f.check(i); errors.Is(err, record.ErrCorrupt) {
			faults = append(faults, Fault{f.path(i), err})
		} else if errors.Is(err, fs.ErrNotExist) {
			faults = append(faults, Fault{f.path(i), errors.Join(record.ErrCorrupt, err)})
		} else if err != nil {
			return nil, err
		}
	}
	return faults, nil
}

// Rewrite saves the state again.
func (r *Registry) Rewrite(ctx context.Context) error {
	return r.Submit(ctx, func(e *Edit) error {
		e.unsaved = true
		return nil
	})
}

// Write stores a View as the metadata of a new cluster in dir.
func Write(ctx context.Context, disk vfs.FS, dir string, v *View) error {
	state, err := encode(v)
	if err != nil {
		return err
	}
	return (&files{fs: disk, dir: dir}).Save(ctx, state)
}
