package feed

import (
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// mostExtensions ends a read that is slower than the writers and the cleaner together.
const mostExtensions = 20

// ErrTombstonesMissed means that a copy may hold a value, and lack the tombstone that followed it.
var ErrTombstonesMissed = fmt.Errorf("%w: compaction ran beside a copy that took longer than TombstoneAge", log.ErrConflict)

// An End is where a reader stops that wants all that a partition had when it began. Compaction may meanwhile drop a
// record before the end for the sake of a newer one past it. The end then has to move, or the key would be missed.
//
// The reader tells Note of each fetch, and asks Extend when it arrives. A copy of an End is independent of it.
type End struct {
	record.Position
	partition *partition.Partition
	began     time.Time

	// The log as it was just before the position was taken.
	leader   leader.Leader
	segments []*segment.Segment

	compacted  bool // a fetch has skipped offsets that may have gone since the reader began
	overtaken  bool // and maybe for the sake of records past the end
	extensions int
}

// Bounds is [partition.Partition.Bounds] for such a reader.
func Bounds(ctx context.Context, p *partition.Partition) (first record.Position, end *End, err error) {
	end = &End{partition: p, began: time.Now()}
	first, err = end.take(ctx)
	return first, end, err
}

func (e *End) take(ctx context.Context) (first record.Position, err error) {
	leaders := *hidden.Of(e.partition)
	err = leaders.Do(ctx, func(l leader.Leader) error {
		e.leader, e.segments = l, hidden.Of(l.Log()).Segments()
		now := l.Replica.Status()
		first, e.Position = leaders.Position(l, now.First), leaders.Position(l, now.HighWatermark)
		return nil
	})
	return first, err
}

// Note takes what a fetch from an offset has just given.
func (e *End) Note(from int64, got partition.Fetched) {
	leaders := *hidden.Of(e.partition)
	if e.overtaken || got.Next <= from {
		return
	}
	if leaders.Refresh == nil && leaders.StillLeads(e.leader) && !e.rewritten(from, got.Next) || !skips(from, got) {
		return
	}
	if leaders.Refresh != nil { // a file that was opened late may be newer than the log's view of it
		leaders.Refresh()
	}
	if !leaders.StillLeads(e.leader) { // each replica is compacted in its own time
		e.compacted, e.overtaken = true, true
	} else if e.rewritten(from, got.Next) {
		now := hidden.Of(e.leader.Log()).Segments()
		e.compacted, e.overtaken = true, now[len(now)-1].Base() > e.Offset // the cleaner goes by sealed segments only
	}
}

// rewritten reports whether a segment with any of these offsets has been replaced.
func (e *End) rewritten(from, to int64) bool {
	now := hidden.Of(e.leader.Log()).Segments()
	for _, s := range e.segments[holding(e.segments, from) : holding(e.segments, to-1)+1] {
		if now[holding(now, s.Base())] != s {
			return true
		}
	}
	return false
}

func holding(segments []*segment.Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base() > offset })-1)
}

// skips reports whether a fetch passes an offset that has no record.
func skips(from int64, got partition.Fetched) bool {
	for rest := got.Batches; len(rest) > 0; {
		b, after, err := record.Cut(rest)
		if err != nil || b.Base() > from || int64(b.Count()) < b.Next()-b.Base() {
			return true
		}
		from, rest = b.Next(), after
	}
	return from < got.Next
}

// Extend moves the end to the high watermark if compaction has overtaken the reader, and reports whether it moved.
func (e *End) Extend(ctx context.Context) (bool, error) {
	if !e.overtaken {
		return false, nil
	}
	reached := e.Offset
	e.overtaken = false
	if _, err := e.take(ctx); err != nil || e.Offset <= reached {
		return false, err
	}
	if e.extensions++; e.extensions > mostExtensions {
		return false, fmt.Errorf("%s: %w: compaction keeps replacing records before they are read", e.partition, log.ErrConflict)
	}
	return true, nil
}

// CheckTombstones is for a finished copy, in which a deleted key must stay deleted. The age is the topic's TombstoneAge.
func (e *End) CheckTombstones(age time.Duration) error {
	if e.compacted && age >= 0 && time.Since(e.began) >= age {
		return fmt.Errorf("%s: %w", e.partition, ErrTombstonesMissed)
	}
	return nil
}
