// Package consumer joins a group's member to the partitions that it is given:
// a [Poller] hands their records to its caller, and a [Source] to a runner.
package consumer

import (
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/groups/membership"
	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Config says which group to join, and where its records are.
type Config struct {
	membership.MemberConfig
	Session *membership.Session
	// Partition finds the partition that a position is in. It gives nil if that topic has been deleted.
	Partition func(record.Position) *partition.Partition
	OnGap     func(partition.Gap) error
	Outputs   *output.Router
	Monitor   *Monitor
}

// A claim is a lease, and the cursor that reads under it.
type claim struct {
	lease     membership.Lease
	partition *partition.Partition
	cursor    *feed.Cursor
}

// claims is what a member reads, each with the Poller's or Source's state for it.
type claims[T any] struct {
	feed     feed.Feed
	byCursor map[*feed.Cursor]*T
}

// seek gives a claim a new cursor.
func (cs *claims[T]) seek(c *claim, state *T, at record.Position) {
	cs.drop(c)
	if cs.byCursor == nil {
		cs.byCursor = map[*feed.Cursor]*T{}
	}
	c.cursor = feed.NewCursor(c.partition, at)
	cs.byCursor[c.cursor] = state
	cs.feed.Add(c.cursor)
}

// drop stops reading, and forgets what was fetched ahead.
func (cs *claims[T]) drop(c *claim) {
	if c.cursor != nil {
		cs.feed.Remove(c.cursor)
		delete(cs.byCursor, c.cursor)
		c.cursor = nil
	}
}

// read appends records until there are count in all, or it has added about budget
// bytes, which it counts down. It reads the disk once at most. more is false if
// the cursor has nothing for now.
func read(cursor *feed.Cursor, records []record.Record, count int, budget *int) (_ []record.Record, more bool, err error) {
	for first := true; len(records) < count && *budget > 0 && (first || cursor.Buffered()); first = false {
		if ok, err := cursor.Fill(); !ok {
			return records, false, err
		}
		for len(records) < count && *budget > 0 {
			n := len(records)
			records = append(records, record.Record{})
			if !cursor.Next(&records[n]) {
				records[n] = record.Record{}
				records = records[:n]
				break
			}
			*budget -= runner.Size(&records[n])
		}
	}
	return records, true, nil
}
