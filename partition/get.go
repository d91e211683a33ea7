package partition

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/storage/replay"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// mostKeptBytes bounds a buffer that Get uses again.
const mostKeptBytes = 1 << 20

// Get returns one committed record, and waits if its transaction is open. An offset that compaction has removed, a
// marker's and an aborted record's are [log.ErrNotFound].
func (p *Partition) Get(ctx context.Context, offset int64) (r record.Record, err error) {
	buffer, ok := p.buffers.Get().(*[]byte)
	if !ok {
		buffer = new([]byte)
	}
	batch, err := p.decidedBatch(ctx, offset, buffer)
	if err == nil {
		err = p.find(batch, offset, &r)
	}
	if cap(*buffer) <= mostKeptBytes {
		p.buffers.Put(buffer)
	}
	if err != nil {
		r = record.Record{}
		r.Offset = -1
	}
	r.Topic, r.TopicID, r.Partition = p.cfg.Topic, p.cfg.TopicID, p.cfg.Number
	return r, err
}

// decidedBatch returns the committed batch that holds an offset, or nothing.
func (p *Partition) decidedBatch(ctx context.Context, offset int64, buffer *[]byte) (record.Batch, error) {
	for {
		var got leader.Stored
		err := p.leaders.Do(ctx, func(l leader.Leader) (err error) {
			if offset == l.HighWatermark {
				return p.outOfRange(l, offset)
			}
			got, err = p.fetch(l, buffer, record.Position{Offset: offset}, offset+1, 1, false)
			return err
		})
		if err == nil && got.Next == offset { // the disk is slow
			continue
		}
		batch := record.Batch(got.Batches)
		if err != nil || len(batch) == 0 || got.Of(batch) != producers.Undecided {
			return got.Strip(batch), err
		}
		if err := p.leaders.AwaitOutcome(ctx, batch.ProducerID(), batch.Base()); err != nil {
			return nil, err
		}
	}
}

func (p *Partition) find(batch record.Batch, offset int64, r *record.Record) error {
	var d record.Decoder
	if len(batch) > 0 {
		err := d.Reset(batch, p.cfg.Codecs)
		for err == nil && d.Next(r) && r.Offset <= offset {
			if r.Offset == offset {
				replay.Detach(r)
				return nil
			}
		}
		if err = errors.Join(err, d.Err()); err != nil {
			return fmt.Errorf("%s: offset %d: %w", p, offset, err)
		}
	}
	return fmt.Errorf("%s: %w: there is no record at offset %d", p, log.ErrNotFound, offset)
}
