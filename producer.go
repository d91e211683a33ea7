package partlog

import (
	"cmp"
	"context"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/produce"
	"github.com/partlog/partlog/internal/cluster/registry"
)

const (
	defaultBufferBytes = 32 << 20
	defaultBatchBytes  = 128 << 10
)

// ProducerConfig says how much a Producer may hold.
type ProducerConfig struct {
	// BufferBytes bounds the memory for records whose done has not returned yet, bookkeeping included. 0: 32 MiB.
	// One partition for each 32 KiB of it, and at least 64, are written to at a time.
	BufferBytes int
	// BatchBytes is where a batch ends; a larger record goes alone. Larger batches need fewer syncs and compress
	// better, but Get reads a whole batch. 0: 128 KiB. The topic's MaxBatchBytes and an eighth of the buffer cap it.
	BatchBytes int
}

// A Producer writes in the background, and batches by itself: a lone record goes out at once, and those that arrive
// during a write share the next. Each partition's order holds through failovers, with no duplicates. A partition that
// stalls holds up no other until the buffer is full.
//
// It is safe for concurrent use, and has no goroutine while it is idle. [Cluster.Close] does not flush it: records
// still in the buffer fail with ErrClosed or ErrUnknownOutcome.
type Producer struct{ sender *produce.Sender }

// NewProducer returns a Producer for all of the cluster's topics.
func (c *Cluster) NewProducer(cfg ProducerConfig) (*Producer, error) {
	if cfg.BufferBytes < 0 {
		return nil, fmt.Errorf("%w: BufferBytes is %d", ErrInvalid, cfg.BufferBytes)
	}
	if cfg.BatchBytes < 0 {
		return nil, fmt.Errorf("%w: BatchBytes is %d", ErrInvalid, cfg.BatchBytes)
	}
	if err := c.engine.Err(); err != nil {
		return nil, err
	}
	if c.engine.Registry.ReadOnly() {
		return nil, fmt.Errorf("producer: %w", registry.ErrReadOnly)
	}
	return &Producer{produce.NewSender(c.engine, cmp.Or(cfg.BufferBytes, defaultBufferBytes), cmp.Or(cfg.BatchBytes, defaultBatchBytes))}, nil
}

// Send routes r and copies it into the buffer, and waits only while that is full; ctx bounds this wait and not the
// write. If Send returns an error, as for a record too large for the topic or the buffer, nothing is written and done
// is not called.
//
// Otherwise done, unless nil, is called exactly once with what [Topic.Produce] would report. A failure does not stop
// the partition's later records. Calls for one partition come in order, and those for others may run beside them.
//
// done may block, which holds up its partition's later calls and in the end fills the buffer. It may also call Send,
// Flush and Close: inside a done, these wait for writes but never for done calls. That does not extend to another
// goroutine for which done waits. A panic in done is not recovered.
func (p *Producer) Send(ctx context.Context, topic string, r Record, done func(Location, error)) error {
	return p.sender.Send(ctx, topic, &r, done)
}

// Flush waits until every record sent before it is written or has failed, and its done has returned. It returns the
// first failure among sends with a nil done that no earlier Flush has returned. If ctx ends, the writes go on.
func (p *Producer) Flush(ctx context.Context) error { return p.sender.Flush(ctx) }

// Close refuses further sends with ErrClosed, and flushes. If ctx ends first, the records that are left fail with
// ErrClosed or ErrUnknownOutcome, and their done calls may follow its return. It may be called again.
func (p *Producer) Close(ctx context.Context) error { return p.sender.Close(ctx) }
