package consumer

import (
	"errors"
	"slices"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// longRun is how many finished offsets make a new cursor cheaper than reading on.
const longRun = 1024

// dropFinished takes the records that a handler has finished out of those from an index on, which were just read.
func (c *polled) dropFinished(records []record.Record, from int) []record.Record {
	if c.past == nil {
		return records
	}
	// What lay in a lost tail says nothing of the records that have taken its place.
	_, err := c.partition.Fetch(c.past.Frontier, 0, 0)
	if gap, ok := errors.AsType[*partition.GapError](err); ok && goesBack(err) {
		lost := c.past.Frontier
		lost.Offset = gap.To
		c.past.Apply(0, c.past.Cut(0, lost))
		c.pastIsCut = true
	}
	kept := slices.DeleteFunc(records[from:], func(r record.Record) bool {
		return c.past.Finished(r.Offset) && r.Epoch <= c.past.Frontier.Epoch
	})
	return records[:from+len(kept)]
}

// skipFinished moves a claim over a long run of finished records, and reports whether it did.
func (p *Poller) skipFinished(c *polled) bool {
	if c.past == nil || c.next.Offset >= c.past.Frontier.Offset {
		c.past = nil
		return false
	}
	to := c.past.Frontier
	for next := range c.past.Records(c.next.Offset) {
		to.Offset, to.Epoch = next.Offset, next.Epoch
		break
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if to.Offset-c.next.Offset < longRun || c.pastIsCut || p.ctx.Err() != nil {
		return false
	}
	c.next = to
	p.claims.seek(&c.claim, c, to)
	return true
}
