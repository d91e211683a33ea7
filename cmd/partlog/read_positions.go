package main

import (
	"context"
	"maps"
	"slices"

	"github.com/partlog/partlog"
)

// positions say, by partition, what is to be read next.
type positions map[int]partlog.Position

func (p positions) start() partlog.Start { return partlog.From(slices.Collect(maps.Values(p))...) }

// readByPosition serves --last and --skip-gaps, which move each partition's start by itself.
func (cmd readCommand) readByPosition(ctx context.Context, c *console, topic *partlog.Topic, from source) error {
	next := positions{}
	// skip reports whether err was a gap that the reader may pass, and has now passed.
	skip := func(err error) bool {
		gap, deleted := overtaken(err)
		if !deleted || !cmd.SkipGaps {
			return false
		}
		c.note("%s-%d: skipped offsets %d to %d, which have been deleted", gap.Topic, gap.Partition, gap.From, gap.To-1)
		at := next[gap.Partition] // its topic id still tells a topic that is made again
		next[gap.Partition] = partlog.Position{TopicID: at.TopicID, Partition: gap.Partition, Offset: gap.To}
		return true
	}
	for n := range topic.Partitions() {
		if cmd.Partition != nil && n != *cmd.Partition {
			continue
		}
		p, err := topic.Partition(n)
		if err != nil {
			return err
		}
		first, end, err := cmd.span(ctx, p)
		if err != nil {
			return err
		}
		next[n] = partlog.Position{Partition: n, Offset: first}
		for !cmd.Follow && next[n].Offset < end {
			if err := cmd.printUpTo(ctx, c, p, next[n], end, next); err == nil {
				break
			} else if !skip(err) {
				return err
			}
		}
	}
	for cmd.Follow {
		if err := cmd.follow(ctx, c, from, next.start(), next); !skip(err) {
			return err
		}
	}
	return nil
}

// printUpTo stops at an end that was noted before, or a reader that skips gaps could chase a busy queue for ever.
func (cmd readCommand) printUpTo(ctx context.Context, c *console, p *partlog.Partition, from partlog.Position, end int64, next positions) error {
	for r, err := range p.Read(ctx, partlog.From(from)) {
		if err != nil || r.Offset >= end {
			return err
		}
		if err := cmd.printRecord(c, &r); err != nil {
			return err
		}
		next[r.Partition] = r.Next()
	}
	return nil
}

// span returns where the reading of a partition begins, and the partition's end.
func (cmd readCommand) span(ctx context.Context, p *partlog.Partition) (from, end int64, err error) {
	for {
		from, err = cmd.From.offsetIn(ctx, p)
		if gap, deleted := overtaken(err); deleted { // reading meets it again, unless --last begins beyond it
			from, err = gap.From, nil
		}
		if err != nil {
			return 0, 0, err
		}
		first, end, err := p.Offsets(ctx)
		if err != nil || cmd.Last == nil {
			return from, end, err
		}
		from, err = cmd.lastRecords(ctx, p, max(from, first), end, *cmd.Last)
		if _, deleted := overtaken(err); !deleted {
			return from, end, err
		}
	}
}

// lastRecords returns the offset from which a range holds count wanted records, or its first if it has fewer.
// Not every offset has one, so it counts backwards through stretches that double.
func (cmd readCommand) lastRecords(ctx context.Context, p *partlog.Partition, first, end, count int64) (int64, error) {
	for stretch := count; count > 0 && end-first > count; stretch = min(stretch, end) * 2 {
		from := max(first, end-stretch)
		found, _, err := cmd.countRecords(ctx, p, from, end, end)
		if err != nil {
			return 0, err
		}
		if found > count {
			_, from, err = cmd.countRecords(ctx, p, from, end, found-count)
			return from, err
		}
		end, count = from, count-found
	}
	if count == 0 {
		return end, nil
	}
	return first, nil
}

// countRecords counts the wanted records of a range up to a limit, and returns the offset at which it stopped.
func (cmd readCommand) countRecords(ctx context.Context, p *partlog.Partition, from, end, limit int64) (count, stop int64, err error) {
	for r, err := range p.Read(ctx, partlog.AtOffset(from)) {
		if err != nil || r.Offset >= end || count == limit {
			return count, r.Offset, err
		}
		if cmd.wants(&r) {
			count++
		}
	}
	return count, end, nil
}
