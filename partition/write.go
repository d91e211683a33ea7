package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// Target says where a batch must go. The zero value is the end of the log, wherever that is.
type Target struct {
	Offset int64
	Exact  bool // [log.ErrConflict] unless the log ends at Offset
	Skip   bool // as Exact, but Offset may lie past the end, which leaves a gap
}

// An attempt is a write that may have survived. Its pair names one batch for ever.
type attempt struct {
	epoch int32
	first int64
}

// Append writes a batch once, whatever becomes of the leaders, and returns its first record's location when it is
// committed. On an error the offset is -1, and the batch may still appear only if the error is [log.ErrUnknownOutcome].
// A caller that waits for each Append before the next keeps its order. The batch's header is stamped in place.
func (p *Partition) Append(ctx context.Context, b record.Batch, t Target) (record.Location, error) {
	at := record.Location{Topic: p.cfg.Topic, TopicID: p.cfg.TopicID, Partition: p.cfg.Number, Offset: -1}
	if len(b) < record.HeaderSize || t.Offset < 0 {
		return at, fmt.Errorf("%s: %w: a batch of %d bytes at offset %d", p, record.ErrInvalid, len(b), t.Offset)
	}
	to := log.Target{Offset: log.AnyOffset, Skip: t.Skip}
	if t.Exact || t.Skip {
		to.Offset = t.Offset
	}
	span := b.Next() - b.Base()
	attempts := make([]attempt, 0, 4)
	var failed leader
	var err error
	for ctx.Err() == nil {
		l, waitErr := p.awaitLeader(ctx, false)
		if waitErr != nil {
			err = waitErr
			break
		}
		if l.same(failed) { // nobody takes over, so its error stands
			break
		}
		// Every attempt is looked for: one that the last leader lacked may be back with this one.
		live, found, forgotten := survivor(l, attempts)
		if forgotten {
			err = errors.New("the log no longer has the history to find an earlier attempt by")
			break
		}
		if err = nil; !found {
			to.Epoch = l.Epoch
			live.epoch = l.Epoch
			if live.first, err = l.Append(ctx, b, to); live.first >= 0 {
				attempts = append(attempts, live)
			}
		}
		if err == nil {
			err = l.AwaitCommit(ctx, l.Epoch, live.first+span)
		} else if errors.Is(err, log.ErrConflict) {
			// The caller may take what is in the way for its own earlier write, so that must be there to stay.
			err = cmp.Or(l.AwaitCommit(ctx, l.Epoch, min(t.Offset+1, l.Replica.Status().End)), err)
		}
		if err == nil {
			at.Offset, at.Epoch = live.first, live.epoch
			p.recordsIn.Add(int64(b.Count()))
			p.bytesIn.Add(int64(len(b)))
			return at, nil
		}
		if live.first < 0 && errors.Is(err, log.ErrUnknownOutcome) { // it has no pair to be looked up by
			return at, err
		}
		failed = l
	}
	if !errors.Is(err, ctx.Err()) {
		err = errors.Join(err, ctx.Err())
	}
	return at, p.outcome(err, len(attempts) > 0)
}

// survivor finds the attempt that is in the leader's log. There is one at most: each was made on a log without the others.
func survivor(l leader, attempts []attempt) (live attempt, found, forgotten bool) {
	if len(attempts) == 0 {
		return attempt{}, false, false
	}
	// If l is deposed meanwhile this may be wrong, but then it takes no write and commits nothing.
	history := l.Epochs()
	for _, a := range attempts {
		if start, end, ok := lineage.Range(history, a.epoch); ok && start <= a.first && a.first < end {
			return a, true, false
		}
		// A log that is reopened drops the epochs that retention has passed.
		forgotten = forgotten || len(history) > 0 && a.first < history[0].Start
	}
	return attempt{}, false, forgotten
}

func (p *Partition) outcome(err error, attempted bool) error {
	switch {
	case !attempted:
		return err
	case errors.Is(err, replica.ErrNotEnoughReplicas), errors.Is(err, log.ErrConflict):
		// Callers take these two to mean "not written", so they must not match.
		return fmt.Errorf("%s: %w: %s", p, log.ErrUnknownOutcome, err.Error())
	case errors.Is(err, log.ErrUnknownOutcome):
		return err
	}
	return fmt.Errorf("%s: %w: %w", p, log.ErrUnknownOutcome, err)
}

// DeleteBefore makes offset the first on every in-sync replica. One that is already gone is no error; one past the
// high watermark is [log.ErrOutOfRange].
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) error {
	return p.onLeader(ctx, func(l leader) error {
		if offset < 0 || offset > l.HighWatermark {
			return p.outOfRange(l, offset)
		}
		return l.DeleteBefore(ctx, l.Epoch, max(offset, l.First))
	})
}
