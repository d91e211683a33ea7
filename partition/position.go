package partition

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// ErrDiverged means that a position is from a topic that has been recreated, or from beyond a tail that was lost.
var ErrDiverged = errors.New("the position is no longer in the log's history")

// A Gap is a jump that a reader must make, from the offset that it wanted to the one where it can go on.
type Gap struct {
	Topic     string
	Partition int
	From, To  int64
}

// A GapError says that a position cannot be read from. It matches [log.ErrOutOfRange] or ErrDiverged.
type GapError struct {
	Gap
	Err error
}

func (e *GapError) Error() string {
	if e.From < e.To && e.From >= 0 && errors.Is(e.Err, log.ErrOutOfRange) {
		return fmt.Sprintf("%s-%d: %v: offsets %d to %d have been deleted", e.Topic, e.Partition, e.Err, e.From, e.To-1)
	}
	return fmt.Sprintf("%s-%d: %v: offset %d; the nearest to go on from is %d", e.Topic, e.Partition, e.Err, e.From, e.To)
}

func (e *GapError) Unwrap() error { return e.Err }

func (p *Partition) gap(err error, from, to int64) error {
	return &GapError{Gap{p.cfg.Topic, p.cfg.Number, from, to}, err}
}

func (p *Partition) outOfRange(l leader.Leader, offset int64) error {
	return p.gap(log.ErrOutOfRange, offset, min(max(offset, l.First), l.HighWatermark))
}

// check says why a reader cannot go on from a position.
func (p *Partition) check(l leader.Leader, at record.Position) error {
	if at.TopicID != 0 && at.TopicID != p.cfg.TopicID {
		return p.gap(ErrDiverged, at.Offset, l.First)
	}
	if at.Epoch != 0 && at.Epoch != l.Epoch {
		if resume := lineage.Resume(l.Epochs(), at.Epoch, at.Offset); resume != at.Offset {
			return p.gap(ErrDiverged, at.Offset, min(max(resume, l.First), l.HighWatermark))
		}
	}
	if at.Offset < l.First || at.Offset > l.HighWatermark {
		return p.outOfRange(l, at.Offset)
	}
	return nil
}

// Bounds returns the positions of the first record and of the high watermark.
func (p *Partition) Bounds(ctx context.Context) (first, next record.Position, err error) {
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		first, next = p.leaders.Position(l, l.First), p.leaders.Position(l, l.HighWatermark)
		return nil
	})
	return first, next, err
}

// Check gives a *GapError if a reader cannot go on from a position.
func (p *Partition) Check(ctx context.Context, at record.Position) error {
	return p.leaders.Do(ctx, func(l leader.Leader) error { return p.check(l, at) })
}

// At returns the position of an offset from the first to the high watermark. Any other is a *GapError.
func (p *Partition) At(ctx context.Context, offset int64) (at record.Position, err error) {
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		at = p.leaders.Position(l, offset)
		return p.check(l, record.Position{Offset: offset})
	})
	return at, err
}

// AtTime returns the position of the first record whose time is not before t, or else of the high watermark.
func (p *Partition) AtTime(ctx context.Context, t time.Time) (at record.Position, err error) {
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		offset, err := leader.OnDisk(ctx, &p.leaders, l, func() (int64, error) { return l.Log().OffsetAt(t) })
		at = p.leaders.Position(l, min(offset, l.HighWatermark))
		return err
	})
	return at, err
}
