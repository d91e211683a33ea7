package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/groups/consumer"
	"github.com/partlog/partlog/internal/topicpart"
)

// fetchFailed returns the errors that end Consume. c is nil if the error is for no partition of the member's.
func (m *member) fetchFailed(ctx context.Context, c *claim, f kgo.FetchError) error {
	loss, diverged := errors.AsType[*kgo.ErrDataLoss](f.Err)
	_, ofSession := errors.AsType[*kgo.ErrGroupSession](f.Err)
	_, ofKafka := errors.AsType[*kerr.Error](f.Err)
	switch err := translate(f.Err); {
	case c == nil && (diverged || errors.Is(err, kerr.OffsetOutOfRange)):
		return nil // its next owner meets the gap
	case diverged:
		return m.crossGap(c, gapIn(c.Key, partlog.ErrDiverged, loss.ConsumedTo, loss.ResetTo))
	case errors.Is(err, kerr.OffsetOutOfRange):
		return m.outOfRange(ctx, c)
	case (ofSession || ofKafka) && !lasting(err):
		m.warn(err)
		return nil
	case f.Topic == "":
		return err
	default: // this includes a batch that cannot be decoded, which franz-go would fetch for ever
		return fmt.Errorf("%s: %w", keyOf(f.Topic, f.Partition), err)
	}
}

func (m *member) outOfRange(ctx context.Context, c *claim) error {
	first, end, err := m.client.bounds(ctx, c.Key)
	if lasting(err) {
		return fmt.Errorf("%s: %w", c.Key, translate(err))
	} else if err != nil { // the next fetch fails again
		m.warn(err)
		return nil
	}
	m.mu.Lock()
	from := c.next.Offset
	m.mu.Unlock()
	if nearest := min(max(from, first), end); nearest != from {
		return m.crossGap(c, gapIn(c.Key, partlog.ErrOutOfRange, from, nearest))
	}
	// The log was truncated below the position, and has grown past it since. Kafka does not say where it was truncated.
	return m.crossGap(c, gapIn(c.Key, partlog.ErrDiverged, from, first))
}

// crossGap moves a claim over a gap, if OnGap agrees.
func (m *member) crossGap(c *claim, gap *partlog.GapError) error {
	if err := consumer.AskOnGap(m.group.OnGap, gap); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock() // so that the partition cannot change hands before SetOffsets
	if m.claims[c.Key] != c || c.revoked {
		return nil
	}
	to := c.At(gap.To, noEpoch)
	if gap.To >= gap.From {
		c.next = to
		m.push(c)
	} else {
		// The lane's progress through the lost records must never be committed.
		m.drop(c)
		to.Offset = min(to.Offset, c.lane.Finished().Offset)
		m.open(to, true)
	}
	m.kafka.SetOffsets(map[string]map[int32]kgo.EpochOffset{c.Topic: {int32(c.Partition): {Epoch: noEpoch, Offset: to.Offset}}})
	return nil
}

func gapIn(p topicpart.Key, kind error, from, to int64) *partlog.GapError {
	return &partlog.GapError{Gap: partlog.Gap{Topic: p.Topic, Partition: p.Partition, From: from, To: to}, Err: kind}
}
