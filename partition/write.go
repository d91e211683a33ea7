package partition

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/record"
)

// Target says where a batch must go. The zero value is the end of the log, wherever that is.
type Target struct {
	Offset int64
	Exact  bool // [log.ErrConflict] unless the log ends at Offset
	Skip   bool // as Exact, but Offset may lie past the end, which leaves a gap
}

// Append writes a batch once, whatever becomes of the leaders, and returns its first record's location when it is
// committed. On an error the offset is -1, and the batch may still appear only if the error is [log.ErrUnknownOutcome].
// A caller that waits for each Append before the next keeps its order. The batch's header is stamped in place.
func (p *Partition) Append(ctx context.Context, b record.Batch, t Target) (record.Location, error) {
	var a leader.Append
	a.Start(ctx, &p.leaders, b, leader.Target(t))
	defer a.CountLater()
	return a.Await(ctx)
}

// DeleteBefore makes offset the first on every in-sync replica. One that is already gone is no error; one past the
// high watermark is [log.ErrOutOfRange].
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) error {
	return p.leaders.Do(ctx, func(l leader.Leader) error {
		if offset < 0 || offset > l.HighWatermark {
			return p.outOfRange(l, offset)
		}
		_, err := leader.OnDisk(ctx, &p.leaders, l, func() (struct{}, error) {
			return struct{}{}, l.DeleteBefore(ctx, l.Epoch, max(offset, l.First))
		})
		return err
	})
}
