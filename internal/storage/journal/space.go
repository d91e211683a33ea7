package journal

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	firstFileBytes = 64 << 10
	mostGrowth     = 1 << 20 // at a time, since appends wait meanwhile
	// A file that fills sooner than this grows. So a broker that writes little keeps a small journal.
	quickFill = 5 * time.Second
	// retryAfter spaces out tries at making or growing the files, and resyncAfter those at syncing a log that could not be.
	retryAfter  = time.Minute
	resyncAfter = time.Second
	syncWorkers = 16
)

func (j *Journal) mostFileBytes() int64 { return j.cfg.MaxBytes() / 2 }

// create makes both files durable before any log joins, so that one that is missing later is damage.
func (j *Journal) create() {
	size := min(firstFileBytes, j.mostFileBytes())
	j.wanted = false
	binary.BigEndian.PutUint64(j.salt[:], rand.Uint64()|1<<63)
	var admitted bool
	err := j.unlocked(func() error {
		done, err := j.cfg.Admit(2 * size)
		if admitted = err == nil; !admitted {
			return err
		}
		defer done()
		data := make([]byte, size)
		copy(data, sidefile.Encode(fileKind, j.salt[:]))
		for i, path := range pathsIn(j.cfg.Dir) {
			if j.files[i].File, err = j.cfg.FS.Open(path, vfs.Create); err == nil {
				err = writeAndSync(j.files[i].File, data, 0)
			}
			if err != nil {
				return err
			}
		}
		return j.cfg.FS.SyncDir(j.cfg.Dir)
	})
	if err != nil {
		if j.retryAt = time.Now().Add(resyncAfter); admitted {
			j.giveUp("cannot make the journal", err)
		}
		return
	}
	for i := range j.files {
		j.files[i].size, j.files[i].members = size, map[*Member]struct{}{}
	}
	j.phase, j.generation, j.oldest, j.announced, j.position, j.began = ready, 1, 1, 1, firstBlock, time.Now()
}

func writeAndSync(f vfs.File, data []byte, position int64) error {
	if _, err := f.WriteAt(data, position); err != nil {
		return err
	}
	return f.Sync()
}

// giveUp retires a journal that cannot have its space. No entry is harmed.
func (j *Journal) giveUp(what string, cause error) {
	j.retryAt = time.Now().Add(retryAfter)
	j.retireLocked()
	j.mu.Unlock()
	j.cfg.Logger.Warn(what+", so each partition syncs by itself for now", "dir", j.cfg.Dir, "cause", cause)
	j.mu.Lock()
}

// cramped reports whether the present file may run out before the next block is synced.
func (j *Journal) cramped() bool {
	return j.room() < max(j.refused, min(j.files[j.generation%2].size/4, mostGrowth/2))
}

// makeRoom returns the step that makes room, or nil if there is none for now.
func (j *Journal) makeRoom() func(*Journal) {
	present, other := &j.files[j.generation%2], &j.files[(j.generation+1)%2]
	free, mayGrow := j.announced == j.generation, j.mayRetry()
	switch {
	case mayGrow && present.size < j.mostFileBytes() && (!free || time.Since(j.began) < quickFill):
		return func(j *Journal) { j.grow(present) }
	case !free:
		return nil
	case mayGrow && other.size < min(present.size, mostGrowth, j.mostFileBytes()):
		return func(j *Journal) { j.grow(other) }
	}
	return (*Journal).nextGeneration
}

// grow writes zeros. Overwriting them later costs half as much as filling space that is only allocated.
func (j *Journal) grow(f *file) {
	size := f.size
	j.refused = 0
	by := min(size, mostGrowth, j.mostFileBytes()-size)
	var admitted, written bool
	err := j.unlocked(func() error {
		done, err := j.cfg.Admit(by)
		if admitted = err == nil; !admitted {
			return err
		}
		defer done()
		zeros := make([]byte, min(by, firstFileBytes))
		for at := int64(0); at < by; at += int64(len(zeros)) {
			if _, err := f.WriteAt(zeros[:min(by-at, int64(len(zeros)))], size+at); err != nil {
				return err
			}
		}
		written = true
		return f.Sync()
	})
	switch {
	case err == nil:
		f.size += max(by, 0)
	case written:
		j.fail(pending{}, true, err)
	case admitted:
		j.giveUp("the journal cannot grow", err)
	default:
		j.retryAt = time.Now().Add(resyncAfter)
	}
}

// nextGeneration ends the present file with an empty block, and goes on in the other, which a synced block has
// called unneeded. Meanwhile the open block may take more entries, so it must fit in either.
func (j *Journal) nextGeneration() {
	if written, err := j.writeBlock(nil); err != nil {
		j.fail(pending{}, written, err)
	} else if other := j.files[(j.generation+1)%2]; int64(len(j.open.data)) > other.size/2 {
		j.commit()
	} else {
		j.generation, j.position, j.began, j.refused = j.generation+1, firstBlock, time.Now(), 0
	}
}

// checkpoint syncs the segments that the generation before covers, beside the appends.
func (j *Journal) checkpoint() {
	covered := j.files[j.oldest%2].members
	if len(covered) == 0 {
		j.oldest = j.generation
		return
	}
	j.inBackground(slices.Collect(maps.Keys(covered)), Log.Sync, func(m *Member) { delete(covered, m) })
}

func (j *Journal) retireIfReady() {
	if j.phase == ready {
		j.retireLocked()
	}
}

func (j *Journal) retireLocked() {
	j.phase, j.resyncAt = retiring, time.Time{}
	j.startWork()
}

// finishRetiring has the members leave, and then removes the files.
func (j *Journal) finishRetiring() {
	_ = j.unlocked(j.closeFiles) // no block follows, and an open file would keep a dead disk from being unmounted
	if len(j.members) > 0 {
		j.inBackground(slices.Collect(maps.Values(j.members)), Log.Leave, func(*Member) {})
	} else if j.unlocked(j.remove) != nil {
		j.resyncAt = time.Now().Add(resyncAfter)
	} else {
		j.phase, j.removedAt = absent, time.Now()
	}
}

// inBackground makes a call on each member's log, and then calls done, under the lock, for those that succeeded. A log
// that is closed or has stopped keeps its entries until it is opened again.
func (j *Journal) inBackground(members []*Member, call func(Log) error, done func(*Member)) {
	j.syncing = true
	was := j.phase
	go func() {
		var calls errgroup.Group
		var noDescriptor bool
		calls.SetLimit(syncWorkers)
		for _, m := range members {
			calls.Go(func() error {
				j.mu.Lock()
				defer j.mu.Unlock()
				l := m.log
				if l == nil {
					return record.ErrClosed
				}
				err := j.unlocked(func() error { return call(l) })
				if err == nil {
					done(m)
				}
				noDescriptor = noDescriptor || logdir.NeverBegan(err)
				return err
			})
		}
		err := calls.Wait()
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.syncing = false; err != nil && j.phase == was && len(j.members) > 0 {
			j.resyncAt = time.Now().Add(resyncAfter)
		}
		if noDescriptor && j.phase == retiring { // the log runs on, and its appends may be waiting for this sync
			time.AfterFunc(resyncAfter, func() {
				j.mu.Lock()
				defer j.mu.Unlock()
				j.startWork()
			})
		}
		j.startWork()
		j.changed.Broadcast()
	}()
}

func (j *Journal) closeFiles() (err error) {
	for i := range j.files {
		if f := j.files[i].File; f != nil {
			err, j.files[i].File = errors.Join(err, f.Close()), nil
		}
	}
	return err
}

// remove may be cut short anywhere: no log's state refers to the files any more.
func (j *Journal) remove() error {
	_ = j.closeFiles() // nothing in them is wanted
	j.Reader.Forget()
	for _, path := range pathsIn(j.cfg.Dir) {
		if err := j.cfg.FS.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return j.cfg.FS.SyncDir(j.cfg.Dir)
}
