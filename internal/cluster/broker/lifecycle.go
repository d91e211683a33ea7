package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/partlog/partlog/vfs"
)

// StartBroker starts a broker, unless it runs, and gives its replicas a moment to catch up.
func (f *Fleet) StartBroker(ctx context.Context, id int) error {
	return f.changeBroker(ctx, id, func(b *broker) error {
		if b != nil {
			return nil
		}
		return f.start(ctx, []int{id})
	})
}

// StopBroker hands a broker's leaderships over and stops it, unless it is down.
func (f *Fleet) StopBroker(ctx context.Context, id int) error {
	return f.stop(ctx, id, func(closing error) error { return errors.Join(closing, f.awaitElections(ctx)) })
}

// restart is for a broker whose files were removed, which closing them would only say again. It never leaves the
// broker down for the sake of a context.
func (f *Fleet) restart(ctx context.Context, id int) error {
	return f.stop(ctx, id, func(error) error {
		f.Logger.Warn("restarting a broker whose files were removed", "broker", id)
		return f.start(context.WithoutCancel(ctx), []int{id})
	})
}

// stop drains and closes a running broker. then gets the error of the closing, while the id is still held.
func (f *Fleet) stop(ctx context.Context, id int, then func(closing error) error) error {
	return f.changeBroker(ctx, id, func(b *broker) error {
		if b == nil {
			return nil
		}
		if err := b.session.Drain(ctx); err != nil {
			return fmt.Errorf("hand over broker %d's partitions: %w", id, err)
		}
		f.halt(b)
		return then(f.release(b))
	})
}

// changeBroker lets one start or stop at a time have a broker id.
func (f *Fleet) changeBroker(ctx context.Context, id int, change func(*broker) error) error {
	if err := errors.Join(f.Err(), f.Registry.View().CheckBroker(id), ctx.Err()); err != nil {
		return err
	}
	if f.Registry.ReadOnly() {
		return errReadOnly
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.await(ctx, func() bool { return !f.changing[id] }); err != nil {
		return err
	}
	f.changing[id] = true
	b := f.brokers[id]
	f.mu.Unlock()
	err := change(b)
	f.mu.Lock()
	f.changing[id] = false
	f.broadcast()
	return err
}

func (f *Fleet) start(ctx context.Context, ids []int) error {
	brokers, folders, pauses := make([]*broker, len(ids)), make([][]string, len(ids)), make([]func(), len(ids))
	for i, id := range ids {
		b := newBroker(f, id)
		err := vfs.MkdirAll(f.FS, b.dir)
		if err == nil {
			folders[i], err = b.listFolders()
		}
		if err != nil {
			return fmt.Errorf("start broker %d: %w", id, err)
		}
		brokers[i], pauses[i] = b, func() { _ = b.pass(b.ctx, noDemand) } // a dead broker has lost the seat
	}
	if err := f.FS.SyncDir(f.Dir); err != nil { // a run that was killed may have left names unsynced
		return err
	}
	for i, session := range f.Registry.Join(ids, pauses, f.announce) {
		brokers[i].session = session
		brokers[i].started()
	}

	f.mu.Lock()
	for i, b := range brokers {
		f.brokers[b.id] = b
		for _, name := range folders[i] {
			site := b.site(name)
			site.leftovers = append(site.leftovers, name)
			site.poke()
		}
	}
	for _, s := range f.slots("") {
		s.assign(s.state.Load().Replicas)
	}
	err := f.await(ctx, func() bool { // however long a recovery takes
		return !slices.ContainsFunc(brokers, func(b *broker) bool { return len(b.working) > 0 && !b.frozen.Load() })
	})
	f.mu.Unlock()
	if err == nil {
		err = f.awaitElections(ctx)
	}
	if err == nil {
		f.awaitCatchUp(ctx, ids)
	}
	return err
}

// halt takes a broker out of service at once. Its files stay open until release.
func (f *Fleet) halt(b *broker) {
	b.die()
	f.mu.Lock()
	if f.brokers[b.id] == b {
		f.brokers[b.id] = nil
	}
	for _, site := range b.sites {
		site.stopRetry()
		if h := site.hosted.Load(); h != nil {
			h.slot.depose(h, lastEpoch)
		}
		if s := site.want; s != nil {
			s.sites = slices.DeleteFunc(s.sites, b.holds)
		}
	}
	f.broadcast()
	f.mu.Unlock()
	b.session.Leave()
	wakeAll(f.slots(""))
}

// release waits for a halted broker's disk calls, and closes its replicas.
func (f *Fleet) release(b *broker) error {
	b.stopping()
	f.mu.Lock()
	for len(b.working) > 0 {
		_ = f.changed.Wait(context.Background(), &f.mu) // only a context fails it
	}
	var open []*hosted
	for _, site := range b.sites {
		if h := site.hosted.Swap(nil); h != nil {
			open = append(open, h)
		}
	}
	f.mu.Unlock()

	errs := make([]error, len(open))
	var closing sync.WaitGroup
	for i, h := range open {
		_ = b.disk.Acquire(context.Background(), 1) // only a context fails it
		closing.Go(func() {
			defer b.disk.Release(1)
			errs[i] = h.close()
		})
	}
	closing.Wait()
	return errors.Join(errs...)
}

// Close ends every call and closes every replica. The controller stops first, so that no broker is taken for failed.
func (f *Fleet) Close() error {
	f.closed.Store(true)
	f.Registry.Close()
	f.mu.Lock()
	f.broadcast()
	for slices.Contains(f.changing, true) {
		_ = f.changed.Wait(context.Background(), &f.mu) // only a context fails it
	}
	running := slices.DeleteFunc(slices.Clone(f.brokers), func(b *broker) bool { return b == nil })
	f.mu.Unlock()
	for _, b := range running {
		f.halt(b)
	}
	for _, s := range f.slots("") {
		s.forget(everyReplica)
		s.Wake()
	}
	f.watchers.Call()
	var err error
	for _, b := range running {
		err = errors.Join(err, f.release(b))
	}
	return err
}
