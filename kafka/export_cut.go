package kafka

import (
	"context"
	"fmt"
	"maps"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// The partitions' ends are taken one after another, so a transaction may lie before one end and past the next. An export
// therefore awaits the transactions before those ends, reads the decisions, and takes the ends again. Each decided
// transaction lies wholly before the second ends, and the others are left out.

// mostCuts bounds how often the second ends are taken. That is quick, and only a Kafka client's step spoils it.
const mostCuts = 100

var errExportOvertaken = fmt.Errorf("%w: the writer keeps overtaking the copy of its transactions", partlog.ErrConflict)

// A cut is where a partition's export ends, and what it leaves out before that.
type cut struct {
	record.Position
	undecided map[int64]producers.Transaction // by producer
}

func (c *cut) omits(b record.Batch) bool {
	t, found := c.undecided[b.ProducerID()]
	return found && b.Base() >= t.First
}

// decisions follows the transaction coordinator's topic.
type decisions struct {
	partition *engine.Partition
	next      int64
	entries   txnstate.Entries
	later     txnstate.Entries // with what came while the ends were taken
	changed   map[string]bool  // the keys of that
}

func (d *decisions) catchUp(ctx context.Context) (err error) {
	clear(d.changed)
	d.next, err = feed.ReplayFrom(ctx, d.partition.Reader, d.next, func(r *record.Record, _ int64) error {
		d.changed[string(r.Key)] = true
		return d.later.Apply(r)
	})
	return err
}

// keepTransactionsWhole gives the extents their cuts. It does nothing in a cluster that has had no transaction.
func keepTransactionsWhole(ctx context.Context, e *engine.Engine, extents []extent) error {
	p, err := e.Internal(ctx, registry.TransactionsTopic, false)
	if p == nil || !anyProducers(ctx, extents...) {
		return err
	}
	for _, x := range extents {
		if err := x.leaders().AwaitOutcome(ctx, leader.AnyProducer, x.end.Offset-1); err != nil {
			return err
		}
	}
	d := &decisions{partition: p, later: txnstate.Entries{}, changed: map[string]bool{}}
	for range mostCuts {
		if done, err := d.cutAll(ctx, extents); done || err != nil {
			return err
		}
	}
	return errExportOvertaken
}

// anyProducers reports false if the partitions have surely had no transaction.
func anyProducers(ctx context.Context, extents ...extent) (found bool) {
	for i := 0; i < len(extents) && !found; i++ {
		if extents[i].leaders().Do(ctx, func(l leader.Leader) error { found = l.Seam().Producers() != nil; return nil }) != nil {
			return true // the next call gives the error
		}
	}
	return found
}

func (x *extent) leaders() *leader.Tracker { return *hidden.Of(x.Partition) }

func (d *decisions) cutAll(ctx context.Context, extents []extent) (done bool, err error) {
	if err := d.catchUp(ctx); err != nil {
		return false, err
	}
	d.entries = maps.Clone(d.later)
	for i := range extents {
		if _, extents[i].cut.Position, err = extents[i].Bounds(ctx); err != nil {
			return false, err
		}
	}
	err, done = d.catchUp(ctx), true
	for i := 0; i < len(extents) && done && err == nil; i++ {
		done, err = d.cut(ctx, &extents[i])
	}
	return done, err
}

// cut goes through the batches between the two ends. It stops at the first commit that the decisions lack, since what
// follows may depend on that. The batches of a Kafka client do not say which of its transactions they are in, so it
// reports false if such a client's entry has changed.
func (d *decisions) cut(ctx context.Context, x *extent) (sure bool, err error) {
	open := map[int64]producers.Transaction{}
	for at := x.end.Position; at.Offset < x.cut.Offset; {
		if err := x.Check(ctx, x.cut.Position); err != nil { // it waits for a leader
			return false, err
		}
		got, err := x.leaders().FetchStored(at, x.cut.Offset, exportReadBytes, false)
		if err != nil {
			return false, err
		}
		for b := range producers.Each(got.Batches) {
			producer := producers.Of(b)
			if !b.IsTransactional() || d.entries.Commits(producer) {
				continue
			}
			entry := d.entries.Of(producer.ID)
			m, isMarker := producers.MarkerOf(b)
			if entry.Name != "" && d.changed[string(entry.Key())] {
				return false, nil
			} else if isMarker && m.Commit && entry.Name == "" {
				if x.cut.Position, err = x.At(ctx, b.Base()); err != nil {
					return false, err
				}
				break
			} else if isMarker {
				delete(open, producer.ID)
			} else if _, found := open[producer.ID]; !found {
				open[producer.ID] = producers.Transaction{Producer: producer, First: b.Base()}
			}
		}
		if got.Next > at.Offset {
			at.Offset, at.Epoch = got.Next, got.Epoch
		}
	}
	maps.DeleteFunc(open, func(id int64, t producers.Transaction) bool {
		m, _ := d.entries.Of(id).Verdict(t.Producer, x.leaders().Key)
		return m.Commit
	})
	x.cut.undecided = open
	return true, nil
}
