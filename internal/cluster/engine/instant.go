package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// Bounds are the positions of a partition's first record and of its high watermark.
type Bounds struct{ First, Next record.Position }

// A TopicInstant is one topic's part of an instant.
type TopicInstant struct {
	*TopicState
	Bounds []Bounds // by partition
}

// Instant returns all topics but the staged ones, oldest first, as they were at one instant: with a record or a
// deletion, it has every write that was committed before that one began.
//
// No append starts while it looks, so what it finds of one was started before it read any high watermark. Appends in
// flight are not waited for, and neither is the disk.
func (e *Engine) Instant(ctx context.Context) ([]TopicInstant, error) {
	for {
		open := e.appends.Close()
		instant, leaderless := e.look()
		open()
		if leaderless == nil {
			return instant, e.Err()
		}
		if _, _, err := leaderless.Reader.Bounds(ctx); err != nil && !errors.Is(leaderless.Topic.Err(), log.ErrNotFound) {
			return nil, err
		} else if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// look reads every start before any end, because deletions do not pass the gate. It stops at a partition with no leader.
func (e *Engine) look() (instant []TopicInstant, leaderless *Partition) {
	e.mu.Lock() // a change of the topics is seen whole
	for _, t := range e.Topics() {
		if state := t.State(); !state.Staged {
			instant = append(instant, TopicInstant{state, make([]Bounds, len(state.Partitions))})
		}
	}
	e.mu.Unlock()
	for _, ends := range []bool{false, true} {
		for _, t := range instant {
			for n, p := range t.Partitions {
				l, _ := p.leaders.Current(true) // the caller meets the error again
				if l.Replica == nil {
					return nil, p
				}
				if !ends {
					t.Bounds[n].First = p.leaders.Position(l, l.First)
				} else if t.Bounds[n].Next = p.leaders.Position(l, l.HighWatermark); !p.leaders.StillLeads(l) {
					return nil, p
				}
			}
		}
	}
	slices.SortFunc(instant, func(a, b TopicInstant) int { return cmp.Compare(a.ID, b.ID) })
	return instant, nil
}
