package broker

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/wake"
)

// A folder is one replica folder's name on one broker. Its worker, which runs only while there is work, brings the
// folder and the replica in it to what the metadata says. So a stalled disk call holds up no other partition, and a
// deleted topic's folder is gone before that of a new topic with the same name is made.
type folder struct {
	broker  *Broker
	key     string
	replica atomic.Pointer[Replica]
	failure atomic.Pointer[error] // why it cannot serve

	// The broker's lock guards these.
	assigned       *Partition // nil: nothing belongs here
	leftovers      []string   // spellings of the name to remove, if the metadata proves them obsolete
	dirty, running bool
	retry          *time.Timer

	// These belong to the worker.
	partition *Partition       // the one that it has reported on
	unopened  election.Opening // what it has reported while it cannot open the replica
	failures  int
	reopening reopening
}

func (f *folder) topic() string { return f.key[:strings.LastIndexByte(f.key, '-')] }

// schedule has the worker look at the folder again.
func (f *folder) schedule() {
	f.broker.mu.Lock()
	defer f.broker.mu.Unlock()
	f.scheduleLocked()
}

func (f *folder) scheduleLocked() {
	f.dirty = true
	if !f.running && f.broker.ctx.Err() == nil {
		f.running = true
		f.broker.working[f.topic()]++
		go f.work()
	}
}

func (f *folder) stopRetry() {
	if f.retry != nil {
		f.retry.Stop()
		f.retry = nil
	}
}

func (f *folder) retryAfter(pause time.Duration) {
	f.stopRetry()
	f.retry = time.AfterFunc(pause, f.schedule)
}

func (f *folder) work() {
	b := f.broker
	defer b.set.announce()
	b.mu.Lock()
	defer b.mu.Unlock()
	for f.dirty && b.ctx.Err() == nil {
		f.dirty = false
		f.stopRetry()
		assigned, leftovers := f.assigned, f.leftovers
		f.leftovers = nil
		b.mu.Unlock()
		err := b.ready(b.ctx, registry.TaskTimeout)
		if err == nil {
			leftovers, err = f.step(assigned, leftovers)
		}
		failed := err != nil && b.ctx.Err() == nil
		if failed && f.failures == 0 {
			b.set.Logger.Error("replica failed, and will be tried again", "broker", b.ID, "folder", f.key, "error", err)
		}
		b.mu.Lock()
		if f.leftovers = append(f.leftovers, leftovers...); failed && b.ctx.Err() == nil {
			f.retryAfter(wake.Backoff(f.failures, firstRetry, longestRetry))
			f.failures++
		} else {
			f.failures = 0
		}
	}
	f.running = false
	if b.working[f.topic()]--; b.working[f.topic()] == 0 {
		delete(b.working, f.topic())
	}
	if f.assigned == nil && f.partition == nil && len(f.leftovers) == 0 && b.folders[f.key] == f {
		delete(b.folders, f.key)
	}
}

// step does what the metadata asks for now, and returns the leftovers that are still there.
func (f *folder) step(assigned *Partition, leftovers []string) ([]string, error) {
	if f.partition != nil && f.partition != assigned {
		leftovers = append(leftovers, f.partition.String())
		f.closeReplica()
		f.broker.session.Report(f.partition.Key, election.Report{})
		f.setFailure(nil)
		f.unopened, f.reopening = election.Opening{}, reopening{}
	}
	f.partition = assigned
	var failed error
	leftovers = slices.DeleteFunc(leftovers, func(name string) bool {
		if assigned != nil && name == assigned.String() { // opening the replica removes what is obsolete
			return true
		}
		err := f.onDisk(func() error { return f.broker.sweep(name) })
		failed = errors.Join(failed, err)
		f.broker.releaseJournal(name)
		return err == nil
	})
	if assigned != nil {
		failed = errors.Join(failed, f.serve())
		f.broker.releaseJournal(assigned.String())
	}
	return leftovers, failed
}

// onDisk runs a job as one of the broker's diskWorkers.
func (f *folder) onDisk(job func() error) error {
	if err := f.broker.disk.Acquire(f.broker.ctx, 1); err != nil {
		return err
	}
	defer f.broker.disk.Release(1)
	return f.withTimeout(job)
}

// withTimeout runs a job that the controller waits for. While it is overdue, the broker is suspended.
func (f *folder) withTimeout(job func() error) error {
	overdue := wake.After(registry.TaskTimeout, func() { f.broker.Suspend("its disk does not answer") })
	err := job()
	if !overdue.Stop() {
		f.broker.Resume()
	}
	return err
}

func (f *folder) setFailure(err error) {
	var failure *error
	if err != nil {
		failure = &err
	}
	if was := f.failure.Swap(failure); (was == nil) != (err == nil) {
		f.partition.wake()
	}
}

func (f *folder) closeReplica() {
	r := f.replica.Load()
	if r == nil {
		return
	}
	r.depose()
	f.replica.Store(nil)
	if err := r.close(); err != nil {
		f.broker.set.Logger.Warn("replica did not close cleanly", "replica", r.String(), "error", err)
	}
}
