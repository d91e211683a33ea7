package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// AskOnGap is the rule for a group's member that meets a gap, here or on Kafka. It returns nil if the member is to resume
// at the gap's far side, and otherwise the error for the member's caller.
func AskOnGap(onGap func(partition.Gap) error, gap *partition.GapError) error {
	if onGap == nil {
		return gap
	}
	if err := onGap(gap.Gap); err != nil {
		return fmt.Errorf("OnGap: %w: %w", err, gap)
	}
	return nil
}

// crossGap returns where to resume after a failed read. It fails unless the cause is a gap that OnGap accepts.
func (c Config) crossGap(ctx context.Context, p *partition.Partition, cause error) (record.Position, error) {
	gap, ok := errors.AsType[*partition.GapError](cause)
	if !ok || c.OnGap == nil {
		return record.Position{}, fmt.Errorf("group %q: %w", c.Group, cause)
	}
	to, err := farSide(ctx, p, gap)
	if err != nil {
		return record.Position{}, err
	}
	if err := AskOnGap(c.OnGap, gap); err != nil {
		return record.Position{}, fmt.Errorf("group %q: %w", c.Group, err)
	}
	return to, nil
}

// farSide returns the position at which a gap ends. If the gap has grown meanwhile, the next read reports the rest.
func farSide(ctx context.Context, p *partition.Partition, gap *partition.GapError) (record.Position, error) {
	to, err := p.At(ctx, gap.To)
	if _, grown := errors.AsType[*partition.GapError](err); err != nil && !grown {
		return record.Position{}, err
	}
	to.Topic, to.TopicID, to.Partition, to.Offset = gap.Topic, p.Config().TopicID, gap.Partition, gap.To
	return to, nil
}

// goesBack reports whether err is a gap whose far side is not ahead of the reader, as when the log has lost its tail.
func goesBack(err error) bool {
	gap, ok := errors.AsType[*partition.GapError](err)
	return ok && gap.To <= gap.From
}
