package engine

import (
	"context"
	"errors"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// FetchStored is the Reader's Fetch, but leaves markers and aborted batches in. Unless committedOnly is set, it reads
// past the last stable offset.
func (p *Partition) FetchStored(from record.Position, to int64, maxBytes int, committedOnly bool) (leader.Stored, error) {
	return p.leaders.FetchStored(from, to, maxBytes, committedOnly)
}

// Stable returns the last stable offset.
func (p *Partition) Stable(ctx context.Context) (offset int64, err error) {
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		offset = l.Seam().Stable(l.HighWatermark)
		return nil
	})
	return offset, err
}

// Guard is for a caller that has locked some of the topic's keys. It returns once every earlier write to them is below
// the high watermark. No other can follow for as long as the leader epoch that it returns lasts.
func (p *Partition) Guard(ctx context.Context, g derived.Guard) (epoch int32, err error) {
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		epoch = l.Epoch
		written, err := l.Seam().Guard(ctx, g, l.Epoch, l.HighWatermark)
		if err != nil || written <= l.HighWatermark {
			return err
		}
		return l.AwaitCommit(ctx, l.Epoch, written)
	})
	return epoch, err
}

// CheckEachLeader, called before Start, has check asked before each write to the leader of an epoch.
func (a *Append) CheckEachLeader(check func(ctx context.Context, epoch int32) error) {
	a.write.Before = check
}

// WatchRoles calls f whenever a replica has been given its role. f must not block.
func (e *Engine) WatchRoles(f func(*broker.Replica)) { e.roles.Add(f) }

func (e *Engine) served(r *broker.Replica) {
	e.Cleanup.Served(r)
	for f := range e.roles.All {
		f(r)
	}
}

// Disown comes before the keys of a batch whose outcome is unknown are unlocked, so that the next Guard waits for it.
func (a *Append) Disown() { a.write.Disown() }

// Lazy reports whether the partition may have committed records that are not synced.
func (p *Partition) Lazy() bool {
	t := p.Topic.State()
	return t.EverLazy || t.Settings.Sync.Lazy()
}

// SyncTo makes the records before a position durable on the whole ISR. It is ErrDiverged if they were lost first.
func (p *Partition) SyncTo(ctx context.Context, next record.Position) error {
	check := func() error {
		if err := p.Reader.Check(ctx, next); !errors.Is(err, log.ErrOutOfRange) { // retention may have passed it
			return err
		}
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	if err := p.Sync(ctx, next.Offset); err != nil {
		return err
	}
	return check()
}

// OpenTransactions returns the transactions that have no marker, once all the markers that there are can be read.
func (p *Partition) OpenTransactions(ctx context.Context) (open []producers.Transaction, err error) {
	var unstable bool
	err = p.leaders.Do(ctx, func(l leader.Leader) error {
		var end int64
		seam := l.Seam()
		err := seam.Log.InTurn(ctx, func(next int64) { end, open = next, seam.Producers().Open() })
		if unstable = seam.Stable(end) < end; err != nil || !unstable {
			return err
		}
		return l.AwaitCommit(ctx, l.Epoch, end)
	})
	if err != nil || !unstable || !p.Lazy() {
		return open, err
	}
	_, end, err := p.Reader.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	return open, p.SyncTo(ctx, end)
}
