package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/cluster/txn"
	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/segment"
)

// errOvertaken means that a read-only cluster's backup starts again.
var errOvertaken = fmt.Errorf("%w: the writer keeps overtaking the copy of its transactions", log.ErrConflict)

// A cutoff keeps transactions whole in a read-only cluster's backup. The decisions are copied first, so every later copy
// has all the batches of the transactions that they commit. Each copy then ends before the first commit marker of any
// other transaction, and so before all that depends on that one.
type cutoff struct {
	decisions *partitionCopy
	end       record.Position // of the decisions, before they were copied
	entries   txnstate.Entries
	clients   txnstate.Entries
	before    map[topicpart.Key]earlier
	cut       bool
}

// earlier is a partition as it was before the decisions were copied.
type earlier struct {
	end    int64
	oldest *segment.Segment // a read-only log opens all its segments anew after a rewrite
}

func look(ctx context.Context, p *engine.Partition) (now earlier, activeBase int64, err error) {
	err = (*hidden.Of(p.Reader)).Do(ctx, func(l leader.Leader) error {
		segments := hidden.Of(l.Log()).Segments()
		now, activeBase = earlier{l.HighWatermark, segments[0]}, segments[len(segments)-1].Base()
		return nil
	})
	return now, activeBase, err
}

// copyDecisions leaves b.cutoff nil if the cluster has had no transaction.
func (b *backup) copyDecisions(ctx context.Context) error {
	p, err := b.engine.Internal(ctx, registry.TransactionsTopic, false)
	if p == nil {
		return err
	}
	c := &cutoff{before: map[topicpart.Key]earlier{}}
	if c.clients, err = readClients(ctx, p); err != nil {
		return err
	}
	for _, t := range b.engine.Topics() {
		for _, in := range t.State().Partitions {
			if c.before[in.Key], _, err = look(ctx, in); err != nil && t.Err() == nil {
				return err
			}
		}
	}
	if _, c.end, err = p.Reader.Bounds(ctx); err != nil {
		return err
	}
	if err := b.copyTopic(ctx, p.Topic, p.Topic.State()); err != nil {
		return err
	}
	c.decisions, b.cutoff = b.copies[p.Key], c
	c.entries, err = c.decisions.readEntries(ctx)
	return err
}

func readClients(ctx context.Context, p *engine.Partition) (txnstate.Entries, error) {
	entries, err := txn.ReadEntries(ctx, p.Reader)
	maps.DeleteFunc(entries, func(_ string, e txnstate.Entry) bool { return e.Name == "" })
	return entries, err
}

func (c *partitionCopy) readEntries(ctx context.Context) (entries txnstate.Entries, err error) {
	err = c.read(func(p *partition.Partition) error {
		entries, err = txn.ReadEntries(ctx, p)
		return err
	})
	return entries, err
}

// apply shortens a copy that has just been made.
func (c *cutoff) apply(ctx context.Context, copied *partitionCopy, to *log.Log) error {
	if c == nil {
		return nil
	}
	if _, end, err := c.decisions.source.Reader.Bounds(ctx); err != nil || end == c.end {
		return err
	}
	source, before := copied.source, c.before[copied.source.Key]
	now, activeBase, err := look(ctx, source)
	if err != nil {
		return err
	}
	if source.Replicas.Settings().Compact && now.oldest != before.oldest && activeBase > before.end {
		return errOvertaken // compaction may have dropped a value for the sake of one that is cut off
	}
	first, end := to.Offsets()
	cut, needed, err := c.scan(to, max(first, min(before.end, end)), end)
	if source.Key.Topic == registry.OffsetsTopic { // a later commit may be past the end of another partition's copy
		cut = needed
	}
	if err != nil || cut == end {
		return err
	}
	c.cut, copied.next = true, cut
	return to.Truncate(cut)
}

// scan returns the offset of the first commit marker that the copied decisions lack, and the offset after the last batch
// that they commit.
func (c *cutoff) scan(l *log.Log, from, end int64) (cut, needed int64, err error) {
	for needed = from; from < end; {
		chunk, err := l.ReadBatches(log.Span{From: from, To: end, MaxBytes: readBytes})
		if err != nil {
			return 0, 0, err
		}
		for b := range producers.Each(chunk.Batches) {
			m, isMarker := producers.MarkerOf(b)
			switch decided := b.IsTransactional() && c.entries.Commits(producers.Of(b)); {
			case isMarker && m.Commit && !decided && !c.clients.HasProducer(m.ID):
				return b.Base(), needed, nil
			case !isMarker && decided:
				needed = b.Next()
			}
		}
		from = chunk.Next
	}
	return end, needed, nil
}

// confirmCutoff comes after the last copy. The batches of a Kafka client do not say which of its transactions they are
// in, so its entry must not have changed.
func (b *backup) confirmCutoff(ctx context.Context) error {
	p, err := b.engine.Internal(ctx, registry.TransactionsTopic, false)
	if p == nil {
		return err
	}
	clients, err := readClients(ctx, p)
	if err == nil && (b.cutoff == nil || !reflect.DeepEqual(clients, b.cutoff.clients)) {
		return errOvertaken
	}
	return err
}

// endTransactions writes the markers that Open would, so that a read-only cluster can read the backup too.
func (b *backup) endTransactions(ctx context.Context) error {
	t := b.topics[registry.TransactionsTopic]
	if t == nil {
		return nil
	}
	entries, err := b.copies[t.Partitions[0].Key].readEntries(ctx)
	for key, c := range b.copies {
		if err != nil || len(c.open) == 0 {
			continue
		}
		err = c.write(func(to *log.Log) (err error) {
			for _, open := range c.open {
				if m, ends := entries.Of(open.ID).Verdict(open.Producer, key); ends {
					err = errors.Join(err, appendTo(to, m.Batch(time.Now(), time.Time{})))
				}
			}
			return err
		})
	}
	return err
}
