package feed

import (
	"time"

	"github.com/partlog/partlog/record"
)

// A Start is what a partlog.Start says. With nothing set, reading begins at each partition's first record.
type Start struct {
	Latest    bool
	Time      *time.Time
	Offset    *int64
	Positions []record.Position
	// OnlyListed has a group's seek leave alone the partitions that Positions does not list.
	OnlyListed bool
}
