package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/wake"
)

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// translate adds partlog's name for one of Kafka's errors, if it has one.
func translate(err error) error {
	var ours error
	switch {
	case isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		ours = partlog.ErrTooLarge
	case isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage, kerr.InvalidTopicException, kerr.InvalidGroupID):
		ours = partlog.ErrInvalid
	case isAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
		ours = partlog.ErrNotFound
	case errors.Is(err, kerr.FencedInstanceID):
		ours = partlog.ErrFenced
	case errors.Is(err, kgo.ErrClientClosed):
		ours = partlog.ErrClosed
	default:
		return err
	}
	return fmt.Errorf("%w: %w", ours, err)
}

// blamesRecord reports whether a broker refused a batch for what it held. franz-go then fails all that it has for
// that partition with the same error, whoever was to blame.
func blamesRecord(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage)
}

// outcome translates a record's error. Once franz-go has chosen the record's partition, an earlier attempt may have
// written it, so the outcome is unknown unless Kafka refuses the record's content.
func (a answer) outcome() error {
	if a.given && a.partition == noPartition || blamesRecord(a.err) {
		return translate(a.err)
	}
	return fmt.Errorf("%w: %w", partlog.ErrUnknownOutcome, translate(a.err))
}

// lasting reports whether waiting will not cure an error. Network errors are never lasting.
func lasting(err error) bool {
	answer, ok := errors.AsType[*kerr.Error](err)
	return ok && !answer.Retriable && !isRebalance(err) && !errors.Is(err, kerr.UnknownServerError) ||
		isAny(err, partlog.ErrInvalid, partlog.ErrNotFound, partlog.ErrTooLarge, partlog.ErrClosed,
			partlog.ErrConfigMismatch, partlog.ErrOutOfRange, partlog.ErrCorrupt)
}

// isRebalance reports whether the group has moved on from the membership under which a request was made.
func isRebalance(err error) bool {
	return isAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch)
}

// persist repeats a step until it succeeds, its error is lasting, or ctx ends. It tells warn of each failure.
func persist(ctx context.Context, warn func(error), step func() error) error {
	var cause error
	for retry := 0; ; retry++ {
		err := step()
		if err == nil || lasting(err) {
			return err
		}
		if ctx.Err() == nil {
			cause = err
			warn(err)
		}
		pause := wake.Backoff(retry, 100*time.Millisecond, 5*time.Second)
		if wake.Sleep(ctx, pause-rand.N(pause/5)) != nil {
			return errors.Join(ctx.Err(), cause)
		}
	}
}
