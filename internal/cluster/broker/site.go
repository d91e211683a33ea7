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

// A site is one folder name on one broker. Its worker, which runs only while there is work, brings the folder and
// the replica in it to what the metadata says. So a stalled disk call holds up no other partition, and a topic's
// folder is gone before its namesake's is made.
type site struct {
	broker *broker
	key    string
	hosted atomic.Pointer[hosted]

	// The fleet's lock guards these.
	want           *Slot    // nil: nothing belongs here
	leftovers      []string // folders to remove if nothing is assigned to them
	trouble        error    // why it cannot serve
	dirty, running bool
	retry          *time.Timer

	// These belong to the worker.
	slot     *Slot // what it has reported on
	missing  election.Opening
	failures int
}

func (s *site) topic() string { return s.key[:strings.LastIndexByte(s.key, '-')] }

// poke has the worker look again. The caller holds the fleet's lock.
func (s *site) poke() {
	s.dirty = true
	if !s.running && s.broker.ctx.Err() == nil {
		s.running = true
		s.broker.working[s.topic()]++
		go s.work()
	}
}

func (s *site) lockAndPoke() {
	s.broker.fleet.mu.Lock()
	defer s.broker.fleet.mu.Unlock()
	s.poke()
}

func (s *site) stopRetry() {
	if s.retry != nil {
		s.retry.Stop()
		s.retry = nil
	}
}

func (s *site) work() {
	b, f := s.broker, s.broker.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	for s.dirty && b.ctx.Err() == nil {
		s.dirty = false
		s.stopRetry()
		want, leftovers := s.want, s.leftovers
		f.mu.Unlock()
		err := b.pass(b.ctx, registry.TaskTimeout)
		if err == nil {
			leftovers, err = s.step(want, leftovers)
		}
		failed := err != nil && b.ctx.Err() == nil
		if failed && s.failures == 0 {
			f.Logger.Error("replica failed, and will be tried again", "broker", b.id, "folder", s.key, "error", err)
		}
		f.mu.Lock()
		if s.leftovers = leftovers; failed && b.ctx.Err() == nil {
			s.retry = time.AfterFunc(wake.Backoff(s.failures, 10*time.Millisecond, 30*time.Second), s.lockAndPoke)
			s.failures++
		} else {
			s.failures = 0
		}
	}
	s.running = false
	if b.working[s.topic()]--; b.working[s.topic()] == 0 {
		delete(b.working, s.topic())
	}
	if s.want == nil && s.slot == nil && len(s.leftovers) == 0 && b.sites[s.key] == s {
		delete(b.sites, s.key)
	}
	f.broadcast()
}

// step does what the metadata asks for now, and returns the leftovers that are still there.
func (s *site) step(want *Slot, leftovers []string) ([]string, error) {
	if s.slot != nil && s.slot != want {
		leftovers = append(leftovers, s.slot.String())
		s.closeReplica()
		s.broker.session.Report(s.slot.key, election.Report{})
		s.setTrouble(nil)
		s.missing = election.Opening{}
	}
	s.slot = want
	var failed error
	leftovers = slices.DeleteFunc(leftovers, func(name string) bool {
		if want != nil && name == want.String() { // opening it sees to that
			return true
		}
		err := s.onDisk(func() error { return s.broker.sweep(name) })
		failed = errors.Join(failed, err)
		return err == nil
	})
	if want != nil {
		failed = errors.Join(failed, s.serve())
	}
	return leftovers, failed
}

// onDisk runs one of the broker's bounded disk jobs.
func (s *site) onDisk(job func() error) error {
	if err := s.broker.disk.Acquire(s.broker.ctx, 1); err != nil {
		return err
	}
	defer s.broker.disk.Release(1)
	return s.watched(job)
}

// watched takes the broker's registration for as long as a job that the controller waits for is overdue.
func (s *site) watched(job func() error) error {
	overdue := time.AfterFunc(registry.TaskTimeout, func() { s.broker.suspend("its disk does not answer") })
	err := job()
	if !overdue.Stop() {
		s.broker.session.Resume()
	}
	return err
}

func (s *site) setTrouble(err error) {
	s.broker.fleet.mu.Lock()
	changed := (err == nil) != (s.trouble == nil)
	s.trouble = err
	s.broker.fleet.mu.Unlock()
	if changed {
		s.slot.Wake()
	}
}

func (s *site) closeReplica() {
	f := s.broker.fleet
	f.mu.Lock()
	h := s.hosted.Swap(nil)
	if h != nil {
		h.slot.depose(h, lastEpoch)
	}
	f.mu.Unlock()
	if h == nil {
		return
	}
	if err := h.close(); err != nil {
		f.Logger.Warn("replica did not close cleanly", "replica", h.String(), "error", err)
	}
}
