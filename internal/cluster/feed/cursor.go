// Package feed turns partitions into records for readers and consumers: a Cursor decodes one partition, and a Feed
// says which of many has something, with no goroutine or polling.
package feed

import (
	"fmt"
	"math"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// A cursor's reads start small and grow, so that a reader that stops early, or has many partitions, holds little.
const (
	firstReadBytes = 16 << 10
	mostReadBytes  = 256 << 10
)

// A Cursor reads one partition in order. It is for one goroutine at a time.
type Cursor struct {
	partition *partition.Partition
	codecs    *record.Codecs
	at        record.Position
	end       int64
	readBytes int
	onFetch   func(from int64, got partition.Fetched) // may be nil

	mayPrefetch bool        // set by an owner that will call stopPrefetcher
	prefetcher  *prefetcher // nil unless one has been started
	aheadBytes  int         // how far ahead a prefetcher may read

	buffer *[]byte // what every fetch reads into; nil unless the cursor lends its records

	outcomes *producers.View // of what was fetched; nil unless it includes open transactions
	open     int64

	fetched   partition.Fetched
	decoder   record.Decoder
	decoding  bool
	count     int
	batchNext int64
	epoch     int32 // the current batch's
	err       error

	fetchedBytes  int
	unmeasured    bool // the current batch is compressed, and inflatedBytes has only the records given so far
	inflatedBytes int  // about what it takes in memory beside the fetch

	// These belong to its Feed.
	queued  bool
	unwatch func()
}

// NewCursor starts at a position, which the first Fill checks.
func NewCursor(p *partition.Partition, from record.Position) *Cursor {
	cfg := p.Config()
	from.Topic, from.Partition = cfg.Topic, cfg.Number
	if from.TopicID == 0 {
		from.TopicID = cfg.TopicID
	}
	return &Cursor{partition: p, codecs: cfg.Codecs, at: from, end: math.MaxInt64, readBytes: firstReadBytes}
}

// StopAt keeps the cursor before an offset.
func (c *Cursor) StopAt(end int64) { c.end = end }

// Position is that of the next record.
func (c *Cursor) Position() record.Position { return c.at }

// Buffered reports whether Fill has a batch at hand, and so would not read.
func (c *Cursor) Buffered() bool { return c.decoding || len(c.fetched.Batches) > 0 }

// HeldBytes is about how much memory the cursor keeps alive until it has been read on.
func (c *Cursor) HeldBytes() int {
	if !c.Buffered() {
		return 0
	}
	if c.unmeasured && c.decoding { // a batch does not say how large it is uncompressed
		rest := c.decoder
		for r := new(record.Record); rest.Next(r); {
			c.inflatedBytes += encodedBytes(r)
		}
		c.unmeasured = false
	}
	return c.fetchedBytes + c.inflatedBytes
}

func encodedBytes(r *record.Record) int {
	const framing = 8
	bytes := framing + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		bytes += 2 + len(h.Key) + len(h.Value)
	}
	return bytes
}

// Count is the most records that Next has left to give from the current batch.
func (c *Cursor) Count() int { return int(min(int64(c.count), c.batchNext-c.at.Offset)) }

// Fill makes the next batch current, unless the current one has more. It reports false when there is nothing for
// now: at the last stable offset, or with no leader. A batch may turn out to have no records for Next.
func (c *Cursor) Fill() (bool, error) {
	if c.decoding || c.err != nil {
		return c.err == nil, c.err
	}
	for len(c.fetched.Batches) == 0 {
		c.skipTo(c.fetched.Next, c.fetched.Epoch)
		var err error
		if c.fetched, err = c.fetch(); err != nil || c.fetched.Next == c.at.Offset {
			return false, err
		}
		if c.onFetch != nil {
			c.onFetch(c.at.Offset, c.fetched)
		}
		c.fetchedBytes = len(c.fetched.Batches)
	}
	batch, rest, err := record.Cut(c.fetched.Batches)
	if err == nil {
		err = c.decoder.Reset(batch, c.codecs)
	}
	if err != nil {
		c.fail(err)
		return false, c.err
	}
	if len(rest) == 0 {
		rest = nil // an idle cursor pins no buffer
	}
	if c.outcomes != nil {
		c.noteOpen(batch)
	}
	c.fetched.Batches, c.decoding = rest, true
	c.unmeasured, c.inflatedBytes = batch.Codec() != record.None, 0
	c.count, c.batchNext, c.epoch = batch.Count(), min(batch.Next(), c.fetched.Next), batch.Epoch()
	return true, nil
}

// Next gives the current batch's next record. After a bad one it reports false, and Fill gives the error.
func (c *Cursor) Next(r *record.Record) bool {
	if !c.decoding {
		return false
	}
	for c.decoder.Next(r) && r.Offset < c.batchNext {
		if c.unmeasured {
			c.inflatedBytes += encodedBytes(r)
		}
		if c.pass(r) {
			c.label(r)
			if c.at.Offset == c.batchNext && c.fetched.Batches == nil { // so that a commit passes the markers after it
				c.skipTo(c.fetched.Next, c.fetched.Epoch)
			}
			return true
		}
	}
	c.endBatch()
	return false
}

// pass moves past a decoded record, unless it lies before the position.
func (c *Cursor) pass(r *record.Record) bool {
	if r.Offset < c.at.Offset {
		return false
	}
	c.at.Offset, c.at.Epoch = r.Offset+1, r.Epoch
	return true
}

// label sets the fields that the decoder leaves alone.
func (c *Cursor) label(r *record.Record) {
	r.Topic, r.TopicID, r.Partition = c.at.Topic, c.at.TopicID, c.at.Partition
}

func (c *Cursor) endBatch() {
	c.decoding = false
	if err := c.decoder.Err(); err != nil {
		c.fail(err)
		return
	}
	c.skipTo(c.batchNext, c.epoch)
	if c.fetched.Batches == nil {
		c.skipTo(c.fetched.Next, c.fetched.Epoch)
		if c.buffer == nil {
			c.decoder = record.Decoder{}
		}
	}
}

func (c *Cursor) skipTo(offset int64, epoch int32) {
	if offset > c.at.Offset {
		c.at.Offset, c.at.Epoch = offset, epoch
	}
}

func (c *Cursor) fail(err error) {
	c.err = fmt.Errorf("%s: offset %d: %w", c.partition, c.at.Offset, err)
}
