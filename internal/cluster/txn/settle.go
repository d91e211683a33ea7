package txn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// openPatience is how long Open waits for transactions to be ended. The rest are ended in the background.
const openPatience = 10 * time.Second

func seamOf(r *broker.Replica) *derived.Seam { return hidden.Of(r.Log()).Seam() }

func hasUnstable(r *broker.Replica) bool {
	if r == nil {
		return false
	}
	_, end := r.Log().Offsets()
	return seamOf(r).Stable(end) < end
}

func (c *Coordinator) settleAll(ctx context.Context) {
	var settling sync.WaitGroup
	for _, t := range c.engine.Topics() {
		for _, p := range t.State().Partitions {
			if hasUnstable(p.Replicas.Leader()) {
				settling.Go(func() {
					ctx, cancel := context.WithTimeout(ctx, openPatience)
					defer cancel()
					_ = c.settle(ctx, p) // what is left is tried again below
				})
			}
		}
	}
	settling.Wait()
	// A new leader may have batches that the last one lacked, or lack its markers.
	look := func(r *broker.Replica) {
		if !hasUnstable(r) || !r.Leads() {
			return
		}
		if p := c.engine.Partition(r.Partition.Key); p != nil {
			c.settleLater(p)
		}
	}
	c.engine.WatchRoles(look)
	for _, p := range c.engine.Brokers.Partitions("") {
		look(p.Leader())
	}
}

// Settle ends a partition's leftover transactions now. After it, only those of Kafka's clients and of running calls are open.
func (c *Coordinator) Settle(ctx context.Context, p *engine.Partition) error {
	if c.engine.Registry.ReadOnly() {
		return nil
	}
	if _, err := p.Stable(ctx); err != nil { // it waits for a leader
		return err
	}
	if r := p.Replicas.Leader(); r != nil && !hasUnstable(r) {
		return nil
	}
	return c.settle(ctx, p)
}

// settleLater has a partition settled in the background, however long that takes.
func (c *Coordinator) settleLater(p *engine.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settleLaterLocked(p)
}

func (c *Coordinator) settleLaterLocked(p *engine.Partition) {
	if _, running := c.settling[p]; running || c.spawn(func() { c.keepSettling(p) }) {
		c.settling[p] = true
	}
}

func (c *Coordinator) keepSettling(p *engine.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.settling[p] {
		c.settling[p] = false
		c.mu.Unlock()
		c.persist("end the transactions in "+p.String(), func(last error) error {
			if errors.Is(last, vfs.ErrDiskFull) { // until they end, nothing after them can be consumed or dropped
				for _, id := range p.Replicas.State().Replicas {
					defer c.engine.Headroom.Recovering(p.Replicas.Dir(id))()
				}
			}
			err := c.settle(c.ctx, p)
			if p.Topic.Err() != nil || p.Replicas.Leader() == nil { // its next leader is looked at anyway
				return nil
			}
			return err
		})
		c.mu.Lock()
	}
	delete(c.settling, p)
	c.idle.Broadcast()
}

func (c *Coordinator) settle(ctx context.Context, p *engine.Partition) error {
	open, err := p.OpenTransactions(ctx)
	if err != nil || len(open) == 0 {
		return err
	}
	if err := c.load(ctx, true); err != nil {
		return err
	}
	var markers []marker
	var clients []*client
	c.mu.Lock()
	for _, t := range open {
		var entry txnstate.Entry
		if d, ok := c.decided[t.ID]; ok {
			entry = txnstate.Decision(producers.Producer{ID: t.ID, Epoch: d.epoch}, d.at)
		}
		if cl := c.byID[t.ID]; cl != nil {
			clients = append(clients, cl)
		} else if epoch, running := c.running[t.ID]; !running || epoch != t.Epoch {
			m, _ := entry.Verdict(t.Producer, p.Key)
			markers = append(markers, marker{partition: p, Marker: m})
		}
	}
	c.mu.Unlock()
	err = c.markAndTell(ctx, markers)
	for _, cl := range clients {
		err = cmp.Or(c.settleClient(ctx, cl, p), err)
	}
	return err
}

// A marker is one on its way to a partition.
type marker struct {
	producers.Marker
	partition *engine.Partition
	append    engine.Append
	err       error
}

// mark writes markers, and makes them durable under any sync policy. It returns the first of their errors.
func mark(ctx context.Context, markers []marker) (err error) {
	now := time.Now()
	for i := range markers {
		m := &markers[i]
		m.append.Admitted = true
		m.append.Start(ctx, m.partition, m.Batch(now, time.Time{}), partition.Target{})
	}
	for i := range markers {
		markers[i].append.Flush()
	}
	var lazy syncs
	for i := range markers {
		m := &markers[i]
		var at record.Location
		if at, m.err = m.append.Await(ctx); m.err == nil {
			lazy.add(m.partition, at.Next())
		}
	}
	unsynced := lazy.run(ctx)
	for i := range markers {
		m := &markers[i]
		// A later epoch has been there, so the transaction has ended.
		if errors.Is(m.err, producers.ErrStaleEpoch) || errors.Is(m.partition.Topic.Err(), log.ErrNotFound) {
			m.err = nil
		} else if m.err == nil && m.partition.Lazy() {
			m.err = unsynced
		}
		err = cmp.Or(err, m.err)
	}
	return err
}

func (c *Coordinator) markAndTell(ctx context.Context, markers []marker) error {
	err := mark(ctx, markers)
	for i := range markers {
		if m := &markers[i]; m.err == nil {
			c.tell(m.Marker, m.partition)
		}
	}
	return err
}

func (c *Coordinator) tell(m producers.Marker, p *engine.Partition) {
	for f := range c.watchers.All {
		f(Ended{m.ID, m.Commit, p.Key})
	}
}

// syncs are the positions up to which partitions with a lazy sync policy must be made durable.
type syncs []syncTo

type syncTo struct {
	partition *engine.Partition
	next      record.Position
}

func (s *syncs) add(p *engine.Partition, next record.Position) {
	if !p.Lazy() {
		return
	}
	// Positions of different epochs may be on different branches of the log, so each is checked.
	i := slices.IndexFunc(*s, func(to syncTo) bool { return to.partition == p && to.next.Epoch == next.Epoch })
	if i < 0 {
		*s = append(*s, syncTo{p, next})
	} else {
		(*s)[i].next.Offset = max((*s)[i].next.Offset, next.Offset)
	}
}

// run makes the syncs side by side.
func (s syncs) run(ctx context.Context) error {
	if len(s) == 0 {
		return nil
	}
	errs := make([]error, len(s))
	var others sync.WaitGroup
	for i, to := range s[1:] {
		others.Go(func() { errs[i+1] = to.partition.SyncTo(ctx, to.next) })
	}
	errs[0] = s[0].partition.SyncTo(ctx, s[0].next)
	others.Wait()
	return cmp.Or(errs...)
}
