// Package lineage answers questions about a log's epoch history. An (epoch, offset) pair names one batch for ever,
// so histories alone tell what two logs, or a log and a reader, have in common.
package lineage

import (
	"math"
	"slices"

	"github.com/partlog/partlog/log"
)

// Range returns the offsets written in exactly that epoch. The newest epoch's range is open-ended.
func Range(history []log.Epoch, epoch int32) (start, end int64, ok bool) {
	end = math.MaxInt64
	for i := len(history) - 1; i >= 0; i-- {
		if history[i].Epoch == epoch {
			return history[i].Start, end, true
		}
		end = history[i].Start
	}
	return 0, 0, false
}

// EpochAt returns the epoch in which an offset was written, or 0 if that is before the history.
func EpochAt(history []log.Epoch, offset int64) int32 {
	for i := len(history) - 1; i >= 0; i-- {
		if history[i].Start <= offset {
			return history[i].Epoch
		}
	}
	return 0
}

// Shared returns the offset up to which a follower's log, which ends at end, equals its leader's, or -1 if they
// have no epoch in common.
func Shared(follower []log.Epoch, end int64, leader []log.Epoch) int64 {
	for i := len(follower) - 1; i >= 0; i-- {
		if e := follower[i]; e.Start < end {
			if _, leaderEnd, ok := Range(leader, e.Epoch); ok {
				return min(end, leaderEnd)
			}
			end = e.Start
		}
	}
	return -1
}

// Resume returns where a reader must go on whose last record, before offset, was of that epoch: at offset itself,
// unless the log has since lost that record.
func Resume(history []log.Epoch, epoch int32, offset int64) int64 {
	if _, end, ok := Range(history, epoch); ok {
		return min(offset, end)
	}
	// The whole epoch was lost, or trimmed: the next one's start is where the log went another way.
	later := slices.IndexFunc(history, func(e log.Epoch) bool { return e.Epoch > epoch })
	switch {
	case len(history) == 0:
		return offset
	case later == 0 || later > 0 && history[later].Start < offset:
		return min(offset, history[later].Start)
	case later < 0:
		later = len(history)
	}
	// It overlapped the epoch before it, nobody knows from where, so that one is read again.
	return min(offset-1, history[later-1].Start)
}
