package feed

import (
	"sync/atomic"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const (
	scoutReadBytes = 1 << 20            // with less, waking the other core eats much of the gain
	mostAheadBytes = 4 * scoutReadBytes // but for one larger batch
	// Records of this size take so much longer to read than to decode that a scout only adds its hand-overs.
	largeRecordBytes = 512
)

// A scout makes a long Read's next reads on another core while the cursor decodes, which takes about as long. It never
// waits for the cursor, so a reader that is stuck holds no goroutine.
type scout struct {
	finds    chan find // closed when it is back
	recalled atomic.Bool
}

type find struct {
	partition.Fetched
	last bool // the scout has no room for more
}

// fetch makes the cursor's next read, or takes it from the scout.
func (c *Cursor) fetch() (partition.Fetched, error) {
	var got find
	if c.scout != nil {
		got = <-c.scout.finds
	}
	if len(got.Batches) == 0 {
		var err error
		c.scout, got.last = nil, true
		if got.Fetched, err = c.partition.Fetch(c.at, c.end, c.readBytes); err != nil || len(got.Batches) == 0 {
			return got.Fetched, err
		}
		c.readBytes = min(2*c.readBytes, mostReadBytes)
	}
	// Going no further ahead than it has come, a reader that stops early wastes little.
	c.earned = min(c.earned+len(got.Batches), mostAheadBytes)
	small := int64(len(got.Batches)/largeRecordBytes) < got.Next-c.at.Offset
	if c.scouting && got.last && small && c.earned >= scoutReadBytes && got.Next < c.end {
		c.scout = sendScout(c.partition, after(c.at, got.Fetched), c.end, c.earned)
	}
	return got.Fetched, nil
}

func after(at record.Position, got partition.Fetched) record.Position {
	at.Offset, at.Epoch = got.Next, got.Epoch
	return at
}

// sendScout reads on from a position. It turns back at anything but batches, which the cursor then meets for itself.
func sendScout(p *partition.Partition, at record.Position, end int64, room int) *scout {
	s := &scout{finds: make(chan find, room/scoutReadBytes)}
	go func() {
		defer close(s.finds)
		for last := false; !last && !s.recalled.Load(); {
			got, err := p.Fetch(at, end, scoutReadBytes)
			if err != nil || len(got.Batches) == 0 {
				return
			}
			room -= max(len(got.Batches), scoutReadBytes)
			at, last = after(at, got), room < scoutReadBytes
			s.finds <- find{got, last}
		}
	}()
	return s
}

// recallScout waits out the scout's read, and drops what it found.
func (c *Cursor) recallScout() {
	if c.scout != nil {
		c.scout.recalled.Store(true)
		for open := true; open; {
			_, open = <-c.scout.finds
		}
		c.scout = nil
	}
}
