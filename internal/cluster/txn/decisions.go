package txn

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// A decision is the last epoch that one of Transact's ids has committed.
type decision struct {
	epoch int16
	at    time.Time
}

// load reads the decisions, once. It creates their topic, so that a cluster with no transactions never has one.
func (c *Coordinator) load(ctx context.Context, mayOverdraw bool) error {
	if c.decisions.Load() != nil {
		return nil
	}
	if err := c.loading.LockWhile(ctx, c.ctx); err != nil {
		return c.orClosed(err)
	}
	defer c.loading.Unlock()
	if c.decisions.Load() != nil {
		return nil
	}
	e := c.engine
	if e.Budget != nil && !mayOverdraw && e.Topics()[registry.TransactionsTopic] == nil {
		if err := e.Budget.AffordInternal(); err != nil {
			return fmt.Errorf("make the topic for transactions: %w", err)
		}
	}
	if err := e.UseFormat2(ctx); err != nil {
		return err
	}
	p, err := e.Internal(ctx, registry.TransactionsTopic, true)
	if err != nil {
		return err
	}
	if err := write(ctx, p, txnstate.Barrier()); err != nil {
		return fmt.Errorf("load the transactions: %w", unwritten{err})
	}
	entries, err := ReadEntries(ctx, p.Reader)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.decisions.Store(p)
	for _, entry := range entries {
		if entry.Name == "" {
			c.decided[entry.Producer.ID] = decision{entry.Producer.Epoch, entry.Updated}
		} else {
			c.restore(entry)
		}
	}
	c.expireSoon()
	return nil
}

func (c *Coordinator) orClosed(err error) error {
	if c.ctx.Err() != nil {
		return fmt.Errorf("transaction: %w", record.ErrClosed)
	}
	return err
}

// ReadEntries reads the topic of the decisions up to its high watermark.
func ReadEntries(ctx context.Context, p *partition.Partition) (txnstate.Entries, error) {
	entries := txnstate.Entries{}
	return entries, feed.Replay(ctx, p, func(r *record.Record, _ int64) error { return entries.Apply(r) })
}

func write(ctx context.Context, p *engine.Partition, rs ...record.Record) error {
	var builder record.Builder
	for i := range rs {
		if err := builder.Add(&rs[i], time.Now(), record.MaxBatchBytes); err != nil {
			return err
		}
	}
	b, err := builder.Finish(record.None, nil)
	if err == nil {
		_, err = p.Append(ctx, b, partition.Target{})
	}
	return err
}

// store returns once an entry is committed.
func (c *Coordinator) store(ctx context.Context, e txnstate.Entry) error {
	r, err := e.Record()
	if err != nil {
		return err
	}
	return write(ctx, c.decisions.Load(), r)
}

// expireSoon needs the mutex. It looks for idle entries each time that their number has doubled.
func (c *Coordinator) expireSoon() {
	if n := len(c.decided) + len(c.clients); n > c.expireAt {
		c.expireAt = 2 * n
		c.spawn(c.expire)
	}
}

// expire forgets the idle entries, unless some replica may yet need them to end a transaction.
func (c *Coordinator) expire() {
	const most = 10_000
	needed := map[int64]bool{}
	for _, p := range c.engine.Brokers.Partitions("") {
		if !noteOpen(p, needed) {
			return
		}
	}
	var tombstones []record.Record
	var clients []*client
	now := time.Now()
	c.mu.Lock()
	for id, d := range c.decided {
		_, running := c.running[id]
		if e := txnstate.Decision(producers.Producer{ID: id}, d.at); e.Idle(now) && !needed[id] && !running {
			delete(c.decided, id)
			c.spare = slices.DeleteFunc(c.spare, func(p producers.Producer) bool { return p.ID == id })
			tombstones = append(tombstones, record.Record{Key: e.Key()})
		}
	}
	for _, cl := range c.clients {
		if cl.entry.Idle(now) && cl.pending == nil && !needed[cl.entry.Producer.ID] && cl.lock.TryLock() {
			clients, tombstones = append(clients, cl), append(tombstones, record.Record{Key: cl.entry.Key()})
		}
	}
	c.mu.Unlock()
	for some := range slices.Chunk(tombstones, most) {
		_ = write(c.ctx, c.decisions.Load(), some...) // the next run finds them again
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cl := range clients {
		c.forget(cl)
		cl.lock.Unlock()
	}
}

// noteOpen adds the producers that have a transaction open in any of a partition's replicas. It reports false if one is away.
func noteOpen(p *broker.Partition, open map[int64]bool) bool {
	for _, id := range p.State().Replicas {
		r := p.Replica(id)
		if r == nil {
			return false
		}
		for _, t := range seamOf(r).Producers().Open() {
			open[t.ID] = true
		}
	}
	return true
}
