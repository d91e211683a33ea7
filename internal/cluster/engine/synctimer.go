package engine

import (
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/vfs"
)

// A SyncTimer is an FS that times its files' syncs.
type SyncTimer struct {
	vfs.FS
	Syncs, Total, Longest atomic.Int64 // a count, and nanoseconds
}

// Open returns a file whose syncs are timed.
func (t *SyncTimer) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := t.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return timedFile{file, t}, nil
}

type timedFile struct {
	vfs.File
	timer *SyncTimer
}

func (f timedFile) Sync() error {
	start := time.Now()
	err := f.File.Sync()
	took, t := int64(time.Since(start)), f.timer
	t.Syncs.Add(1)
	t.Total.Add(took)
	for longest := t.Longest.Load(); took > longest && !t.Longest.CompareAndSwap(longest, took); {
		longest = t.Longest.Load()
	}
	return err
}
