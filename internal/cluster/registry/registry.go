// Package registry plays ZooKeeper's part: it knows which brokers are live and which is the active controller,
// keeps the metadata durable, and tells its watchers of each change. Nothing takes effect before it is saved.
package registry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/attach"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// storeGrace is how long Close waits for an application's Store, which may be the very caller of Close.
const storeGrace = time.Second

// A Store keeps the registry's state.
type Store interface {
	Load(ctx context.Context) ([]byte, error)
	Save(ctx context.Context, state []byte) error
}

// A Controller is what lies behind a controller.Controller.
type Controller struct {
	Store Store // nil: two files in the cluster's folder
	// CreateStaged creates a topic with the default settings, which users cannot see until EndStaging.
	CreateStaged func(ctx context.Context, r *Registry, name string, partitions int) error
	Serves       atomic.Pointer[Registry]
}

// ErrReadOnly refuses a change to a read-only cluster.
var ErrReadOnly = fmt.Errorf("%w: the cluster is open read-only", record.ErrInvalid)

// Config describes the cluster to Open.
type Config struct {
	Dir      string
	FS       vfs.FS
	Brokers  int  // 0: as stored, or 1
	HasData  bool // so there must be a state to load
	ReadOnly bool
	Logger   *slog.Logger
}

// A Registry is safe for concurrent use.
type Registry struct {
	cfg        Config
	controller *Controller
	attachment *attach.Attachment
	store      Store
	ctx        context.Context
	cancel     context.CancelFunc
	view       atomic.Pointer[View]
	watchers   wake.Watchers
	stuck      atomic.Bool
	budget     atomic.Pointer[Budget]

	mu          sync.Mutex
	sessions    []*Session // by broker; nil while it is down
	active      *Session   // the controller
	activeEpoch int
	onLiveness  func()
	tasks       []*task
	unsettled   map[topicpart.Key]struct{}
	allChanged  bool // a broker came or went, so every partition is unsettled
	deciding    bool
	failedSaves int // in a row; the store may hold any of them
	watchdog    *wake.Timeout
	retry       *time.Timer
	changed     wake.Signal
}

// Open loads the state, and saves it at once: what a killed run left may be only in the cache.
func Open(ctx context.Context, controller *attach.Part[Controller], c Config) (*Registry, error) {
	attachment, err := controller.Attach(ctx)
	if err != nil {
		return nil, fmt.Errorf("the Controller: %w", err)
	}
	r := &Registry{cfg: c, controller: &controller.Config, attachment: attachment, store: controller.Config.Store}
	r.unsettled = map[topicpart.Key]struct{}{}
	if r.store == nil {
		r.store = &files{fs: c.FS, dir: c.Dir}
	}
	v, err := r.load(ctx)
	if err == nil && c.Brokers > 0 && c.Brokers < v.Brokers {
		err = fmt.Errorf("%w: Brokers is %d, but the cluster has %d, and cannot lose any", record.ErrInvalid, c.Brokers, v.Brokers)
	}
	if err == nil && c.ReadOnly && c.Brokers > v.Brokers {
		err = fmt.Errorf("%w: Brokers is %d, but the cluster has %d, and is open read-only", record.ErrInvalid, c.Brokers, v.Brokers)
	}
	if err == nil && !c.ReadOnly {
		err = r.restart(ctx, v)
	}
	if err != nil {
		attachment.Detach()
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.sessions = make([]*Session, v.Brokers)
	r.view.Store(v)
	r.controller.Serves.Store(r)
	return r, nil
}

func (r *Registry) load(ctx context.Context) (*View, error) {
	state, err := r.store.Load(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("load the cluster's metadata: %w", err)
	case state != nil:
		return decode(state)
	case r.cfg.ReadOnly && !r.cfg.HasData:
		return nil, fmt.Errorf("%s: %w: it holds no cluster to read", r.cfg.Dir, record.ErrInvalid)
	case r.cfg.HasData:
		return nil, fmt.Errorf("%s: %w: there are brokers' folders, but the cluster's metadata is missing", r.cfg.Dir, record.ErrCorrupt)
	}
	first := 1 + rand.Int64N(1<<48) // small enough for any JSON reader
	return &View{FirstID: first, NextID: first, Topics: map[string]*Topic{}}, nil
}

func (r *Registry) restart(ctx context.Context, v *View) error {
	for name, t := range v.Topics {
		if t.Staged {
			delete(v.Topics, name)
		}
		for _, p := range t.Partitions {
			*p = election.Reopened(*p)
			p.Dice = rollDice()
		}
	}
	v.Brokers = max(v.Brokers, r.cfg.Brokers, 1)
	return r.save(ctx, v)
}

func (r *Registry) save(ctx context.Context, v *View) error {
	state, err := encode(v)
	if err == nil {
		err = r.store.Save(ctx, state)
	}
	if err != nil {
		return fmt.Errorf("save the cluster's metadata: %w", err)
	}
	return nil
}

// ReadOnly reports whether every change is refused.
func (r *Registry) ReadOnly() bool { return r.cfg.ReadOnly }

// View returns the metadata in force.
func (r *Registry) View() *View { return r.view.Load() }

// Watch calls f after each new View, one call at a time, before the change's caller is answered. f must not block.
func (r *Registry) Watch(f func()) (stop func()) { return r.watchers.Add(f) }

// Await waits until done accepts the View or fails. done runs under the registry's lock.
func (r *Registry) Await(ctx context.Context, done func(*View) (bool, error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if ok, err := done(r.View()); ok || err != nil {
			return err
		}
		if err := errors.Join(r.closed(), ctx.Err()); err != nil {
			return err
		}
		_ = r.changed.Wait(ctx, &r.mu) // the loop sees ctx end
	}
}

func (r *Registry) closed() error {
	if r.ctx.Err() != nil {
		return fmt.Errorf("cluster: %w", record.ErrClosed)
	}
	return nil
}

// Close stops all changes, so that brokers that stop afterwards keep their places in the ISR.
func (r *Registry) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancel()
	r.active = nil
	r.stopWatchdog()
	stop(&r.retry)
	r.failTasks(r.closed())
	r.changed.Broadcast()

	patience := context.Background()
	if r.controller.Store != nil {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(patience, storeGrace)
		defer cancel()
	}
	for r.deciding && r.changed.Wait(patience, &r.mu) == nil {
	}
	if r.controller.Serves.CompareAndSwap(r, nil) {
		r.attachment.Detach()
	}
}

func (r *Registry) stopWatchdog() {
	r.watchdog.Stop()
	r.watchdog = nil
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
