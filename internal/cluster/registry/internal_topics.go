package registry

import (
	"context"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// OffsetsTopic is the internal topic that holds the groups' commits.
const OffsetsTopic = "__partlog_offsets"

// TransactionsTopic is the internal topic that holds the transactions' decisions.
const TransactionsTopic = "__partlog_transactions"

// InternalTopics are the names of the cluster's own topics. Each has one compacted partition, and is made on first
// use. Users cannot see them, and neither the budget nor a full disk refuses a write to them.
var InternalTopics = []string{OffsetsTopic, TransactionsTopic}

const (
	internalReplicas     = 3
	internalSegmentBytes = 256 << 10 // small, so that the cleaner leaves little for Open to read
	// Larger, since it gets a batch for each transaction, and Open reads it only after a crash.
	transactionsSegmentBytes = 4 << 20
)

// IsInternal reports whether a name is among InternalTopics.
func IsInternal(name string) bool { return slices.Contains(InternalTopics, name) }

// EnsureInternal creates an internal topic, or spreads it over brokers that have been added.
func (r *Registry) EnsureInternal(ctx context.Context, name string) error {
	return r.Submit(ctx, func(e *Edit) error {
		replicas := min(internalReplicas, e.Brokers)
		if t := e.Topics[name]; t != nil {
			if t.Settings.Replicas < replicas {
				e.Resize(name, replicas)
				e.Alter(name, func(t *Topic) { t.Settings.Replicas = replicas })
			}
			return nil
		}
		brokers := e.extend(nil, replicas, e.Holdings())
		e.Create(name)
		e.Alter(name, func(t *Topic) {
			t.Internal, t.Partitioner = true, partition.Murmur2()
			t.Partitions = []*election.Partition{new(election.New(brokers))}
			// It is always synced, so one replica may take writes: a group goes on while any of its topics can.
			t.Settings = Settings{
				Partitioner: t.Partitioner.Name(), Replicas: replicas, MinISR: 1, MaxLagTime: replica.DefaultMaxLagTime,
				Sync: log.SyncAlways(), MaxBatchBytes: record.MaxBatchBytes, SegmentBytes: internalSegmentBytes,
				MaxAge: -1, Compact: true, TombstoneAge: time.Hour,
			}
			if name == TransactionsTopic {
				t.Settings.SegmentBytes = transactionsSegmentBytes
			}
		})
		return nil
	})
}
