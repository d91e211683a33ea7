package journal

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

// startWork starts the worker, unless it runs or has nothing to do. The caller holds the lock.
func (j *Journal) startWork() {
	if !j.working && j.nextStep() != nil {
		j.working = true
		go j.work()
	}
}

func (j *Journal) work() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for step := j.nextStep(); step != nil; step = j.nextStep() {
		step(j)
	}
	j.working = false
	j.changed.Broadcast()
}

// nextStep returns what is due, or nil. Each step is called with the lock, and lets go of it for its disk calls.
func (j *Journal) nextStep() func(*Journal) {
	live := j.phase == ready && !j.closed
	if live && j.cramped() {
		if step := j.makeRoom(); step != nil {
			return step
		}
	}
	switch {
	case j.flushing, j.phase == retiring && j.open.batches > 0, live && j.announced < j.oldest:
		return (*Journal).commit
	case j.closed || j.syncing:
	case live && j.oldest < j.generation && (j.mayResync() || len(j.files[j.oldest%2].members) == 0):
		return (*Journal).checkpoint
	case j.phase == retiring && j.mayResync():
		return (*Journal).finishRetiring
	case j.phase == absent && j.wanted && j.cfg.MaxBytes() >= LeastBytes && j.mayRetry():
		return (*Journal).create
	}
	return nil
}

func (j *Journal) mayRetry() bool { return j.retryAt.IsZero() || !time.Now().Before(j.retryAt) }

func (j *Journal) mayResync() bool { return j.resyncAt.IsZero() || !time.Now().Before(j.resyncAt) }

// unlocked runs disk calls.
func (j *Journal) unlocked(calls func() error) error {
	j.mu.Unlock()
	defer j.mu.Lock()
	return calls()
}

// commit syncs the open block, once the writers whom the last one released have had a moment to join it.
func (j *Journal) commit() {
	if want := j.company; j.flushing && j.open.batches < want {
		j.mu.Unlock()
		wake.AwaitCompany(want, func() int {
			j.mu.Lock()
			defer j.mu.Unlock()
			return j.open.batches
		})
		j.mu.Lock()
	}
	p := j.open
	j.open, j.flushing = pending{data: j.spare.data[:0], acks: j.spare.acks[:0]}, false
	j.taken++
	for _, a := range p.acks {
		j.files[j.generation%2].members[a.member] = struct{}{}
	}
	written, err := j.writeBlock(p.data)
	if err != nil {
		j.fail(p, written, err)
	} else {
		j.company = p.batches + j.open.batches
		j.mu.Unlock()
		for _, a := range p.acks {
			a.log.Durable(a.next)
		}
		j.mu.Lock()
	}
	clear(p.acks)
	j.spare, j.synced = p, j.taken
	j.changed.Broadcast()
}

// writeBlock writes and syncs a block at the generation's end. With no data, the block only says what is needed.
func (j *Journal) writeBlock(data []byte) (written bool, err error) {
	if len(data) == 0 {
		data = make([]byte, blockHeader)
	}
	b, f := block{generation: j.generation, oldest: j.oldest, position: j.position}, j.files[j.generation%2].File
	j.position += int64(len(data))
	err = j.unlocked(func() error {
		b.seal(data, j.salt)
		if _, err := f.WriteAt(data, b.position); err != nil {
			return err
		}
		written = true
		return f.Sync()
	})
	if err == nil {
		j.announced = b.oldest
	}
	return written, err
}

// fail ends the journal, since no block may follow one that may be torn. The logs with entries in p or in the open
// block stop, as after a failed sync of their own. Only a write that found no room, or no descriptor, leaves them to
// sync their segments.
func (j *Journal) fail(p pending, written bool, cause error) {
	acks := slices.Concat(p.acks, j.open.acks)
	j.open, j.flushing = pending{}, false
	j.taken++
	j.retryAt = time.Now().Add(retryAfter)
	j.retireLocked()
	j.mu.Unlock()
	if written || !errors.Is(cause, vfs.ErrDiskFull) && !logdir.NeverBegan(cause) {
		j.cfg.Logger.Error("the journal has failed", "dir", j.cfg.Dir, "cause", cause)
		for _, a := range acks {
			a.log.Fail(fmt.Errorf("the journal: %w", cause))
		}
	}
	j.mu.Lock()
	j.synced = j.taken
}
