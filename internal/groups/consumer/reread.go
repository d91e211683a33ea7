package consumer

import (
	"context"
	"errors"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// rereadRecords is large, so that a batch of many parked records is not decoded again and again.
const rereadRecords = 4096

// errNotNow means that a partition cannot be read until it changes, as when it has no leader.
var errNotNow = errors.New("the partition cannot be read for now")

// reread answers a lane's request for a parked record.
func (s *Source) reread(ctx context.Context, request runner.Reread) error {
	st := s.byLease[request.Lease]
	if st == nil || st.lane != request.Lane {
		return nil
	}
	switch err := s.readParked(ctx, st, request); {
	case err == nil:
	case st.cursor == nil: // the lane is draining, and the next one will meet the same trouble
		st.lane.StopRereads()
	case errors.Is(err, errNotNow):
		st.stalled = true
	default:
		st.stalled = true
		s.claims.feed.Again(st.cursor)
		return s.readFailed(ctx, st, err)
	}
	return nil
}

func (s *Source) readParked(ctx context.Context, st *stream, request runner.Reread) error {
	cursor, budget := feed.NewCursor(st.partition, record.Position{Offset: request.Offset}), pushBytes
	cursor.StopAt(request.End.Offset)
	records, _, err := read(cursor, s.records[:0], rereadRecords, &budget)
	s.records = records
	defer clear(records)
	to := cursor.Position().Offset
	if err == nil && to == request.Offset {
		return errNotNow
	}
	if lost := checkHistory(ctx, st.partition, request.End); lost != nil {
		return lost
	}
	if to == request.Offset {
		return err
	}
	st.used = true
	st.lane.Reread(request.Offset, to, records)
	return nil
}

// checkHistory comes after a read, and gives nil if that was of the same history as a later position.
func checkHistory(ctx context.Context, p *partition.Partition, at record.Position) error {
	err := p.Check(ctx, at)
	if _, gap := errors.AsType[*partition.GapError](err); gap && goesBack(err) {
		return err
	} else if !gap && err != nil {
		return errors.Join(errNotNow, err)
	}
	return nil
}

// rereadUntilDrained serves the lanes of a runner that is stopping. Where only the commit is stored, they still work off
// the parked records that finished ones have overtaken.
func (s *Source) rereadUntilDrained(ctx context.Context) {
	if s.config.Session.Offsets.Remembers() {
		return
	}
	for _, st := range s.byLease {
		if s.claims.drop(&st.claim); st.stalled {
			st.lane.StopRereads()
		}
	}
	for _, st := range s.byLease {
		for !wake.Received(st.lane.Done()) {
			if request, ok := s.runner.NextReread(); ok {
				_ = s.reread(ctx, request) // for a stream with no cursor, it never fails
			} else {
				<-s.runner.Wake()
			}
		}
	}
}
