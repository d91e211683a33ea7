package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partition"
)

// An operation is one call by a client, and the check of its result.
type operation struct {
	name string
	run  func(*client) error
}

var everyOperation = slices.Concat(
	slices.Repeat([]operation{produce}, 300), slices.Repeat([]operation{send, produceAt, read, get, lookup, offsets}, 40),
	slices.Repeat([]operation{status, deleteBefore, balance}, 8), slices.Repeat([]operation{maintain}, 4), []operation{backup, readOnlyBackup, readOnly, readWhole, readWhole, verify},
)

// A client is one operation's view of the world.
type client struct {
	target
	dice
	w     *world
	life  *life
	ctx   context.Context
	asked tick
}

func (w *world) startClients() {
	l := w.life
	for range w.clients {
		queue := make(chan func(), 64)
		l.queues = append(l.queues, queue)
		l.actors.Go(func() {
			for l.over.Err() == nil {
				select {
				case job := <-queue:
					job()
					l.pending.Add(-1)
				case <-l.over.Done():
				}
			}
		})
	}
	for _, g := range w.groups {
		for range 2 {
			d := w.dice.fork()
			l.actors.Go(func() { w.member(l, g, d) })
		}
	}
	if w.bank != nil {
		for range 2 {
			d := w.dice.fork()
			l.actors.Go(func() { w.notifier(l, d) })
		}
	}
}

// dispatch hands operations to the clients in turn. One that has a long backlog gets no more.
func (w *world) dispatch(from dice, n int) {
	l, first := w.life, from.IntN(w.clients)
	for i := range n {
		d := from.fork()
		l.pending.Add(1)
		select {
		case l.queues[(first+i)%w.clients] <- func() { w.operate(l, pick(d, w.operationMix...), d) }:
		default:
			l.pending.Add(-1)
		}
	}
}

func (w *world) operate(l *life, op operation, d dice) {
	if !nap(l.over, d.between(time.Microsecond, 3*time.Millisecond)) {
		return
	}
	all := w.targets(l)
	if len(all) == 0 {
		return
	}
	c := &client{target: pick(d, all...), dice: d, w: w, life: l, ctx: context.Background()}
	if d.oneIn(3) {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, d.between(100*time.Microsecond, time.Minute))
		defer cancel()
	}
	c.asked = w.begin()
	w.count("operation: "+op.name, 1)
	c.tolerate(w, c.asked, op.name, op.run(c))
}

// tolerate also allows for the topic's deletion.
func (t *topic) tolerate(w *world, asked tick, what string, err error) {
	var deleted bool
	t.locked(func() { deleted = t.doomed && errors.Is(err, partlog.ErrNotFound) })
	if !deleted {
		w.tolerateSince(asked, what+" on "+t.name, err)
	}
}

// write makes up some records, has them written, and enters the results.
func (c *client) write(partition int, call func(...partlog.Record) ([]partlog.Location, error)) ([]partlog.Location, error) {
	entries := make([]*entry, pick(c.dice, 1, 1, 2, 3, 6))
	records := make([]partlog.Record, len(entries))
	c.locked(func() {
		for i := range entries {
			entries[i], records[i] = c.send(c.dice, partition, pick(c.dice, c.w.valueSizes...))
		}
	})
	locations, err := call(records...)
	for _, r := range records {
		clear(r.Key)
		clear(r.Value)
	}
	errs := make([]error, len(entries))
	if failed, ok := errors.AsType[*partlog.ProduceError](err); ok {
		errs = failed.Errs
	}
	c.Lock()
	defer c.Unlock()
	batches := map[int][]*entry{}
	for i, at := range locations {
		batches[at.Partition] = append(batches[at.Partition], entries[i])
	}
	for i, at := range locations {
		batch := batches[at.Partition]
		if batch[0] == entries[i] {
			c.answered(batch, at, errs[i])
		} else if errs[i] == nil {
			c.topic.ledger(at.Partition).placeOne(entries[i], at.Offset, at.Epoch)
		}
	}
	if err != nil && !slices.ContainsFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, partlog.ErrUnknownOutcome) }) {
		return locations, nil
	}
	return locations, err
}

var produce = operation{"Produce", func(c *client) (err error) {
	if c.oneIn(2) {
		_, err = c.write(routed, func(rs ...partlog.Record) ([]partlog.Location, error) { return c.handle.Produce(c.ctx, rs...) })
	} else {
		_, err = c.write(c.number, func(rs ...partlog.Record) ([]partlog.Location, error) { return c.partition.Produce(c.ctx, rs...) })
	}
	return err
}}

var produceAt = operation{"ProduceAt", func(c *client) error {
	_, next, err := c.partition.Offsets(c.ctx)
	if err != nil {
		return err
	}
	locations, err := c.write(c.number, func(rs ...partlog.Record) ([]partlog.Location, error) {
		return c.partition.ProduceAt(c.ctx, next, rs...)
	})
	if at := locations[0].Offset; at >= 0 && at != next {
		c.failf("%s: ProduceAt(%d) wrote at %d", c.ledger, next, at)
	}
	if errors.Is(err, partlog.ErrConflict) {
		return nil
	}
	return err
}}

var send = operation{"Producer", func(c *client) error {
	if c.w.recreates(c.name) { // a Producer takes a name, which may come to mean another topic
		return produce.run(c)
	}
	producer, err := c.life.NewProducer(partlog.ProducerConfig{BatchBytes: pick(c.dice, 0, 500)})
	if err != nil {
		return err
	}
	var answers sync.WaitGroup
	last := map[int]*place{}
	for range 1 + c.IntN(12) {
		c.Lock()
		e, r := c.send(c.dice, routed, pick(c.dice, c.w.valueSizes...))
		c.Unlock()
		answers.Add(1)
		done := func(at partlog.Location, err error) {
			defer answers.Done()
			if gaveUp := errors.Is(err, partlog.ErrClosed) && c.ctx.Err() != nil; !gaveUp && !errors.Is(err, partlog.ErrUnknownOutcome) {
				c.tolerate(c.w, c.asked, "Send", err)
			}
			c.Lock()
			defer c.Unlock()
			if c.answered([]*entry{e}, at, err); err != nil {
				return
			}
			p, before := c.topic.ledger(at.Partition).placeOne(e, at.Offset, at.Epoch), last[at.Partition]
			if last[at.Partition] = p; before != nil && (before.id > p.id || before.offset >= p.offset && !before.mayBeLost()) {
				c.failf("a Producer's order is broken: %s, then %s", before, p)
			}
		}
		if err := producer.Send(c.ctx, c.name, r, done); err != nil {
			done(partlog.Location{Offset: -1}, err)
		}
		clear(r.Value)
		if c.oneIn(3) {
			nap(c.life.over, c.between(time.Microsecond, time.Millisecond))
		}
	}
	defer answers.Wait()
	return producer.Close(c.ctx)
}}

// recentOffset is one that has been seen, or the one after.
func (c *client) recentOffset() int64 {
	c.Lock()
	defer c.Unlock()
	return int64(max(0, len(c.at)-c.IntN(pick(c.dice, 5, 30, 200))))
}

// gapOr checks a GapError against the ledger, and returns any other error.
func (c *client) gapOr(err error) error {
	gap, ok := errors.AsType[*partlog.GapError](err)
	if !ok {
		return err
	}
	c.locked(func() { c.checkGap(gap, c.asked) })
	return nil
}

var read = operation{"Read", func(c *client) error {
	from, at := partlog.Earliest(), cursor{}
	if !c.oneIn(8) {
		at = cursor{started: true, next: c.recentOffset()}
		from = partlog.AtOffset(at.next)
	}
	c.notef("read %s from %d", c.ledger, at.next)
	for r, err := range c.partition.Read(c.ctx, from) {
		if err != nil {
			return c.gapOr(err)
		}
		c.locked(func() { c.advance(&at, r, c.asked) })
	}
	c.Lock()
	defer c.Unlock()
	for p := range c.kept(at.next, int64(len(c.at))) {
		if p.known < c.asked && !p.mayBeCompacted() && (at.started || p.offset >= c.justified && !p.mayBeDeleted()) {
			c.failf("a read that began after it was committed ended before %s", p)
		}
	}
	return nil
}}

var get = operation{"Get", func(c *client) error {
	offset := c.recentOffset()
	r, err := c.partition.Get(c.ctx, offset)
	c.locked(func() {
		if err == nil {
			c.advance(&cursor{started: true, next: offset}, r, c.asked)
		} else if errors.Is(err, partlog.ErrNotFound) && !c.doomed {
			err = nil
			if !c.config.Compact || !c.lossSince(c.asked, false) {
				c.checkSkipped(offset, offset+1)
			}
		}
	})
	return c.gapOr(err)
}}

var lookup = operation{"Lookup", func(c *client) error {
	key, partitions := keyOf(c.dice), c.handle.Partitions()
	home, err := c.handle.PartitionFor(key)
	if err != nil {
		return err
	}
	r, err := c.handle.Lookup(c.ctx, key)
	c.Lock()
	defer c.Unlock()
	if c.doomed || err != nil && !errors.Is(err, partlog.ErrNotFound) {
		return err
	}
	var found *place
	if err == nil {
		if found = c.seen(r); found != nil && (found.tombstone() || string(r.Key) != string(key)) {
			c.failf("Lookup(%s) gives %s", key, found)
		}
	}
	for _, e := range c.byKey[string(key)] {
		for _, p := range e.places {
			switch {
			case p.known > c.asked || p.mayBeLost():
			case found != nil && p.ledger == found.ledger:
				if p.offset > found.offset && !found.mayBeLost() {
					c.failf("Lookup gives %s, and not the newer %s", found, p)
				}
			case p.ledger.number == home && partitions == c.handle.Partitions() && !p.mayBeErased() && !p.mayYieldTo(found, c.stopovers(key, partitions)):
				c.failf("Lookup gives %v, and not %s", found, p)
			}
		}
	}
	return nil
}}

// stopovers gives the partitions that a key was routed to after it had left its own, as the topic grew one by one.
func (t *topic) stopovers(key []byte, partitions int) (away []int) {
	route := func(count int) int { return partition.Murmur2().Route(partition.Route{Key: key, Partitions: count}) }
	wasHome := false
	for count := t.config.Partitions; count < partitions; count++ {
		if route(count) == route(partitions) {
			wasHome = true
		} else if wasHome {
			away = append(away, route(count))
		}
	}
	return away
}

// mayYieldTo reports whether Lookup may prefer a record at a stopover, for its later Time. Nil stands for a tombstone.
func (p *place) mayYieldTo(found *place, stopovers []int) bool {
	earliest := p.record.Time
	for e := range p.later {
		if e.record.Time.Before(earliest) {
			earliest = e.record.Time
		}
	}
	wins := func(e *entry) bool {
		return len(stopovers) > 0 && (e.partition == routed || slices.Contains(stopovers, e.partition)) && e.record.Time.After(earliest)
	}
	if found != nil {
		return wins(found.entry)
	}
	return slices.ContainsFunc(p.topic.byKey[string(p.record.Key)], func(e *entry) bool { return e.tombstone() && wins(e) })
}

var maintain = operation{"Maintain", func(c *client) error {
	return c.withoutKnownDamage(c.life.Maintain(c.ctx), c.asked)
}}

var offsets = operation{"Offsets", func(c *client) error {
	first, next, err := c.partition.Offsets(c.ctx)
	if err != nil {
		return err
	}
	c.notef("offsets of %s: %d, %d", c.ledger, first, next)
	if first > next {
		c.failf("%s starts at %d, past its high watermark %d", c.ledger, first, next)
	}
	c.locked(func() {
		c.checkStart(first, c.asked)
		c.checkEnd(next, c.asked)
	})
	return nil
}}

var status = operation{"Status", func(c *client) error {
	s, err := c.partition.Status()
	if err != nil {
		return err
	}
	stranger := func(b int) bool { return !slices.Contains(s.Replicas, b) }
	if len(s.ISR) == 0 || slices.ContainsFunc(s.ISR, stranger) || s.Leader >= 0 && !slices.Contains(s.ISR, s.Leader) {
		return fmt.Errorf("the status %+v", s)
	}
	return nil
}}

var deleteBefore = operation{"DeleteBefore", func(c *client) error {
	if c.w.seed%3 != 0 { // most runs keep their records, to be checked to the end
		return offsets.run(c)
	}
	offset := c.recentOffset()
	c.locked(func() { c.deleteAsked = max(c.deleteAsked, offset) })
	err := c.partition.DeleteBefore(c.ctx, offset)
	c.notef("DeleteBefore %s %d: %v", c.ledger, offset, err)
	c.locked(func() {
		if err == nil && offset > c.deleted.before {
			c.deleted = deletion{offset, c.asked, c.now()}
		}
	})
	return c.gapOr(err)
}}

var balance = operation{"BalanceLeaders", func(c *client) error { return c.life.BalanceLeaders(c.ctx) }}
