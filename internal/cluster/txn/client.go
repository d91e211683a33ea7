package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
)

// A client is a Kafka client's transactional id.
type client struct {
	lock wake.Lock // for a change of the entry, with its writes

	// These change under both the lock and the coordinator's mutex.
	entry   txnstate.Entry
	pending *txnstate.Entry // the next, which may or may not be stored
	loaded  bool            // the entry is an earlier run's, which may have written its markers

	// These need only the mutex.
	appending int
	appended  wake.Signal
	timer     *time.Timer
	admitted  int64 // the budget's cost of the transaction's markers, which are never refused
}

// InitProducer answers Kafka's InitProducerId. With no name the producer is only idempotent.
func (c *Coordinator) InitProducer(ctx context.Context, name string, timeout time.Duration, current producers.Producer) (producers.Producer, error) {
	if err := c.checkWritable(ctx); err != nil {
		return producers.None, err
	}
	given := producers.Producer{ID: unusedID()}
	if name == "" {
		return given, nil
	}
	err := c.withClient(ctx, name, func(cl *client) error {
		for {
			next, err := cl.entry.Init(current, timeout, given.ID, time.Now())
			if err == nil {
				err = c.change(ctx, cl, next)
			}
			if err != nil || !next.Ending() {
				given = next.Producer
				return err
			}
		}
	})
	if err != nil {
		return producers.None, err
	}
	return given, nil
}

// AddPartitions answers Kafka's AddPartitionsToTxn.
func (c *Coordinator) AddPartitions(ctx context.Context, name string, p producers.Producer, partitions ...*engine.Partition) error {
	keys := make([]topicpart.Key, len(partitions))
	for i, in := range partitions {
		keys[i] = in.Key
	}
	return c.withClient(ctx, name, func(cl *client) error {
		next, changed, err := cl.entry.Add(p, keys, time.Now())
		if !changed {
			return err
		}
		if err := c.admitMarkers(ctx, cl, partitions); err != nil {
			return err
		}
		return c.change(ctx, cl, next)
	})
}

// admitMarkers reserves room for a marker in each partition that is new to the transaction, or in none.
func (c *Coordinator) admitMarkers(ctx context.Context, cl *client, partitions []*engine.Partition) (err error) {
	var total, cost int64
	for i := 0; c.engine.Budget != nil && i < len(partitions) && err == nil; i++ {
		if p := partitions[i]; cl.entry.Admit(cl.entry.Producer, p.Key) != nil {
			cost, err = p.Admit(ctx, cl.entry.Marker().Batch(time.Now(), time.Time{}), 0, false)
			total += cost
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cl.admitted += total; err != nil {
		c.settleMarkers(cl, total)
	}
	return err
}

// settleMarkers needs the mutex.
func (c *Coordinator) settleMarkers(cl *client, cost int64) {
	if cl.admitted -= cost; cost > 0 {
		c.engine.Budget.Settle(cost)
	}
}

// End answers Kafka's EndTxn, once the markers are durable. It first waits for the producer's appends that have started.
func (c *Coordinator) End(ctx context.Context, name string, p producers.Producer, commit bool) error {
	return c.withClient(ctx, name, func(cl *client) error {
		next, changed, err := cl.entry.End(p, commit, time.Now())
		if !changed {
			return err
		}
		return c.change(ctx, cl, next)
	})
}

// withClient runs f on a client that has caught up.
func (c *Coordinator) withClient(ctx context.Context, name string, f func(*client) error) error {
	if name == "" {
		return fmt.Errorf("%w: the transactional id is empty", txnstate.ErrUnknownProducer)
	}
	if err := c.checkWritable(ctx); err != nil {
		return err
	}
	if err := c.load(ctx, false); err != nil {
		return err
	}
	for {
		c.mu.Lock()
		cl := c.clients[name]
		if cl == nil {
			cl = &client{lock: wake.NewLock(), entry: txnstate.Entry{Name: name}}
			c.clients[name] = cl
		}
		c.mu.Unlock()
		if found, err := c.locked(ctx, cl, f); found {
			return err
		}
	}
}

// locked reports false if the client was forgotten while the caller waited for it.
func (c *Coordinator) locked(ctx context.Context, cl *client, f func(*client) error) (found bool, err error) {
	if err := cl.lock.LockWhile(ctx, c.ctx); err != nil {
		return true, c.orClosed(err)
	}
	defer cl.lock.Unlock()
	c.mu.Lock()
	found = c.clients[cl.entry.Name] == cl
	c.mu.Unlock()
	if !found {
		return false, nil
	}
	if err = c.catchUp(ctx, cl); err == nil {
		err = f(cl)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arm(cl); cl.entry.Phase == "" && cl.pending == nil {
		c.forget(cl)
	}
	return true, err
}

func (c *Coordinator) change(ctx context.Context, cl *client, next txnstate.Entry) error {
	c.mu.Lock()
	cl.pending = &next
	c.mu.Unlock()
	return c.catchUp(ctx, cl)
}

// catchUp does what a client's entry still owes: it stores the pending one, writes missing markers, and times out.
func (c *Coordinator) catchUp(ctx context.Context, cl *client) error {
	if err := c.storePending(ctx, cl); err != nil {
		return err
	}
	if cl.entry.Ending() {
		if err := c.markClient(ctx, cl); err != nil {
			return fmt.Errorf("%w: %w", txnstate.ErrConcurrent, err)
		}
		c.mu.Lock()
		cl.entry = cl.entry.Complete()
		c.settleMarkers(cl, cl.admitted)
		c.mu.Unlock()
	}
	if next, expired := cl.entry.Expire(time.Now()); expired {
		return c.change(ctx, cl, next)
	}
	return nil
}

func (c *Coordinator) storePending(ctx context.Context, cl *client) (err error) {
	next := cl.pending
	if next == nil {
		return nil
	}
	// A batch that came after a marker of its own epoch would open a transaction that nobody ends.
	c.mu.Lock()
	for next.Ending() && next.Producer == cl.entry.Producer && cl.appending > 0 && err == nil {
		err = cl.appended.Wait(ctx, &c.mu)
	}
	c.mu.Unlock()
	if err == nil {
		err = c.store(ctx, *next)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byID, cl.entry.Producer.ID)
	cl.entry, cl.pending, cl.loaded, c.byID[next.Producer.ID] = *next, nil, false, cl
	c.expireSoon()
	return nil
}

func (c *Coordinator) markClient(ctx context.Context, cl *client) (err error) {
	var markers []marker
	for _, key := range cl.entry.Partitions {
		in := c.engine.Partition(key)
		if in == nil {
			continue
		}
		if cl.loaded {
			_, open, failed := openIn(ctx, in, cl.entry.Producer.ID)
			if err = cmp.Or(err, failed); !open {
				continue
			}
		}
		markers = append(markers, marker{Marker: cl.entry.Marker(), partition: in})
	}
	return cmp.Or(c.markAndTell(ctx, markers), err)
}

func openIn(ctx context.Context, p *engine.Partition, id int64) (producers.Producer, bool, error) {
	open, err := p.OpenTransactions(ctx)
	if i := slices.IndexFunc(open, func(t producers.Transaction) bool { return t.ID == id }); i >= 0 && err == nil {
		return open[i].Producer, true, nil
	}
	return producers.None, false, err
}

// settleClient ends a client's transaction that was found open in a partition, unless it is ongoing.
func (c *Coordinator) settleClient(ctx context.Context, cl *client, p *engine.Partition) error {
	_, err := c.locked(ctx, cl, func(cl *client) error {
		producer, open, err := openIn(ctx, p, cl.entry.Producer.ID)
		if m, ends := cl.entry.Verdict(producer, p.Key); open && ends {
			return c.markAndTell(ctx, []marker{{Marker: m, partition: p}})
		}
		return err
	})
	return err
}

// restore needs the mutex, as do the three below.
func (c *Coordinator) restore(e txnstate.Entry) {
	if now := time.Now(); e.Began.After(now) { // the clock has been set back
		e.Began = now
	}
	cl := &client{lock: wake.NewLock(), entry: e, loaded: true}
	c.clients[e.Name], c.byID[e.Producer.ID] = cl, cl
	if e.Phase == txnstate.Ongoing { // one that is ending catches up when it is used, or found open
		c.arm(cl)
	}
}

func (c *Coordinator) forget(cl *client) {
	cl.disarm()
	c.settleMarkers(cl, cl.admitted)
	delete(c.clients, cl.entry.Name)
	delete(c.byID, cl.entry.Producer.ID)
}

// arm has the client catch up by itself: soon if it owes something, and otherwise when its transaction times out.
func (c *Coordinator) arm(cl *client) {
	cl.disarm()
	at := cl.entry.Deadline()
	if cl.pending != nil || cl.entry.Ending() {
		at = time.Now().Add(longestRetry)
	}
	if at.IsZero() || c.ctx.Err() != nil {
		return
	}
	cl.timer = time.AfterFunc(time.Until(at), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.spawn(func() {
			if _, err := c.locked(c.ctx, cl, func(*client) error { return nil }); errors.Is(err, txnstate.ErrConcurrent) {
				c.settleAllOf(cl)
			}
		})
	})
}

func (cl *client) disarm() {
	if cl.timer != nil {
		cl.timer.Stop()
		cl.timer = nil
	}
}

// settleAllOf hands a client's partitions to the background, which may write markers on a full disk.
func (c *Coordinator) settleAllOf(cl *client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range cl.entry.Partitions {
		if in := c.engine.Partition(key); in != nil {
			c.settleLaterLocked(in)
		}
	}
}
