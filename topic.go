package partlog

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/hidden"
)

// A Topic is a named set of partitions. Once it is deleted its calls give ErrNotFound, even if the name is used again.
type Topic struct {
	hiddenTopic
	cluster *Cluster
	topic   *engine.Topic
}

type hiddenTopic = hidden.Field[*engine.Topic]

// Name returns the topic's name.
func (t *Topic) Name() string { return t.topic.Name }

// Partitions returns how many partitions the topic has.
func (t *Topic) Partitions() int { return len(t.topic.State().Partitions) }

// Config returns the topic's settings, with their defaults filled in. SegmentBytes stays 0 while it follows MaxBytes
// and the disk budget. Partitioner is nil for a custom one that EnsureTopic has not been given since Open.
func (t *Topic) Config() (TopicConfig, error) {
	if err := t.topic.Err(); err != nil {
		return TopicConfig{}, err
	}
	return hidden.Of(t.cluster.controller).ConfigOf(t.topic.State().Topic), nil
}

// Partition returns one partition, counted from 0.
func (t *Topic) Partition(n int) (*Partition, error) {
	state := t.topic.State()
	if err := t.topic.Err(); err != nil {
		return nil, err
	}
	if err := state.CheckPartition(n); err != nil {
		return nil, err
	}
	return &Partition{topic: t, partition: state.Partitions[n]}, nil
}

// PartitionFor returns the partition that a record with this key would go to now.
func (t *Topic) PartitionFor(key []byte) (int, error) { return t.topic.PartitionFor(key) }

// A Partition is one ordered, replicated log of a topic. Its calls ride through a failover. While no replica can
// lead, they wait ten seconds and then give ErrNotEnoughReplicas. A Tail or a consumer that has started just waits.
type Partition struct {
	topic     *Topic
	partition *engine.Partition
}

// Get returns the record at an offset. It gives ErrNotFound in a compacted gap, and ErrOutOfRange outside the log.
func (p *Partition) Get(ctx context.Context, offset int64) (Record, error) {
	return p.partition.Reader.Get(ctx, offset)
}

// Offsets returns the first offset and the high watermark, which is the next that a reader will see.
func (p *Partition) Offsets(ctx context.Context) (first, next int64, err error) {
	from, to, err := p.partition.Reader.Bounds(ctx)
	return from.Offset, to.Offset, err
}

// DeleteBefore drops the records before offset, exactly, on every in-sync replica.
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) error {
	return p.partition.DeleteBefore(ctx, offset)
}

// PartitionStatus is a partition's state at one moment. For replicas that are away it has what was last known.
type PartitionStatus struct {
	Leader               int // -1: none
	Epoch                int32
	Replicas, ISR        []int // the first of Replicas is the preferred leader; ISR is sorted
	First, HighWatermark int64
	Ends                 map[int]int64 // each replica's log end offset: the next one to be written
	Bytes                int64         // of batches on disk, in all the replicas that are open
}

// Status returns the partition's state without waiting for anything.
func (p *Partition) Status() (PartitionStatus, error) {
	status, err := p.partition.Status()
	return PartitionStatus(status), err
}
