package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/diskwatch"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/vfs"
)

// StartAll starts every broker, and returns once each partition has a leader or is known to be offline.
func (s *Set) StartAll(ctx context.Context) error {
	ids := make([]int, len(s.running))
	for id := range ids {
		ids[id] = id
	}
	s.Headroom.SetBytes(s.Budget.HeadroomBytes(len(ids)))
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
	if s.Registry.View().CheckBroker(id) == nil {
		s.stopStarting(id)
	}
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
// If ctx ends while the disk is awaited, the rest goes on in the background.
func (s *Set) stop(ctx context.Context, id int, then func(closing error) error) error {
	b, err := s.beginChange(ctx, id)
	if err != nil {
		return err
	}
	if b != nil {
		if err = b.session.Drain(ctx); err != nil {
			err = fmt.Errorf("hand over broker %d's partitions: %w", id, err)
		}
	}
	if b == nil || err != nil {
		s.endChange(id)
		return err
	}
	s.halt(b)
	return s.Calls.Detach(ctx, func() error {
		defer s.endChange(id)
		return then(s.release(b))
	})
}

// changeBroker lets one start or stop at a time have a broker id.
func (s *Set) changeBroker(ctx context.Context, id int, change func(*Broker) error) error {
	b, err := s.beginChange(ctx, id)
	if err != nil {
		return err
	}
	defer s.endChange(id)
	return change(b)
}

// beginChange returns the broker if it runs.
func (s *Set) beginChange(ctx context.Context, id int) (*Broker, error) {
	if err := errors.Join(s.Registry.View().CheckBroker(id), s.CheckWritable(ctx)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, func() bool { return !s.changing[id] }); err != nil {
		return nil, err
	}
	s.changing[id] = true
	return s.running[id].Load(), nil
}

func (s *Set) endChange(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changing[id] = false
	s.broadcast()
}

func (s *Set) startAgain(ctx context.Context, id int) error {
	if s.latest[id].Load().Hung() { // the call may yet change its folder
		return fmt.Errorf("start broker %d: %w", id, ErrHung)
	}
	return s.start(ctx, id)
}

// start starts those brokers whose folders can be used, and tries the others again in the background. It fails if
// that is none.
func (s *Set) start(ctx context.Context, ids ...int) error {
	found, failures := make([][]string, len(s.running)), make([]error, len(s.running))
	var listing sync.WaitGroup
	for _, id := range ids {
		b := newBroker(s, id)
		s.DiskWatch.Listen(b.dir, b)
		s.latest[id].Store(b)
		listing.Go(func() {
			if found[id], failures[id] = Try(ctx, s, b.listFolder, id); failures[id] != nil {
				failures[id] = fmt.Errorf("start broker %d: %w", id, failures[id])
				b.cancel()
				if diskwatch.Failure(failures[id]) && !b.Hung() && ctx.Err() == nil || errors.Is(failures[id], fs.ErrNotExist) {
					b.health.unstarted.Store(new(failures[id]))
				}
			}
		})
	}
	listing.Wait()
	ids = slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return failures[id] != nil })
	if len(ids) == 0 {
		return errors.Join(failures...)
	}
	if err := s.FS.SyncDir(s.Dir); err != nil { // a run that was killed may have left names unsynced
		return err
	}
	// A folder may have changed while its broker was down. If another broker runs, the last measure will do.
	if err := s.Budget.Measure(func() (int64, error) { return s.measure(ctx, ids) }); err != nil && len(s.Running()) == 0 {
		return err
	}
	for id, err := range failures {
		if err != nil {
			s.Logger.Error("the broker is down, and will be tried again", "broker", id, "error", err)
			s.keepStarting(id)
		}
	}
	return s.join(ctx, ids, found)
}

// listFolder makes the broker's folder ready, and returns the replicas' folders in it.
func (b *Broker) listFolder() ([]string, error) {
	disk := b.set.FS
	answered := b.set.DiskWatch.Watch(b.dir)
	err := vfs.MkdirAll(disk, b.dir)
	if answered(); err != nil {
		return nil, err
	}
	names, err := datadir.ListReplicas(disk, b.dir)
	if err == nil {
		err = b.openJournal(names)
	}
	if err == nil && b.set.Budget != nil { // what cannot be measured must not be written to
		_, err = datadir.MeasureBroker(disk, b.dir)
	}
	if err != nil {
		return nil, err
	}
	if err := b.set.Headroom.Make(b.dir); err != nil {
		b.set.Logger.Warn("the disk has no room for the broker's headroom file", "broker", b.ID, "error", err)
	}
	return names, nil
}

// keepStarting tries to start a broker until it runs, or is stopped on purpose.
func (s *Set) keepStarting(id int) {
	ctx, cancel := context.WithCancel(context.Background())
	s.mu.Lock()
	s.restarts[id] = cancel
	s.mu.Unlock()
	go func() {
		for tries := 0; wake.Sleep(ctx, wake.Backoff(tries, time.Second, longestRetry)) == nil && s.Start(ctx, id) != nil; {
			tries++
		}
	}()
}

func (s *Set) stopStarting(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.restarts[id]; cancel != nil {
		cancel()
	}
}

// join puts brokers into service. found has each one's replica folders, by id.
func (s *Set) join(ctx context.Context, ids []int, found [][]string) error {
	brokers, ready := make([]*Broker, len(ids)), make([]func(), len(ids))
	for i, id := range ids {
		b := s.latest[id].Load()
		brokers[i], ready[i] = b, func() { _ = b.ready(b.ctx, NoTimeout) } // one that has stopped is not the controller
	}
	for i, session := range s.Registry.Join(ids, ready, s.Recheck) {
		brokers[i].mu.Lock()
		brokers[i].session = session
		brokers[i].mu.Unlock()
	}
	s.mu.Lock()
	for _, b := range brokers {
		s.running[b.ID].Store(b)
	}
	for _, p := range s.Partitions("") {
		p.assign()
	}
	for _, b := range brokers {
		for _, name := range found[b.ID] {
			b.changeFolder(name, func(f *folder) { f.leftovers = append(f.leftovers, name) })
		}
	}
	err := s.await(ctx, func() bool { // however long a recovery takes
		return !slices.ContainsFunc(brokers, func(b *Broker) bool { return b.busy("") && !b.Stalled() && !b.Hung() })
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
	b.health.probes.Wait()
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
func (s *Set) Close(halted func()) error {
	s.BeginClose()
	s.Registry.Close()
	for id := range s.running {
		s.stopStarting(id)
	}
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
	errs := make([]error, len(running))
	var releasing sync.WaitGroup // side by side, so that a hung disk keeps no other from being synced
	for i, b := range running {
		releasing.Go(func() { errs[i] = s.release(b) })
	}
	releasing.Wait()
	s.Calls.Wait()
	s.restoreFormat()
	return errors.Join(errs...)
}
