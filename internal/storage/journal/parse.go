package journal

import (
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// A Tail is what a journal has of one log's newest segment.
type Tail struct {
	Segment, Committed int64
	End                segment.Mark
	Runs               []Run // in order

	tag int64
}

// A Run is bytes of a segment.
type Run struct {
	Position int64
	Data     []byte
}

// contents is what a journal's files held.
type contents struct {
	tails  map[int64]*Tail // by tag
	owners map[int64]*Tail // the latest of each
	// damage is the last stretch that was synced and cannot be read. It may have held any log's entries, but not the
	// last of those in after.
	damage error
	after  map[int64]bool

	withRuns bool
}

// parse reads both files. paths are for errors.
func parse(files [2][]byte, paths [2]string, withRuns bool) *contents {
	c := &contents{tails: map[int64]*Tail{}, owners: map[int64]*Tail{}, withRuns: withRuns}
	var salt []byte
	for _, file := range files {
		if payload, err := sidefile.Decode(fileKind, file); err == nil && len(payload) == 8 {
			salt = payload
		}
	}
	var blocks [2][]block
	var last block
	for i := 0; i < len(files) && salt != nil; i++ {
		blocks[i] = blocksIn(files[i], [8]byte(salt))
		for _, b := range blocks[i] {
			if b.generation >= last.generation {
				last = b
			}
		}
	}
	if last.oldest < last.generation && last.generation > 1 {
		// The generation before ends in an empty block, without which its end may have been lost.
		i := (last.generation - 1) % 2
		if final := c.addGeneration(blocks[i], last.generation-1, paths[i]); final.position == 0 || len(final.entries) > 0 {
			c.noteDamage(paths[i], max(final.position, firstBlock))
		}
	}
	c.addGeneration(blocks[last.generation%2], last.generation, paths[last.generation%2])
	for i, file := range files {
		if len(file) < firstBlock || salt == nil {
			c.damage, c.after = fmt.Errorf("%s: %w: the file is missing, or has no header", paths[i], record.ErrCorrupt), nil
		}
	}
	return c
}

// addGeneration returns its last block.
func (c *contents) addGeneration(blocks []block, generation int64, path string) (last block) {
	expected := int64(firstBlock)
	for _, b := range blocks {
		if b.generation != generation {
			continue
		}
		if b.position != expected {
			c.noteDamage(path, expected)
		}
		for rest := b.entries; len(rest) > 0; {
			var e Entry
			after, ok := e.decode(rest)
			if rest = after; ok {
				c.add(&e)
			} else {
				c.noteDamage(path, b.position)
			}
		}
		last, expected = b, b.end()
	}
	return last
}

func (c *contents) noteDamage(path string, position int64) {
	c.damage, c.after = fmt.Errorf("%s: position %d: %w: a block that was synced cannot be read", path, position, record.ErrCorrupt), map[int64]bool{}
}

func (c *contents) add(e *Entry) {
	t := c.tails[e.Tag]
	if t == nil || t.Segment != e.Segment { // a segment is synced before it gets a successor
		t = &Tail{Segment: e.Segment, tag: e.Tag}
		c.tails[e.Tag], c.owners[e.Owner] = t, t
	}
	if c.withRuns {
		if len(t.Runs) == 0 || t.End.Bytes != e.position() {
			t.Runs = append(t.Runs, Run{Position: e.position()})
		}
		run := &t.Runs[len(t.Runs)-1]
		if len(e.Batches) > cap(run.Data)-len(run.Data) { // append grows too slowly, and would copy a run many times
			run.Data = slices.Grow(run.Data, 3*len(run.Data))
		}
		run.Data = append(run.Data, e.Batches...)
	}
	if t.End, t.Committed = e.End, e.Committed; c.after != nil {
		c.after[e.Tag] = true
	}
}

// find returns a log's tail or nil, and the damage that may have held more of it.
func (c *contents) find(q Query) (*Tail, error) {
	t := c.tails[q.Tag]
	if q.Owner != 0 {
		t = c.owners[q.Owner]
	}
	if t != nil && c.after[t.tag] {
		return t, nil
	}
	return t, c.damage
}
