// Package txn is the transaction coordinator, for Transact and for Kafka's clients alike. A transaction is batches that
// carry its producer's id, then a decision in an internal topic, and then a marker in each partition. The decision is the
// commit point: it is written once every batch is durable. Package txnstate has the rules, and this one does the I/O.
//
// Whatever a caller leaves unfinished, because its context ended, a partition was away or the process died, is found as
// an open transaction in a leader's log and ended as the decisions say (settle.go).
package txn

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/keylock"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

const (
	// closeGrace is how long Close lets transactions end. Those that it cuts off stay open until the next Open.
	closeGrace = time.Second

	firstRetry   = 5 * time.Millisecond
	longestRetry = time.Second
)

// A Coordinator is safe for concurrent use. Until a transaction needs it, it holds no file, goroutine or timer.
type Coordinator struct {
	engine   *engine.Engine
	locks    *keylock.Table
	watchers wake.Callbacks[func(Ended)]

	ctx        context.Context // of the work in the background
	cancel     context.CancelFunc
	background sync.WaitGroup

	loading   wake.Lock
	decisions atomic.Pointer[engine.Partition] // nil until they are loaded

	mu          sync.Mutex
	closing     bool
	idle        wake.Signal
	spare       []producers.Producer // Transact's, each at its next epoch
	running     map[int64]int16      // the epochs that Transact is at work on
	decided     map[int64]decision
	clients     map[string]*client
	byID        map[int64]*client
	settling    map[*engine.Partition]bool // true: look again
	forming     *bundle                    // that others may still join
	lastBundled int                        // the size of the last bundle
	expireAt    int                        // the number of entries at which the idle ones are next forgotten
}

// Ended tells of a committed marker.
type Ended struct {
	Producer  int64
	Committed bool
	Partition topicpart.Key
}

// Open returns a cluster's coordinator, once it has ended the transactions that the last run left. Those in partitions that
// are away are ended when these return.
func Open(ctx context.Context, e *engine.Engine) *Coordinator {
	c := &Coordinator{
		engine: e, locks: keylock.New(&e.Codecs), loading: wake.NewLock(),
		running: map[int64]int16{}, decided: map[int64]decision{}, clients: map[string]*client{}, byID: map[int64]*client{},
		settling: map[*engine.Partition]bool{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	e.Coordinator = c
	if !e.Registry.ReadOnly() {
		c.settleAll(ctx)
	}
	return c
}

// Of returns the coordinator that Open made for an engine.
func Of(e *engine.Engine) *Coordinator {
	c, _ := e.Coordinator.(*Coordinator)
	return c
}

// Watch calls f after each marker that a Transact call did not write itself.
func (c *Coordinator) Watch(f func(Ended)) (stop func()) { return c.watchers.Add(f) }

// Close refuses new transactions, lets those under way end for a moment, and then has closeEngine cut them off.
func (c *Coordinator) Close(closeEngine func() error) error {
	c.mu.Lock()
	c.closing = true
	if c.busy() {
		grace, cancel := context.WithTimeout(c.ctx, closeGrace)
		for c.busy() && c.idle.Wait(grace, &c.mu) == nil {
		}
		cancel()
	}
	c.cancel()
	for _, cl := range c.clients {
		cl.disarm()
	}
	c.mu.Unlock()
	defer c.background.Wait()
	return closeEngine()
}

func (c *Coordinator) busy() bool { return len(c.running)+len(c.settling) > 0 && c.engine.Err() == nil }

// spawn needs the mutex. It reports false once the cluster has closed.
func (c *Coordinator) spawn(work func()) bool {
	if c.ctx.Err() != nil {
		return false
	}
	c.background.Go(work)
	return true
}

// persist repeats some work until it succeeds or the cluster closes.
func (c *Coordinator) persist(what string, work func(last error) error) bool {
	var err error
	for tries := 0; c.engine.Err() == nil; tries++ {
		if err = work(err); err == nil {
			return true
		}
		if tries == 0 && c.ctx.Err() == nil {
			c.engine.Logger.Warn("cannot "+what+" yet", "error", err)
		}
		if wake.Sleep(c.ctx, wake.Backoff(tries, firstRetry, longestRetry)) != nil {
			break
		}
	}
	return false
}

func (c *Coordinator) checkWritable(ctx context.Context) error {
	if c.engine.Registry.ReadOnly() {
		return cmp.Or(c.engine.Err(), fmt.Errorf("transaction: %w", registry.ErrReadOnly))
	}
	return cmp.Or(c.engine.Err(), ctx.Err())
}

// unusedID needs no record of the ids so far, not even after a restore from a backup.
func unusedID() int64 { return rand.Int64N(1 << 62) }

// borrow gives Transact a producer that no other transaction has.
func (c *Coordinator) borrow() (producers.Producer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return producers.None, fmt.Errorf("transaction: %w", record.ErrClosed)
	}
	p := producers.Producer{ID: unusedID()}
	if n := len(c.spare) - 1; n >= 0 {
		p, c.spare = c.spare[n], c.spare[:n]
	}
	c.running[p.ID] = p.Epoch
	return p, nil
}
