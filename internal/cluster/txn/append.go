package txn

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// An Append is a Kafka client's batch on its way to being committed: an ordinary, idempotent or transactional one. As with
// an engine.Append, each Start needs its Await.
type Append struct {
	coordinator *Coordinator
	partition   *engine.Partition
	client      *client // nil unless the batch is transactional
	offsets     int64
	refusal     error
	write       engine.Append
}

// Start checks the batch's producer, and writes the batch. The caller has checked its bytes.
func (a *Append) Start(ctx context.Context, c *Coordinator, p *engine.Partition, b record.Batch) {
	*a = Append{}
	if signed := b.ProducerID() >= 0; b.IsControl() || !signed && b.IsTransactional() || signed && (producers.Sequence(b) < 0 || producers.Of(b).Epoch < 0) {
		a.partition, a.refusal = p, fmt.Errorf("%s: %w: a control batch, or one that lacks its producer's id, epoch or sequence", p, record.ErrInvalid)
		return
	}
	a.start(ctx, c, p, b)
	if errors.Is(a.refusal, txnstate.ErrFenced) {
		a.refusal = fmt.Errorf("%w: %s", producers.ErrStaleEpoch, a.refusal.Error())
	}
}

func (a *Append) start(ctx context.Context, c *Coordinator, p *engine.Partition, b record.Batch) {
	a.coordinator, a.partition, a.offsets = c, p, b.Next()-b.Base()
	if a.refusal = c.checkWritable(ctx); a.refusal == nil && b.IsTransactional() {
		a.client, a.refusal = c.admitClient(ctx, producers.Of(b), p)
	}
	if a.refusal == nil && b.ProducerID() >= 0 { // without a leader, a later batch might be written first
		if _, a.refusal = p.Stable(ctx); a.refusal != nil {
			a.done()
		}
	}
	if a.refusal == nil {
		a.write.Start(ctx, p, b, partition.Target{})
	}
}

// Await returns the first record's location. A transactional batch is synced by then, under any policy: its client would
// go on to commit without knowing of a loss.
func (a *Append) Await(ctx context.Context) (record.Location, error) {
	if a.refusal != nil {
		return a.partition.Key.Unwritten(), a.refusal
	}
	defer a.done()
	at, err := a.write.Await(ctx)
	if err != nil || a.client == nil || !a.partition.Lazy() {
		return at, err
	}
	// A repeat's location has the present leader's epoch, and not the batch's.
	next, err := a.partition.Reader.At(ctx, at.Offset+a.offsets)
	if err == nil && next.Epoch > at.Epoch {
		next.Epoch = at.Epoch
	}
	if err == nil {
		err = a.partition.SyncTo(ctx, next)
	}
	if err != nil {
		return a.partition.Key.Unwritten(), unknown{err}
	}
	return at, nil
}

func (a *Append) done() {
	if cl := a.client; cl != nil {
		a.coordinator.mu.Lock()
		defer a.coordinator.mu.Unlock()
		cl.appending--
		cl.appended.Broadcast()
	}
}

// admitClient counts an append in its producer's ongoing transaction.
func (c *Coordinator) admitClient(ctx context.Context, producer producers.Producer, p *engine.Partition) (*client, error) {
	if err := c.load(ctx, false); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	cl := c.byID[producer.ID]
	if cl == nil {
		return nil, fmt.Errorf("%w: %d has no transactional id", txnstate.ErrUnknownProducer, producer.ID)
	}
	entry := &cl.entry
	if cl.pending != nil && cl.pending.Ending() {
		entry = cl.pending
	}
	if err := entry.Admit(producer, p.Key); err != nil {
		return nil, err
	}
	cl.appending++
	return cl, nil
}

// AppendFor writes a batch of the cluster's own, such as a group's commits, in a client's transaction.
func (c *Coordinator) AppendFor(ctx context.Context, name string, producer producers.Producer, p *engine.Partition, b record.Batch) error {
	if err := c.withClient(ctx, name, func(cl *client) error { return cl.entry.Admit(producer, p.Key) }); err != nil {
		return err
	}
	producers.Sign(b, producer, producers.NoSequence, true)
	var a Append
	a.start(ctx, c, p, b)
	_, err := a.Await(ctx)
	return err
}
