package runner

import (
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/record"
)

// Counts may be shared by several runners.
type Counts struct {
	Retries     atomic.Int64 // failed attempts that are to be repeated
	DeadLetters atomic.Int64 // letters written
}

// LaneStats is what a lane holds at one moment.
type LaneStats struct {
	End        record.Position // follows the last record that the lane has been given
	Unfinished int64           // records before End
	Waiting    int64           // of those, the ones that wait for a retry or for Later's time
	Oldest     time.Time       // of the first unfinished record; zero: none
}

// Stats describes each lane.
func (r *Runner) Stats() (all []LaneStats) {
	r.eachLane(func(l *Lane) {
		s := LaneStats{End: l.end, Unfinished: l.len() - l.gone, Waiting: int64(l.waiting)}
		if r.config.Remembers {
			s.Unfinished += int64(l.keys.total())
		}
		if oldest := l.list.Oldest(); l.list.Len() > 0 && oldest.Offset < l.passed.Offset {
			s.Oldest = time.UnixMilli(oldest.Time)
		} else if l.len() > 0 {
			s.Oldest = l.at(l.head).record.Time
		}
		all = append(all, s)
	})
	return all
}
