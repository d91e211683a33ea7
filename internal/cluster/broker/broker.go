package broker

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/journal"
)

const (
	// diskWorkers bounds the replicas that one broker opens, closes or removes at a time.
	diskWorkers = 64
	// fetchBufferBytes bounds the fetched batches that a cluster's followers hold. Each broker has its share, so that
	// a stalled one starves no other.
	fetchBufferBytes = 256 << 20
)

// A Broker lasts from a start of its id to the next stop.
type Broker struct {
	ID int

	set          *Set
	dir          string
	session      *registry.Session
	journal      *journal.Journal
	ctx          context.Context
	cancel       context.CancelFunc
	disk         *semaphore.Weighted
	buffers      *semaphore.Weighted
	buffersBytes int64
	health       diskHealth

	mu      sync.Mutex
	folders map[string]*folder // by name in lower case, since some file systems see no difference
	working map[string]int     // how many folders' workers run, by topic in lower case

	suspendedAsHung bool
}

func newBroker(s *Set, id int) *Broker {
	b := &Broker{ID: id, set: s, dir: datadir.Broker(s.Dir, id), folders: map[string]*folder{}, working: map[string]int{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.buffersBytes = fetchBufferBytes / int64(len(s.running))
	b.disk, b.buffers = semaphore.NewWeighted(diskWorkers), semaphore.NewWeighted(b.buffersBytes)
	return b
}

// Context ends when the broker stops.
func (b *Broker) Context() context.Context { return b.ctx }

// Suspend takes the broker's registration, so that its partitions get other leaders, until a Resume for each.
func (b *Broker) Suspend(why string) {
	b.set.Logger.Warn("broker lost its registration", "broker", b.ID, "reason", why)
	b.session.Suspend()
}

// Resume undoes one Suspend.
func (b *Broker) Resume() { b.session.Resume() }

// responsive reports whether the broker is worth waiting for.
func (b *Broker) responsive() bool { return !b.Stalled() && b.session.Registered() }

// changeFolder edits the folder of that name under the broker's lock, and has its worker look at it.
func (b *Broker) changeFolder(name string, change func(*folder)) *folder {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := strings.ToLower(name)
	f := b.folders[key]
	if f == nil {
		f = &folder{broker: b, key: key}
		b.folders[key] = f
	}
	change(f)
	f.scheduleLocked()
	return f
}

// busy reports whether a worker runs for a folder of the topic, or with "" of any.
func (b *Broker) busy(topic string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.working[strings.ToLower(topic)] > 0 || topic == "" && len(b.working) > 0
}
