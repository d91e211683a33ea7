package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/vfs"
)

// StartAll starts every broker, and returns once each partition has a leader or is known to be offline.
func (s *Set) StartAll(ctx context.Context) error {
	ids := make([]int, len(s.running))
	for id := range ids {
		ids[id] = id
	}
	s.Headroom.SetBytes(s.Budget.HeadroomBytes(len(ids)))
	if err := s.Budget.Measure(s.measure); err != nil {
		return err
	}
	return s.start(ctx, ids...)
}

// Start starts a broker, unless it runs, and gives its replicas a moment to catch up.
func (s *Set) Start(ctx context.Context, id int) error {
	return s.changeBroker(ctx, id, func(b *Broker) error {
		if b != nil {
			return nil
		}
		return s.startAgain(ctx, id)
	})
}

// Stop hands a broker's leaderships over and stops it, unless it is down.
func (s *Set) Stop(ctx context.Context, id int) error {
	return s.stop(ctx, id, func(closing error) error { return errors.Join(closing, s.awaitElections(ctx)) })
}

// Restart is for a broker whose files were removed, so it ignores the errors of closing them. The end of ctx never
// leaves the broker down.
func (s *Set) Restart(ctx context.Context, id int) error {
	return s.stop(ctx, id, func(error) error {
		s.Logger.Warn("restarting a broker whose files were removed", "broker", id)
		return s.startAgain(context.WithoutCancel(ctx), id)
	})
}

// stop drains and closes a running broker. then gets the error of the closing, before the id can be started again.
func (s *Set) stop(ctx context.Context, id int, then func(closing error) error) error {
	return s.changeBroker(ctx, id, func(b *Broker) error {
		if b == nil {
			return nil
		}
		if err := b.session.Drain(ctx); err != nil {
			return fmt.Errorf("hand over broker %d's partitions: %w", id, err)
		}
		s.halt(b)
		return then(s.release(b))
	})
}

// changeBroker lets one start or stop at a time have a broker id.
func (s *Set) changeBroker(ctx context.Context, id int, change func(*Broker) error) error {
	if err := errors.Join(s.Registry.View().CheckBroker(id), s.CheckWritable(ctx)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, func() bool { return !s.changing[id] }); err != nil {
		return err
	}
	s.changing[id] = true
	s.mu.Unlock()
	err := change(s.running[id].Load())
	s.mu.Lock()
	s.changing[id] = false
	s.broadcast()
	return err
}

func (s *Set) startAgain(ctx context.Context, id int) error {
	_ = s.Budget.Measure(s.measure) // its folder may have changed while it was down; if this fails, so does the start
	return s.start(ctx, id)
}

func (s *Set) start(ctx context.Context, ids ...int) error {
	brokers, found, ready := make([]*Broker, len(ids)), make([][]string, len(ids)), make([]func(), len(ids))
	for i, id := range ids {
		b := newBroker(s, id)
		err := vfs.MkdirAll(s.FS, b.dir)
		if err == nil {
			found[i], err = datadir.ListReplicas(s.FS, b.dir)
		}
		if err == nil {
			err = b.openJournal(found[i])
		}
		if err != nil {
			return fmt.Errorf("start broker %d: %w", id, err)
		}
		brokers[i], ready[i] = b, func() { _ = b.ready(b.ctx, NoTimeout) } // one that has stopped is not the controller
	}
	if err := s.FS.SyncDir(s.Dir); err != nil { // a run that was killed may have left names unsynced
		return err
	}
	for i, session := range s.Registry.Join(ids, ready, s.announce) {
		brokers[i].session = session
		if err := s.Headroom.Make(brokers[i].dir); err != nil {
			s.Logger.Warn("the disk has no room for the broker's headroom file", "broker", ids[i], "error", err)
		}
	}
	s.mu.Lock()
	for _, b := range brokers {
		s.running[b.ID].Store(b)
	}
	for _, p := range s.Partitions("") {
		p.assign()
	}
	for i, b := range brokers {
		for _, name := range found[i] {
			b.changeFolder(name, func(f *folder) { f.leftovers = append(f.leftovers, name) })
		}
	}
	err := s.await(ctx, func() bool { // however long a recovery takes
		return !slices.ContainsFunc(brokers, func(b *Broker) bool { return b.busy("") && !b.Stalled() })
	})
	s.mu.Unlock()
	if err == nil {
		err = s.awaitElections(ctx)
	}
	if err == nil {
		s.awaitCatchUp(ctx, ids)
	}
	return err
}

// halt takes a broker out of service at once. Its files stay open until release.
func (s *Set) halt(b *Broker) {
	b.cancel()
	s.mu.Lock()
	s.running[b.ID].CompareAndSwap(b, nil)
	b.mu.Lock()
	for _, f := range b.folders {
		f.stopRetry()
		if r := f.replica.Load(); r != nil {
			r.depose()
		}
		if p := f.assigned; p != nil {
			p.folders.Store(new(slices.DeleteFunc(slices.Clone(*p.folders.Load()), func(other *folder) bool { return other == f })))
		}
	}
	b.mu.Unlock()
	s.broadcast()
	s.mu.Unlock()
	b.session.Leave()
	wakeAll(s.Partitions(""))
}

// release waits for a halted broker's disk calls, and closes its replicas.
func (s *Set) release(b *Broker) error {
	s.mu.Lock()
	for b.busy("") {
		_ = s.changed.Wait(context.Background(), &s.mu) // only a context fails it
	}
	s.mu.Unlock()
	b.mu.Lock()
	folders := slices.Collect(maps.Values(b.folders))
	b.mu.Unlock()
	errs := make([]error, len(folders))
	var closing errgroup.Group
	closing.SetLimit(diskWorkers)
	for i, f := range folders {
		if r := f.replica.Swap(nil); r != nil {
			closing.Go(func() error {
				errs[i] = r.close()
				return nil
			})
		}
	}
	_ = closing.Wait() // errs has them all
	defer s.journalReaders[b.ID].Forget()
	return errors.Join(errors.Join(errs...), b.journal.Close())
}

// BeginClose makes every call fail with ErrClosed from now on.
func (s *Set) BeginClose() { s.closed.Store(true) }

// Close stops the brokers and closes their replicas. The controller stops first, so that no broker is taken for failed.
// halted is called before the wait for the disk.
func (s *Set) Close(halted func()) (err error) {
	s.BeginClose()
	s.Registry.Close()
	s.mu.Lock()
	s.broadcast()
	for slices.Contains(s.changing, true) {
		_ = s.changed.Wait(context.Background(), &s.mu) // only a context fails it
	}
	s.mu.Unlock()
	running := s.Running()
	for _, b := range running {
		s.halt(b)
	}
	wakeAll(s.Partitions(""))
	halted()
	for _, b := range running {
		err = errors.Join(err, s.release(b))
	}
	s.restoreFormat()
	return err
}
