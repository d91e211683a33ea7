package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// An Append is one batch on its way to being committed. Start writes it and Await waits for the commit, so one
// goroutine can have many in flight. Each Start needs its Await.
type Append struct {
	// Drains, set before Start, marks a batch without which a group cannot get past a stored record. It may use the room
	// that the budget keeps for that. The group calls Budget.ExpectDraining when it starts.
	Drains bool
	// Admitted, set before Start, marks a part of a transaction. Its caller deals with the budget and with lost
	// acknowledgements, for all the parts at once.
	Admitted bool

	partition *Partition
	cost      int64 // that the budget has admitted
	refusal   error
	write     leader.Append
}

// Append writes a batch once, whatever becomes of the leaders, and returns its first record's location when it is
// committed. On an error the offset is -1, and the batch may still appear only if the error is ErrUnknownOutcome.
func (p *Partition) Append(ctx context.Context, b record.Batch, to partition.Target) (record.Location, error) {
	var a Append
	a.Start(ctx, p, b, to)
	return a.Await(ctx)
}

// Start admits a batch, and writes it to the partition's leader if there is one now. The batch's header is stamped in
// place, and its memory is in use until Await returns.
func (a *Append) Start(ctx context.Context, p *Partition, b record.Batch, to partition.Target) {
	a.partition = p
	p.Topic.engine.appends.Pass(ctx)
	if !a.Admitted {
		a.cost, a.refusal = p.Admit(ctx, b, 0, a.Drains)
	}
	if a.refusal == nil {
		// A transaction that is one ordinary batch has no marker to keep readers from what a power cut may take.
		a.write.Durable = a.Admitted && !b.IsTransactional()
		a.write.Start(ctx, p.leaders, b, leader.Target(to))
	}
}

// Flush begins the leader's sync, which Await would do too. A caller that has started appends on several brokers
// flushes them all first, so that their syncs overlap.
func (a *Append) Flush() {
	if a.refusal == nil {
		a.write.Flush()
	}
}

// AwaitLeader waits for the leader that Start wrote to. It reports false if Await would have to wait for another.
func (a *Append) AwaitLeader(ctx context.Context) bool {
	return a.refusal != nil || a.write.AwaitLeader(ctx)
}

// Await returns what Append does.
func (a *Append) Await(ctx context.Context) (record.Location, error) {
	p := a.partition
	if a.refusal != nil {
		return p.Key.Unwritten(), a.refusal
	}
	at, err := a.write.Await(ctx)
	if err != nil && errors.Is(err, vfs.ErrDiskFull) && !errors.Is(err, log.ErrUnknownOutcome) && p.Topic.engine.Brokers.AwaitJournals(ctx) {
		a.write.Restart(ctx) // a journal has given its room back
		at, err = a.write.Await(ctx)
	}
	if err != nil {
		a.write.CountLater()
	}
	if a.cost > 0 {
		p.Topic.engine.Budget.Settle(a.cost)
	}
	if err == nil && !a.Admitted && p.Replicas.LosesAck() {
		return p.Key.Unwritten(), fmt.Errorf("%s: %w: the acknowledgement was lost", p, log.ErrUnknownOutcome)
	}
	return at, err
}
