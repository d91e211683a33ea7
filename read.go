package partlog

import (
	"context"
	"fmt"
	"iter"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/partition"
)

// Read yields the records from a start to the high watermark as of the call, in order within each partition. An error
// is yielded once, last, beside a record with offset -1; cancellation and Close always yield one. Compacted gaps are
// stepped over, and an offset outside the log is ErrOutOfRange. A record stays valid for ever.
//
// If compaction replaces records that have yet to be read, Read goes on to a later high watermark, so that it misses no
// key. A reader that it overtakes twenty times gets ErrConflict.
func (t *Topic) Read(ctx context.Context, from Start) iter.Seq2[Record, error] {
	return t.reading(ctx, from, t.topic.Readers()).Read(ctx)
}

// Scan is Read, but lends: a record, its headers and its bytes are valid only until the loop's next turn. In return it
// reuses its memory, and so needs no more for a long log than for a short one.
func (t *Topic) Scan(ctx context.Context, from Start) iter.Seq2[*Record, error] {
	return t.reading(ctx, from, t.topic.Readers()).Scan(ctx)
}

// ReadKey yields what Read would, less the records of other keys. It goes by the index that [Topic.Lookup] uses, so only
// the first call scans. A nil key is ErrInvalid.
func (t *Topic) ReadKey(ctx context.Context, key []byte, from Start) iter.Seq2[Record, error] {
	r := t.reading(ctx, from, t.topic.Readers())
	if key == nil {
		r.Err = fmt.Errorf("topic %q: %w: a nil key has no records to read", t.topic.Name, ErrInvalid)
	}
	return r.ReadKey(ctx, key, t.topic.Locators())
}

// Tail is Read, but then waits for more, also from partitions that are added.
func (t *Topic) Tail(ctx context.Context, from Start) iter.Seq2[Record, error] {
	return t.following(ctx, from).Tail(ctx)
}

// TailBatches is Tail, but yields whatever is there, up to max records at a time. It exceeds max rather than split
// the records that one Produce call wrote to one partition.
func (t *Topic) TailBatches(ctx context.Context, from Start, max int) iter.Seq2[[]Record, error] {
	return batches(ctx, t.following(ctx, from), max)
}

// Read is [Topic.Read] for this partition. Positions for the topic's other partitions are ignored.
func (p *Partition) Read(ctx context.Context, from Start) iter.Seq2[Record, error] {
	return p.reading(ctx, from).Read(ctx)
}

// Scan is [Topic.Scan] for this partition.
func (p *Partition) Scan(ctx context.Context, from Start) iter.Seq2[*Record, error] {
	return p.reading(ctx, from).Scan(ctx)
}

// Tail is [Topic.Tail] for this partition.
func (p *Partition) Tail(ctx context.Context, from Start) iter.Seq2[Record, error] {
	return p.reading(ctx, from).Tail(ctx)
}

// TailBatches is [Topic.TailBatches] for this partition.
func (p *Partition) TailBatches(ctx context.Context, from Start, max int) iter.Seq2[[]Record, error] {
	return batches(ctx, p.reading(ctx, from), max)
}

func (t *Topic) reading(ctx context.Context, from Start, partitions []*partition.Partition) *feed.Reading {
	r := &feed.Reading{Partitions: partitions, Ended: func() error { return t.topic.Err() }}
	r.From, r.Err = from.resolveIn(ctx, []*Topic{t}, partitions)
	return r
}

func (t *Topic) following(ctx context.Context, from Start) *feed.Reading {
	r := t.reading(ctx, from, t.topic.Readers())
	r.Watch = t.cluster.engine.Watch
	r.Added = func(known int) []*partition.Partition {
		if t.Partitions() == known {
			return nil
		}
		return t.topic.Readers()[known:]
	}
	return r
}

func (p *Partition) reading(ctx context.Context, from Start) *feed.Reading {
	return p.topic.reading(ctx, from, []*partition.Partition{p.partition.Reader})
}

func batches(ctx context.Context, r *feed.Reading, max int) iter.Seq2[[]Record, error] {
	if max < 1 {
		r.Err = fmt.Errorf("%w: max is %d, but must be at least 1", ErrInvalid, max)
	}
	return r.TailBatches(ctx, max)
}
