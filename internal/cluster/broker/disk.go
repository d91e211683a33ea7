package broker

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

const (
	// probeFile exists for a moment, to show whether a broker's disk takes a write.
	probeFile    = "partlog.probe"
	probeTimeout = 5 * time.Second

	// What has failed is tried again after a pause that doubles between these.
	firstRetry   = 10 * time.Millisecond
	longestRetry = 30 * time.Second
)

// ErrHung is why a call that Try started was left behind.
var ErrHung = errors.New("the broker's disk does not answer")

// diskHealth is what a broker knows of its disk as a whole.
type diskHealth struct {
	failure   atomic.Pointer[error] // of the last probe
	unstarted atomic.Pointer[error] // why its folder could not be listed
	hung      atomic.Bool
	frozen    atomic.Int32  // above 0 while a probe is overdue
	watchers  wake.Watchers // of hung

	// The broker's lock guards these.
	probing, doubted bool
	probes           sync.WaitGroup
}

// DiskFailed implements [diskwatch.Listener]. The replica that met the error gives way at once. A probe then tells
// whether the broker's other replicas should, before their own callers meet it.
func (b *Broker) DiskFailed(name string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil || b.session == nil || name == probeFile {
		return
	}
	if f := b.folders[strings.ToLower(name)]; f != nil {
		if r := f.replica.Load(); r != nil && len(r.Partition.State().Replicas) > 1 && r.fail(err) {
			f.scheduleLocked()
		}
	}
	b.doubtLocked()
}

// doubtLocked has the disk probed once more.
func (b *Broker) doubtLocked() {
	if b.health.doubted = true; !b.health.probing && b.ctx.Err() == nil && b.session != nil {
		b.health.probing = true
		b.health.probes.Go(b.probeUntilSound)
	}
}

// DiskFull implements [diskwatch.Listener].
func (b *Broker) DiskFull(name string) {
	b.mu.Lock()
	f := b.folders[strings.ToLower(name)]
	b.mu.Unlock()
	if f != nil {
		if r := f.replica.Load(); r != nil {
			b.set.OnFull(r)
		}
	}
}

func (b *Broker) probeUntilSound() {
	for failures := 0; b.takeDoubt(failures > 0); {
		overdue := wake.After(probeTimeout, func() { b.noteFrozen(1) })
		err := b.probe()
		if !overdue.Stop() {
			b.noteFrozen(-1)
		}
		if b.setDiskFailure(err); err == nil {
			failures = 0
			continue
		}
		_ = wake.Sleep(b.ctx, wake.Backoff(failures, firstRetry, longestRetry)) // takeDoubt sees ctx end
		failures++
	}
}

func (b *Broker) noteFrozen(change int32) {
	b.health.frozen.Add(change)
	b.set.OnFrozen(b)
}

// Frozen reports whether the broker's whole disk hangs, and not just one call.
func (b *Broker) Frozen() bool { return b.health.frozen.Load() > 0 }

// takeDoubt reports whether another probe is needed.
func (b *Broker) takeDoubt(failing bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.health.probing, b.health.doubted = (b.health.doubted || failing) && b.ctx.Err() == nil, false
	return b.health.probing
}

func (b *Broker) probe() error {
	disk, path := b.set.FS, filepath.Join(b.dir, probeFile)
	file, err := disk.Open(path, vfs.Create)
	if err == nil {
		if _, err = file.WriteAt([]byte{0}, 0); err == nil {
			err = file.Sync()
		}
		err = errors.Join(err, file.Close())
		_ = disk.Remove(path) // the next probe uses it again
	}
	if diskwatch.Failure(err) || errors.Is(err, fs.ErrNotExist) { // then the broker's folder has gone
		return err
	}
	return nil
}

// DiskFailure returns why the broker's disk takes no writes, or nil.
func (b *Broker) DiskFailure() error { return loadError(&b.health.failure) }

func loadError(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}

func (b *Broker) setDiskFailure(err error) {
	if (b.DiskFailure() == nil) == (err == nil) || b.ctx.Err() != nil {
		return
	}
	if b.session.SetDiskFailed(err != nil); err != nil {
		b.set.Logger.Error("the broker's disk has failed, and its replicas give way", "broker", b.ID, "error", err)
		b.health.failure.Store(&err)
		b.journal.Retire()
	} else {
		b.set.Logger.Info("the broker's disk works again", "broker", b.ID)
		b.health.failure.Store(nil)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.folders {
		if r := f.replica.Load(); r != nil && err != nil {
			r.fail(err)
		}
		f.scheduleLocked()
	}
}

// DiskHung implements [diskwatch.Listener]. A lone broker has nobody to give way to.
func (b *Broker) DiskHung(hung bool) {
	b.health.hung.Store(hung)
	b.health.watchers.Call()
	b.mu.Lock()
	changes := b.session != nil && len(b.set.running) > 1 && hung != b.suspendedAsHung
	if changes {
		b.suspendedAsHung = hung
	}
	if hung {
		b.doubtLocked()
	}
	b.mu.Unlock()
	if changes && hung {
		b.Suspend("its disk does not answer")
	} else if changes {
		b.Resume()
	}
	b.set.announce()
}

// Hung reports whether a call to the broker's disk has gone unanswered for about ten seconds.
func (b *Broker) Hung() bool { return b.health.hung.Load() }

// WhileAnswering returns a context that also ends, for the cause ErrHung, once the broker's disk hangs.
func (b *Broker) WhileAnswering(ctx context.Context) (answering context.Context, release func()) {
	answering, cancel := context.WithCancelCause(ctx)
	look := func() {
		if b.Hung() {
			cancel(ErrHung)
		}
	}
	unwatch := b.health.watchers.Add(look)
	look()
	return answering, func() { unwatch(); cancel(nil) }
}

// Try makes calls to the disks of some brokers, and leaves them behind if ctx ends or one of the disks hangs.
func Try[T any](ctx context.Context, s *Set, call func() (T, error), brokers ...int) (none T, err error) {
	for _, id := range brokers {
		if b := s.latest[id].Load(); b != nil {
			var release func()
			ctx, release = b.WhileAnswering(ctx)
			defer release()
		}
	}
	result, err := none, ctx.Err()
	if err == nil {
		result, err = wake.Detached(ctx, &s.Calls, func() (T, error) {
			if err := s.Err(); err != nil { // asked among the calls, so that Close either refuses this one or waits for it
				return *new(T), err
			}
			return call()
		})
	}
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), ErrHung) {
		err = ErrHung
	}
	return result, err
}

// Try is the function of that name for a call to this broker's disk that has no result.
func (b *Broker) Try(ctx context.Context, call func() error) error {
	_, err := Try(ctx, b.set, func() (struct{}, error) { return struct{}{}, call() }, b.ID)
	return err
}

// Unreachable returns why a broker's folder is not worth a try: its disk hangs, or it has just failed to start.
func (s *Set) Unreachable(id int) error {
	b := s.latest[id].Load()
	if b == nil {
		return nil
	} else if b.Hung() {
		return ErrHung
	}
	return loadError(&b.health.unstarted)
}
