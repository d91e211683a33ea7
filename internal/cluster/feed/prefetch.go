package feed

import (
	"sync/atomic"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const (
	prefetchBytes  = 1 << 20           // with less, waking the other core eats much of the gain
	mostAheadBytes = 4 * prefetchBytes // one large batch may exceed it
	// Records of this size take so much longer to read than to decode that a prefetcher gains nothing.
	largeRecordBytes = 512
)

// A prefetcher makes a long Read's next reads on another core while the cursor decodes, which takes about as long. It never
// waits for the cursor, so a reader that is stuck holds no goroutine.
type prefetcher struct {
	results chan prefetched // closed when its goroutine ends
	stopped atomic.Bool
}

type prefetched struct {
	partition.Fetched
	last bool // the prefetcher has reached its limit, and ends
}

// fetch makes the cursor's next read, or takes it from the prefetcher.
func (c *Cursor) fetch() (partition.Fetched, error) {
	if c.outcomes != nil {
		return c.fetchOpen()
	}
	if c.buffer != nil {
		return c.fetchLent()
	}
	var got prefetched
	if c.prefetcher != nil {
		got = <-c.prefetcher.results
	}
	if len(got.Batches) == 0 {
		var err error
		c.prefetcher, got.last = nil, true
		if got.Fetched, err = c.partition.Fetch(c.at, c.end, c.readBytes); err != nil || len(got.Batches) == 0 {
			return got.Fetched, err
		}
		c.readBytes = min(2*c.readBytes, mostReadBytes)
	}
	// Prefetching no more than has been read so far bounds the waste if the reader stops early.
	c.aheadBytes = min(c.aheadBytes+len(got.Batches), mostAheadBytes)
	small := int64(len(got.Batches)/largeRecordBytes) < got.Next-c.at.Offset
	if c.mayPrefetch && got.last && small && c.aheadBytes >= prefetchBytes && got.Next < c.end {
		c.prefetcher = startPrefetcher(c.partition, after(c.at, got.Fetched), c.end, c.aheadBytes)
	}
	return got.Fetched, nil
}

func after(at record.Position, got partition.Fetched) record.Position {
	at.Offset, at.Epoch = got.Next, got.Epoch
	return at
}

// startPrefetcher reads on from a position. It ends at an error or an empty fetch, which the cursor then repeats.
func startPrefetcher(p *partition.Partition, at record.Position, end int64, room int) *prefetcher {
	s := &prefetcher{results: make(chan prefetched, room/prefetchBytes)}
	go func() {
		defer close(s.results)
		for last := false; !last && !s.stopped.Load(); {
			got, err := p.Fetch(at, end, prefetchBytes)
			if err != nil || len(got.Batches) == 0 {
				return
			}
			room -= max(len(got.Batches), prefetchBytes)
			at, last = after(at, got), room < prefetchBytes
			s.results <- prefetched{got, last}
		}
	}()
	return s
}

// stopPrefetcher waits for the read under way, and drops what was prefetched.
func (c *Cursor) stopPrefetcher() {
	if c.prefetcher != nil {
		c.prefetcher.stopped.Store(true)
		for open := true; open; {
			_, open = <-c.prefetcher.results
		}
		c.prefetcher = nil
	}
}
