package leader

import (
	"context"
	"errors"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
)

// appendTo writes the batch to one leader, and deals with what its log's seam refuses: it waits for locked keys, and
// takes a producer's repeat for written.
func (a *Append) appendTo(ctx context.Context, l Leader, to log.Target) (first int64, err error) {
	if a.Before != nil {
		if err := a.Before(ctx, l.Epoch); err != nil {
			return -1, err
		}
	}
	if first, err = a.appendOnce(ctx, l, to); err == nil {
		return first, nil
	}
	if locked, ok := errors.AsType[*derived.Locked](err); ok {
		if err := locked.Lock(ctx); err != nil {
			return -1, err
		}
		defer locked.Unlock()
		first, err = a.appendOnce(ctx, l, to)
	}
	if repeat, ok := errors.AsType[*producers.Repeat](err); ok {
		return repeat.First, nil
	}
	return first, err
}

func (a *Append) appendOnce(ctx context.Context, l Leader, to log.Target) (first int64, err error) {
	if a.Durable {
		return hidden.Of(l.Replica).AppendDurable(ctx, a.batch, to)
	}
	return l.Append(ctx, a.batch, to)
}
