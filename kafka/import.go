package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// Import creates a topic from a stopped Kafka broker's partition folders, which it only reads. The topic holds what a
// read-committed consumer sees, at the same offsets and with the same times: nothing of aborted transactions, and
// nothing from the first open one on. It has the default settings, which AlterTopic can change.
//
// Several folders named <topic>-<n> must be all of one topic's, and keep their numbers. Folders with other names
// become partitions 0, 1 and so on in the order given. Those that a broker has left over, whose names end in -delete,
// -future or -stray, are skipped. A numbering that is in doubt is ErrInvalid.
//
// The topic appears whole or not at all, even after a crash. One that exists is ErrConflict. Damage is ErrCorrupt
// and names the file; the formats from before Kafka 0.11 also match [errors.ErrUnsupported].
func Import(ctx context.Context, into *partlog.Cluster, topic string, partitionDirs ...string) error {
	if into == nil || len(partitionDirs) == 0 {
		return fmt.Errorf("import topic %q: %w: it needs a cluster and a partition's folder", topic, partlog.ErrInvalid)
	}
	if err := importFolders(ctx, into, topic, partitionDirs); err != nil {
		return fmt.Errorf("import topic %q: %w", topic, err)
	}
	return nil
}

func importFolders(ctx context.Context, into *partlog.Cluster, topic string, dirs []string) error {
	e := *hidden.Of(into)
	dirs, err := inPartitionOrder(dirs, e.Logger)
	if err = errors.Join(err, e.CanStage(topic)); err != nil {
		return err
	}
	sources := make([]*committedLog, len(dirs))
	for n, dir := range dirs {
		if sources[n], err = survey(ctx, dir, e.Logger); err != nil {
			return err
		}
	}
	fill := func(staged *engine.Topic) error {
		for n, p := range staged.State().Partitions {
			if err := sources[n].copyTo(ctx, p); err != nil {
				return err
			}
		}
		return nil
	}
	return e.Stage(ctx, topic, len(dirs), fill)
}

// A committedLog is a folder whose transactions' outcomes are known.
type committedLog struct {
	*folder
	transactions *transactions
	end          int64
}

func survey(ctx context.Context, dir string, logger *slog.Logger) (*committedLog, error) {
	f, err := openFolder(vfs.OS(), dir)
	if err != nil {
		return nil, err
	}
	t, end := newTransactions(), f.bases[len(f.bases)-1]
	err = f.scan(ctx, func(b record.Batch) error {
		end = max(end, b.Next())
		_, err := t.observe(b)
		return err
	})
	if err != nil {
		return nil, err
	}
	stable := t.stableEnd(end)
	if stable < end {
		logger.Warn("the import stops at an open transaction", "folder", dir, "offset", stable, "end", end)
	}
	t.rewind()
	return &committedLog{f, t, max(stable, f.start)}, nil
}

func (l *committedLog) copyTo(ctx context.Context, p *engine.Partition) error {
	var next int64
	put := func(b record.Batch) error {
		next = b.Next()
		_, err := p.Append(ctx, b, partition.Target{Offset: b.Base(), Skip: true})
		return err
	}
	err := l.scan(ctx, func(b record.Batch) error {
		aborted, err := l.transactions.observe(b)
		if err != nil || aborted || b.IsControl() || b.Next() <= l.start || b.Base() >= l.end {
			return err
		}
		// Filter also proves that every record can be decoded, and drops the producer's id.
		b, err = record.Filter(b, p.Reader.Config().Codecs, time.Time{}, func(r *record.Record) bool { return r.Offset >= l.start })
		if err != nil || b.Count() == 0 {
			return err
		}
		return put(b)
	})
	if err != nil {
		return err
	}
	if next < l.end {
		b, err := emptyBatch(l.end - 1)
		if err == nil {
			err = put(b)
		}
		if err != nil {
			return err
		}
	}
	return p.DeleteBefore(ctx, l.start)
}
