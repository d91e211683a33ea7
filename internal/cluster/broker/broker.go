package broker

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/wake"
)

const (
	// diskWorkers bounds the replicas that one broker opens, closes or removes at a time.
	diskWorkers = 16
	// fetchBufferBytes bounds the fetched batches that a cluster's followers hold. Each broker has its share, so that
	// a stalled one starves no other.
	fetchBufferBytes = 256 << 20
)

// A broker is one life of a broker id, from its start to its stop.
type broker struct {
	fleet        *Fleet
	id           int
	dir          string
	session      *registry.Session
	ctx          context.Context
	cancel       context.CancelFunc
	disk         *semaphore.Weighted
	buffers      *semaphore.Weighted
	buffersBytes int64
	trimmers     *semaphore.Weighted
	agenda       agenda
	restarted    bool // it starts in a cluster that is open

	// The fleet's lock guards these.
	sites   map[string]*site // by folder name in lower case, since some file systems see no difference
	working map[string]int   // sites at work, by topic in lower case

	frozen  atomic.Bool
	evicted atomic.Bool // for being frozen
	mu      sync.Mutex
	freezes int
	thawed  wake.Signal
	timer   *time.Timer
	evictAt time.Time
}

func newBroker(f *Fleet, id int) *broker {
	b := &broker{fleet: f, id: id, dir: datadir.Broker(f.Dir, id), sites: map[string]*site{}, working: map[string]int{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.buffersBytes = fetchBufferBytes / int64(len(f.brokers))
	b.disk, b.buffers = semaphore.NewWeighted(diskWorkers), semaphore.NewWeighted(b.buffersBytes)
	b.trimmers, b.restarted = semaphore.NewWeighted(trimWorkers), f.opened.Load()
	return b
}

func (b *broker) site(folder string) *site {
	key := strings.ToLower(folder)
	if b.sites[key] == nil {
		b.sites[key] = &site{broker: b, key: key}
	}
	return b.sites[key]
}

func (b *broker) holds(s *site) bool { return s.broker == b }

// noDemand is the patience of work that nobody waits for.
const noDemand time.Duration = -1

// pass waits while the broker is frozen. If that lasts for longer than patience, the broker loses its registration.
func (b *broker) pass(ctx context.Context, patience time.Duration) error {
	if !b.frozen.Load() {
		return b.ctx.Err()
	}
	if patience != noDemand {
		b.demand(patience)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.frozen.Load() && b.ctx.Err() == nil {
		if err := b.thawed.Wait(ctx, &b.mu); err != nil {
			return err
		}
	}
	return b.ctx.Err()
}

// demand says that a frozen broker has been asked for something, which is the only way in which its silence shows.
func (b *broker) demand(patience time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := time.Now().Add(patience)
	if !b.frozen.Load() || b.evicted.Load() || b.ctx.Err() != nil || b.timer != nil && !at.Before(b.evictAt) {
		return
	}
	b.disarm()
	b.evictAt, b.timer = at, time.AfterFunc(patience, b.evict)
}

func (b *broker) disarm() {
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
}

func (b *broker) evict() {
	b.mu.Lock()
	due := b.timer != nil && b.evicted.CompareAndSwap(false, true)
	b.disarm()
	b.mu.Unlock()
	if due {
		b.suspend("it does not answer")
		b.fleet.announce()
	}
}

func (b *broker) suspend(why string) {
	b.fleet.Logger.Warn("broker lost its registration", "broker", b.id, "reason", why)
	b.session.Suspend()
}

// freeze adds or takes back one reason to be frozen.
func (b *broker) freeze(by int) {
	b.mu.Lock()
	b.freezes += by
	b.frozen.Store(b.freezes > 0)
	returns := false
	if b.freezes == 0 {
		b.disarm()
		returns = b.evicted.Swap(false)
		b.thawed.Broadcast()
	}
	b.mu.Unlock()
	if returns {
		b.session.Resume()
	}
	b.fleet.upkeep.resume()
}

// die ends whatever waits for the broker.
func (b *broker) die() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancel()
	b.disarm()
	b.thawed.Broadcast()
}
