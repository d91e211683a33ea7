package partlog

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/txn"
)

// A Tx is records to write together, and the conditions for that. It is plain data, so a retry passes the same value again.
type Tx struct {
	If   []Expect // at most 10,000
	Then []Write  // at most 128 MiB. The records for one partition are one batch
}

// A Write is records for one topic, whose partitioner routes them.
type Write struct {
	Topic   string
	Records []Record
}

// An Expect holds if [Topic.Lookup] of Key would give the record at Last. A Last that is zero, or has a negative Offset as
// after a miss, means no record. The key need not be among those written.
//
// It needs a key that is not nil, and a topic whose built-in partitioner routes by key. It guards the key's own partition,
// and its earlier ones if the topic has grown. A write that is sent elsewhere, by [Partition.Produce] or a Kafka client's
// own partitioner, is not guarded.
type Expect struct {
	Topic string
	Key   []byte
	Last  Location
}

// Transact writes all of tx.Then or none of it, over any topics and partitions, and only if all of tx.If holds at that
// instant; otherwise it gives ErrConflict. An empty Then just checks. It returns one location for each record, in order,
// with offset -1 after an error, and keeps none of the caller's slices.
//
// The records are synced before it returns, whatever their topics' policies, and so are those that it expects. No reader
// sees a record of a transaction that does not commit. After ErrUnknownOutcome the transaction is written whole or not at
// all, so repeating one that writes a key which it also expects never writes twice.
//
// Unless all its writes and Expects are in one partition, a transaction leaves a gap of one offset in each that it writes to.
func (c *Cluster) Transact(ctx context.Context, tx Tx) ([]Location, error) {
	return c.transactions.Commit(ctx, tx.internal())
}

func (tx Tx) internal() txn.Tx {
	in := txn.Tx{If: make([]txn.Expect, len(tx.If)), Then: make([]txn.Write, len(tx.Then))}
	for i, x := range tx.If {
		in.If[i] = txn.Expect(x)
	}
	for i, w := range tx.Then {
		in.Then[i] = txn.Write(w)
	}
	return in
}
