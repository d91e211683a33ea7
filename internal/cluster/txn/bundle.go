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
	// A few transactions lose more by waiting for each other than they save. So bundling begins once leastRunning are
	// under way, and ends when a bundle gets fewer than leastBundled.
	leastRunning = 8
	leastBundled = 4
	mostBundled  = 128
	// mostBundledBytes is about how large a bundle's batch for one partition gets, all of which a Lookup would read.
	mostBundledBytes = 8 << 10
)

// errUnbundled means that a bundle has been aborted, perhaps for another transaction's sake, so each tries again by itself.
var errUnbundled = errors.New("the bundle was aborted")

// A bundle is a group commit: small transactions that were ready at the same moment, written as one. They share a batch
// and a marker in each partition, and the decision. Each has locked its own keys and passed its own check.
type bundle struct {
	plan
	// The coordinator's mutex guards these two while the bundle is forming.
	size      int
	encodeErr error

	done   chan struct{}
	result error // set before done is closed
}

// A place is where a transaction's records lie in a batch of its bundle.
type place struct {
	in    *part
	index int // of the first
}

// mayBundle reports whether a plan can share the fate of others. With several brokers, one's partition could be away while
// the others' are not. A budget has admitted the plan's own batches, and not the bundle's. Batches are encoded already.
func (c *Coordinator) mayBundle(p *plan) bool {
	return c.engine.Registry.View().Brokers == 1 && c.engine.Budget == nil && len(p.Batches) == 0
}

// writeBundled is writeAll, but in a bundle if other transactions are ready too.
func (c *Coordinator) writeBundled(ctx context.Context, p *plan) error {
	b, first := c.join(p)
	if b == nil || first && !c.awaitOthers(b) {
		return c.writeAll(ctx, p)
	}
	if first {
		c.startBundle(b)
	}
	select {
	case <-b.done:
		return b.resultFor(p)
	case <-ctx.Done():
		if b.fate.claim(aborting) {
			return aborted(ctx.Err())
		}
		return unknown{ctx.Err()}
	}
}

// join adds a plan to the bundle that is forming, or to a new one. It returns nil if the plan is large, or few others run.
func (c *Coordinator) join(p *plan) (b *bundle, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b = c.forming
	if b == nil && len(c.running) < leastRunning && c.lastBundled < leastBundled {
		return nil, false
	}
	first = b == nil || !b.fits(p)
	if first {
		b = &bundle{plan: plan{Tx: new(Tx), keys: keylock.Set{Table: c.locks}}, done: make(chan struct{})}
		if !b.fits(p) {
			return nil, false
		}
		c.forming = b
	}
	b.add(p)
	return b, first
}

func (b *bundle) fits(p *plan) bool {
	return b.size < mostBundled && !slices.ContainsFunc(p.parts, func(to *part) bool {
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
	b.size++
	for _, to := range p.parts {
		shared := b.partFor(to.partition)
		to.place = place{shared, shared.builder.Count()}
	}
	now, rest := time.Now(), p.partOf
	for _, write := range p.Then {
		for i := range write.Records {
			shared := rest[i].place.in
			b.encodeErr = cmp.Or(b.encodeErr, shared.builder.Add(&write.Records[i], now, shared.maxBytes()))
		}
		rest = rest[len(write.Records):]
	}
	b.guards = append(b.guards, p.guards...)
	for _, t := range p.topics {
		if !slices.Contains(b.topics, t) {
			b.topics = append(b.topics, t)
		}
	}
}

// awaitOthers gives other transactions a moment to join, and reports whether any did.
func (c *Coordinator) awaitOthers(b *bundle) bool {
	wake.AwaitCompany(mostBundled, func() int {
		c.mu.Lock()
		defer c.mu.Unlock()
		return b.size
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forming == b {
		c.forming = nil
	}
	c.lastBundled = b.size
	return b.size > 1
}

// startBundle writes in the background, so that the first caller is as free to leave as the others.
func (c *Coordinator) startBundle(b *bundle) {
	end := func(result error) {
		b.result = result
		close(b.done)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.spawn(func() { end(c.writeBundle(b)) }) {
		end(fmt.Errorf("transaction: %w", record.ErrClosed))
	}
}

func (c *Coordinator) writeBundle(b *bundle) error {
	if err := cmp.Or(b.encodeErr, b.finishBatches(c.engine)); err != nil {
		return err
	}
	// Close ends the bundle's waits with ErrClosed, as it does any caller's.
	ctx := context.Background()
	if err := b.keys.Lock(ctx); err != nil { // the callers hold the keys, so this only lets the batches pass the guards
		return err
	}
	defer b.keys.Unlock()
	return c.writeAll(ctx, &b.plan)
}

// resultFor gives a bundled plan its locations, or its error.
func (b *bundle) resultFor(p *plan) error {
	if errors.Is(b.result, log.ErrUnknownOutcome) {
		return b.result
	}
	if b.result != nil {
		for _, to := range p.parts {
			if err := to.place.in.markErr; err != nil { // another try would wait for this one's records to be aborted
				return aborted(err)
			}
		}
		return errUnbundled
	}
	for _, to := range p.parts {
		to.at = to.place.in.at
		to.at.Offset += int64(to.place.index)
	}
	return nil
}
