package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/log"
)

// freeRounds is how many instants DeleteBefore may spoil before it has to wait.
const freeRounds = 2

// copyAnInstant copies the writer's cluster as it was at one instant. Clean-up waits meanwhile, but DeleteBefore and
// DeleteTopic may take records that the instant has. Then it brings what it has copied forward to a later instant.
func (b *backup) copyAnInstant(ctx context.Context) error {
	defer b.engine.Cleanup.Hold()()
	for round := range mostTries {
		if round == freeRounds {
			defer b.engine.Deletions.Close()()
		}
		instant, err := b.engine.Instant(ctx)
		if err != nil {
			return err
		}
		if whole, err := b.advanceTo(ctx, instant); whole || err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: topics keep being deleted before they are copied", log.ErrConflict)
}

func (b *backup) advanceTo(ctx context.Context, instant []engine.TopicInstant) (whole bool, err error) {
	exists := map[int64]bool{}
	for _, t := range instant {
		exists[t.ID] = true
	}
	for _, t := range b.topics {
		if !exists[t.ID] {
			err = errors.Join(err, b.dropTopic(t))
		}
	}
	if err != nil {
		return false, err
	}
	whole = true
	for _, t := range slices.Backward(instant) { // new topics are the likeliest to be short-lived
		b.topics[t.Name] = t.TopicState
		for n, bounds := range t.Bounds {
			c, err := b.copyOf(t.TopicState, n)
			if err != nil {
				return false, err
			}
			if err = c.advanceTo(ctx, bounds); errors.Is(err, errDeleted) || err != nil && errors.Is(c.source.Topic.Err(), log.ErrNotFound) {
				c.begun, whole = false, false
			} else if err != nil {
				return false, err
			}
		}
	}
	return whole, nil
}

func (c *partitionCopy) advanceTo(ctx context.Context, bounds engine.Bounds) error {
	if c.begun && bounds == c.bounds {
		return nil
	}
	if c.begun && bounds.First.Offset <= c.next { // an unclean election may have taken what an earlier round copied
		if err := c.source.Reader.Check(ctx, c.bounds.Next); err != nil && !errors.Is(err, log.ErrOutOfRange) {
			return err
		}
	} else {
		c.restartAt(bounds.First)
	}
	c.bounds = bounds
	return c.write(func(to *log.Log) error {
		if err := c.copyTo(ctx, to, bounds.Next, nil); err != nil {
			return err
		}
		return to.DeleteBefore(bounds.First.Offset)
	})
}
