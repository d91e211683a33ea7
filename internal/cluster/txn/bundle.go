package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/keylock"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const (
	// Bundling begins once this many transactions are running, and goes on while bundles get half as many members. Fewer
	// would lose more by waiting for each other than they save.
	leastCrowd  = 8
	mostMembers = 128
	// mostBundledBytes bounds a bundle's batch for one partition, all of which a Lookup would read.
	mostBundledBytes = 8 << 10
)

// errUnbundled means that a bundle has been aborted, perhaps for another member's sake, so each tries again by itself.
var errUnbundled = errors.New("the bundle was aborted")

// A bundle is small transactions that were ready at the same moment, written as one: they share a batch and a marker in
// each partition, and the decision. Each has locked its own keys and passed its own check, so they do not conflict.
type bundle struct {
	plan
	members []*plan
	err     error
	done    chan struct{}
}

// A share is where a member's batch lies in its bundle's.
type share struct {
	of     *part
	before int // records
}

// mayBundle leaves out clusters in which one member's partition could be away while the others' are not. Nor can a
// budget tell what a bundle will take.
func (c *Coordinator) mayBundle(p *plan) bool {
	return len(p.Batches) == 0 && c.engine.Budget == nil && c.engine.Registry.View().Brokers == 1
}

// writeInCompany is writeAll, but in a bundle if other transactions are ready too. That then takes over the plan's locks.
func (c *Coordinator) writeInCompany(ctx context.Context, p *plan) error {
	b, first := c.join(p)
	if b == nil || first && !c.awaitMembers(b) {
		return c.writeAll(ctx, p)
	}
	if p.bundled = true; first {
		c.startBundle(b)
	}
	select {
	case <-b.done:
	case <-ctx.Done():
		return unknown{ctx.Err()}
	}
	if errors.Is(b.err, log.ErrUnknownOutcome) {
		return b.err
	} else if b.err != nil {
		return errUnbundled
	}
	for _, to := range p.parts {
		to.at = to.share.of.at
		to.at.Offset += int64(to.share.before)
	}
	return nil
}

// join adds a plan to the bundle that is forming, or to a new one. It returns nil if the plan is large, or has no company.
func (c *Coordinator) join(p *plan) (b *bundle, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b = c.forming; b == nil && len(c.running) < leastCrowd && !c.crowded {
		return nil, false
	}
	if first = b == nil || !b.fits(p); first {
		if b = (&bundle{plan: plan{Tx: new(Tx), keys: keylock.Set{Table: c.locks}}, done: make(chan struct{})}); !b.fits(p) {
			return nil, false
		}
		c.forming = b
	}
	b.add(p)
	return b, first
}

func (b *bundle) fits(p *plan) bool {
	return len(b.members) < mostMembers && !slices.ContainsFunc(p.parts, func(to *part) bool {
		bytes := to.builder.Len()
		if shared := b.findPart(to.partition); shared != nil {
			bytes += shared.builder.Len()
		}
		return bytes > min(mostBundledBytes, to.maxBytes())
	})
}

func (to *part) maxBytes() int { return to.partition.Topic.State().Settings.MaxBatchBytes }

// add copies the records, so that their caller may leave at any moment.
func (b *bundle) add(p *plan) {
	b.members = append(b.members, p)
	for _, to := range p.parts {
		shared := b.partFor(to.partition)
		to.share = share{shared, shared.builder.Count()}
	}
	now, rest := time.Now(), p.partOf
	for _, write := range p.Then {
		for i := range write.Records {
			shared := rest[i].share.of
			b.err = cmp.Or(b.err, shared.builder.Add(&write.Records[i], now, shared.maxBytes()))
		}
		rest = rest[len(write.Records):]
	}
	b.topics, b.guards = appendNew(b.topics, p.topics), append(b.guards, p.guards...)
}

func appendNew[T comparable](to, more []T) []T {
	for _, item := range more {
		if !slices.Contains(to, item) {
			to = append(to, item)
		}
	}
	return to
}

// awaitMembers gives others a moment to join, and reports whether any did.
func (c *Coordinator) awaitMembers(b *bundle) bool {
	wake.AwaitCompany(mostMembers, func() int {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(b.members)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forming == b {
		c.forming = nil
	}
	c.crowded = len(b.members) >= leastCrowd/2
	return len(b.members) > 1
}

// startBundle writes in the background, since no member's context may end it.
func (c *Coordinator) startBundle(b *bundle) {
	c.mu.Lock()
	spawned := c.spawn(func() { b.end(c.writeBundle(b)) })
	c.mu.Unlock()
	if !spawned {
		b.end(fmt.Errorf("transaction: %w", record.ErrClosed))
	}
}

func (c *Coordinator) writeBundle(b *bundle) error {
	if err := cmp.Or(b.err, b.finishBatches(c.engine)); err != nil {
		return err
	}
	if err := b.keys.Lock(c.ctx); err != nil { // the members have the keys, so this only lets the batches pass
		return err
	}
	defer b.keys.Unlock()
	return c.writeAll(c.ctx, &b.plan)
}

func (b *bundle) end(err error) {
	for _, p := range b.members {
		p.keys.Unlock()
	}
	b.err = err
	close(b.done)
}
