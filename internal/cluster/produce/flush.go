package produce

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/partlog/partlog/internal/wake"
)

// A flushTracker numbers the batches, so that a flush waits for those before it however many follow, and keeps the failures
// that no done hears of.
type flushTracker struct {
	last    uint64
	open    tally
	flushes []*flush
	settled wake.Signal

	// Of the failures that no flush has returned: the first to happen, and the last batch's.
	first, latest *failure
}

type tally struct{ unwritten, unreported int }

type failure struct {
	batch uint64
	err   error
}

// A flush waits for the batches up to last.
type flush struct {
	last    uint64
	open    tally
	failure *failure
}

func (g *flushTracker) begin(b *batch) {
	g.last++
	b.number = g.last
	g.open.unwritten++
	g.open.unreported++
}

func (g *flushTracker) written(b *batch) {
	var failed *failure
	if b.err != nil && b.unheard {
		failed = &failure{b.number, b.err}
		if g.first == nil {
			g.first = failed
		}
		if g.latest == nil || g.latest.batch < b.number {
			g.latest = failed
		}
	}
	g.open.unwritten--
	for _, f := range g.flushes {
		if b.number > f.last {
			continue
		}
		if f.failure == nil {
			f.failure = failed
		}
		if f.open.unwritten--; f.open.unwritten == 0 {
			g.settled.Broadcast()
		}
	}
}

func (g *flushTracker) reported(b *batch) {
	g.open.unreported--
	for _, f := range g.flushes {
		if b.number > f.last {
			continue
		}
		if f.open.unreported--; f.open.unreported == 0 {
			g.settled.Broadcast()
		}
	}
}

// await waits, with mu held, for the batches that have begun.
func (g *flushTracker) await(ctx context.Context, mu *sync.Mutex) error {
	f := &flush{last: g.last, open: g.open, failure: g.first}
	g.flushes = append(g.flushes, f)
	defer func() { g.flushes = slices.DeleteFunc(g.flushes, func(other *flush) bool { return other == f }) }()
	awaited := &f.open.unreported
	if *awaited > 0 && insideDone() {
		awaited = &f.open.unwritten
	}
	for *awaited > 0 {
		if err := g.settled.Wait(ctx, mu); err != nil {
			return fmt.Errorf("flushing the producer: %w", err)
		}
	}
	if f.failure == nil {
		return nil
	}
	if g.latest != nil && g.latest.batch <= f.last {
		g.latest = nil
	}
	g.first = g.latest // a later batch's failure is for the next flush
	return f.failure.err
}
