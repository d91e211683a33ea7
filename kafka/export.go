package kafka

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/cluster/leader"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	// unfinished holds an export until all of it is on disk. A broker will not start beside a folder of this name.
	unfinished = "unfinished"

	exportReadBytes = 1 << 20
	// mostExports bounds how often an export begins again.
	mostExports = 20
)

// Export writes a topic into dir, which must be missing or empty, as one folder for each partition: <topic>-0,
// <topic>-1 and so on. A Kafka broker adopts them with their offsets and times. They hold what was committed when the
// call began, and each transaction whole or not at all. Writers can go on meanwhile, while retention and compaction
// wait. A read-only cluster cannot hold those two: if compaction overtakes it, it exports later records too, so that no
// key is missed, and if retention does, it fails.
//
// After an error dir is as it was. After a crash it holds a folder named "unfinished", and should be deleted.
func Export(ctx context.Context, t *partlog.Topic, dir string) error {
	if t == nil || dir == "" {
		return fmt.Errorf("export: %w: it needs a topic and a folder", partlog.ErrInvalid)
	}
	e := exporter{fs: vfs.OS(), dir: filepath.Clean(dir), segmentBytes: exportSegmentBytes}
	if err := e.export(ctx, *hidden.Of(t)); err != nil {
		return fmt.Errorf("export topic %q to %s: %w", t.Name(), dir, err)
	}
	return nil
}

type exporter struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64
	made         []string // the folders to remove after an error, in the order of their making
}

// An extent is the part of a partition to export.
type extent struct {
	*partition.Partition
	first record.Position
	end   *feed.End // as the export began
	cut   cut       // at or after that
}

func (e *exporter) export(ctx context.Context, t *engine.Topic) (err error) {
	defer t.Engine().Cleanup.Hold()()
	for range mostExports {
		if err = e.try(ctx, t); !errors.Is(err, errExportOvertaken) {
			break
		}
	}
	return err
}

func (e *exporter) try(ctx context.Context, t *engine.Topic) (err error) {
	e.made = nil
	var extents []extent
	for _, p := range t.Readers() {
		first, end, err := feed.Bounds(ctx, p)
		if err != nil {
			return err
		}
		extents = append(extents, extent{p, first, end, cut{Position: end.Position}})
	}
	if err := keepTransactionsWhole(ctx, t.Engine(), extents); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.undo())
		}
	}()
	if err := e.claim(); err != nil {
		return err
	}
	for _, x := range extents {
		if err := e.write(ctx, t.Engine(), x); err != nil {
			return err
		}
		if err := x.end.CheckTombstones(t.State().Settings.TombstoneAge); err != nil && t.Engine().Registry.ReadOnly() {
			return err
		}
	}
	return e.publish(extents)
}

// claim makes the folder for the unfinished export, which also keeps a second export out.
func (e *exporter) claim() error {
	entries, err := e.fs.List(e.dir)
	entries = slices.DeleteFunc(entries, func(e vfs.Entry) bool { return datadir.IsLitter(e.Name) })
	if len(entries) > 0 {
		return fmt.Errorf("%w: the folder is not empty: it holds %q", partlog.ErrInvalid, entries[0].Name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if err = vfs.MkdirAll(e.fs, filepath.Dir(e.dir)); err == nil {
			err = e.mkdir(e.dir)
		}
	}
	if err != nil {
		return err
	}
	return e.mkdir(filepath.Join(e.dir, unfinished))
}

func (e *exporter) mkdir(dir string) error {
	if err := e.fs.Mkdir(dir); err != nil {
		return err
	}
	e.made = append(e.made, dir)
	return e.fs.SyncDir(filepath.Dir(dir))
}

func (e *exporter) write(ctx context.Context, in *engine.Engine, x extent) error {
	w := folderWriter{fs: e.fs, dir: filepath.Join(e.dir, unfinished, x.String()), segmentBytes: e.segmentBytes}
	defer w.abort()
	if err := e.mkdir(w.dir); err != nil {
		return err
	}
	// Kafka takes the first segment's name for the log's start.
	if err := w.begin(x.first.Offset); err != nil {
		return err
	}
	for at := x.first; at.Offset < x.cut.Offset; {
		// This waits out a failover, and notices one that has lost records.
		if err := x.Check(ctx, x.cut.Position); err != nil {
			return err
		}
		got, err := x.Fetch(at, x.cut.Offset, exportReadBytes)
		if err == nil {
			x.end.Note(at.Offset, got)
			err = x.copy(&w, got.Batches)
		}
		if err != nil {
			return err
		}
		if got.Next > at.Offset {
			at.Offset, at.Epoch = got.Next, got.Epoch
		} else if err := x.leaders().AwaitOutcome(ctx, leader.AnyProducer, at.Offset); err != nil {
			return err
		}
		if at.Offset >= x.cut.Offset {
			if err := x.extend(ctx, in); err != nil {
				return err
			}
		}
	}
	return w.finish(x.cut.Offset)
}

// extend moves the cut if compaction has overtaken the export. With transactions, all the cuts would have to move.
func (x *extent) extend(ctx context.Context, in *engine.Engine) error {
	if moved, err := x.end.Extend(ctx); !moved {
		return err
	}
	x.cut.Position = x.end.Position
	decisions, err := in.Internal(ctx, registry.TransactionsTopic, false)
	if decisions != nil && anyProducers(ctx, *x) {
		return errExportOvertaken
	}
	return err
}

func (x extent) copy(w *folderWriter, batches []byte) error {
	for len(batches) > 0 {
		b, rest, err := record.Cut(batches)
		if err != nil {
			return err
		}
		if batches = rest; x.cut.omits(b) {
			continue
		}
		if b.ProducerID() >= 0 { // its marker stays behind, and its producer is unknown there
			b, err = record.Filter(b, x.Config().Codecs, time.Time{}, func(*record.Record) bool { return true })
		}
		if err == nil && b.Base() < x.first.Offset {
			err = x.copyFromStart(w, b)
		} else if err == nil {
			err = w.add(b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyFromStart encodes anew the part of a batch that has not been deleted, one batch for each unbroken run of offsets.
func (x extent) copyFromStart(w *folderWriter, b record.Batch) error {
	var (
		decoder record.Decoder
		run     record.Builder
		next    int64
		codecs  = x.Config().Codecs
	)
	endRun := func() error {
		if run.Count() == 0 {
			return nil
		}
		defer run.Reset()
		part, err := run.Finish(b.Codec(), codecs)
		if err != nil {
			return err
		}
		part.Stamp(next-int64(run.Count()), 0)
		return w.add(part)
	}
	err := decoder.Reset(b, codecs)
	for r := new(record.Record); err == nil && decoder.Next(r); {
		if r.Offset != next {
			err = endRun()
		}
		if err == nil && r.Offset >= x.first.Offset {
			err, next = run.Add(r, time.UnixMilli(0), record.MaxBatchBytes), r.Offset+1
		}
	}
	if err = errors.Join(err, decoder.Err()); err != nil {
		return fmt.Errorf("%s: %w", x, err)
	}
	return endRun()
}

func (e *exporter) publish(extents []extent) error {
	for _, x := range extents {
		to := filepath.Join(e.dir, x.String())
		if err := e.fs.Rename(filepath.Join(e.dir, unfinished, x.String()), to); err != nil {
			return err
		}
		e.made = append(e.made, to)
	}
	if err := e.fs.SyncDir(e.dir); err != nil {
		return err
	}
	// The commit point. A crash before it leaves the folder that marks the export as unfinished.
	if err := e.fs.Remove(filepath.Join(e.dir, unfinished)); err != nil {
		return err
	}
	return e.fs.SyncDir(e.dir)
}

func (e *exporter) undo() error {
	for i := len(e.made) - 1; i >= 0; i-- {
		dir := e.made[i]
		entries, err := e.fs.List(dir)
		if errors.Is(err, fs.ErrNotExist) { // publish has moved it
			continue
		}
		for _, entry := range entries {
			if !entry.Dir && dir != e.dir {
				err = errors.Join(err, e.fs.Remove(filepath.Join(dir, entry.Name)))
			}
		}
		if err = errors.Join(err, e.fs.Remove(dir)); err != nil {
			return err
		}
	}
	return nil
}
