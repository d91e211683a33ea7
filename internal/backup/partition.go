package backup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
	"github.com/partlog/partlog/vfs"
)

const readBytes = 1 << 20

// errDeleted means that the log's start has passed records that were yet to be copied.
var errDeleted = errors.New("records were deleted before they were copied")

// A partitionCopy is one partition's log in the backup. It takes the committed records from whichever replica leads,
// as a follower would.
type partitionCopy struct {
	source *engine.Partition
	disk   vfs.FS
	broker int
	dir    string

	bounds engine.Bounds // that the log has, or is being brought to
	next   int64
	begun  bool                    // the log holds the offsets before next
	open   []producers.Transaction // in the log
}

// restartAt has the next copy drop what the log holds.
func (c *partitionCopy) restartAt(first record.Position) {
	c.bounds.First, c.next, c.begun = first, first.Offset, false
}

// write has the log open for one call, so that a backup of many partitions holds few files.
func (c *partitionCopy) write(use func(*log.Log) error) error {
	config := c.source.Replicas.LogConfig()
	config.FS, config.Sync, config.NoPreallocate = c.disk, log.SyncNever(), true
	to, err := log.Open(c.dir, config)
	if err != nil {
		return err
	}
	err = use(to)
	c.open = hidden.Of(to).Seam().Producers().Open()
	return errors.Join(err, to.Close())
}

// read has the log open for one reader.
func (c *partitionCopy) read(use func(*partition.Partition) error) error {
	r, err := replica.Open(c.dir, replica.Config{Log: log.Config{FS: c.disk, ReadOnly: true}})
	if err != nil {
		return err
	}
	defer r.Close()
	config := c.source.Reader.Config()
	config.Leader, config.Poll = func() (*replica.Replica, error) { return r, nil }, nil
	return use(partition.New(config))
}

// appendTo adds a batch of the backup's own to a copy.
func appendTo(to *log.Log, batch record.Batch) error {
	_, end := to.Offsets()
	batch.Stamp(end, lineage.EpochAt(to.Epochs(), end))
	defer to.Commit(batch.Next())
	return to.Copy(log.Chunk{Batches: batch, Next: batch.Next()})
}

// copyTo goes on to a position. Unless it is nil, watch hears of each read.
func (c *partitionCopy) copyTo(ctx context.Context, to *log.Log, end record.Position, watch *feed.End) (err error) {
	reader := c.source.Reader
	for adopted := false; err == nil && (!adopted || c.next < end.Offset); {
		var copied bool
		if copied, err = c.copyChunk(to, end.Offset, !adopted, watch); copied {
			adopted, err = true, errors.Join(err, ctx.Err())
		} else if first, _, err := reader.Bounds(ctx); err != nil { // it waits for a leader
			return err
		} else if c.next < end.Offset && first.Offset > c.next {
			return errDeleted
		}
	}
	// An unclean election may have come between, which also explains a chunk that did not fit.
	if lost := reader.Check(ctx, end); errors.Is(lost, partition.ErrDiverged) || err == nil && lost != nil && !errors.Is(lost, log.ErrOutOfRange) {
		return lost
	}
	if err == nil {
		err = to.Copy(log.Chunk{Next: end.Offset}) // the log may end in a gap
		to.Commit(end.Offset)
	}
	return err
}

// copyChunk reports false if the leader was lost, no longer has the offset, or was changing its files in another process.
func (c *partitionCopy) copyChunk(to *log.Log, end int64, adopt bool, watch *feed.End) (bool, error) {
	findLeader := c.source.Reader.Config().Leader
	leader, _ := findLeader() // Bounds gives the error
	if leader == nil {
		return false, nil
	}
	var chunk log.Chunk
	var err error
	before, history, wanted := leader.Status(), leader.Epochs(), c.next < end
	if wanted {
		chunk, err = leader.Log().ReadBatches(log.Span{From: c.next, To: end, MaxBytes: readBytes})
	}
	overtaken := errors.Is(err, log.ErrConflict) || err != nil && c.next < leader.Status().First
	if now, _ := findLeader(); now != leader || !before.Leading || leader.Status().Epoch != before.Epoch || overtaken {
		return false, nil
	}
	if err == nil && wanted && chunk.Next <= c.next {
		err = fmt.Errorf("%s: %w: its leader has nothing from offset %d on", c.source, partition.ErrDiverged, c.next)
	}
	if err == nil && wanted && watch != nil {
		watch.Note(c.next, partition.Fetched{Batches: chunk.Batches, Next: chunk.Next})
	}
	if err == nil && !c.begun {
		err, c.begun = to.Reset(c.next), true
	}
	if err == nil && adopt {
		err = to.AdoptEpochs(history)
	}
	if err == nil && wanted {
		err, c.next = to.Copy(chunk), chunk.Next
	}
	return true, err
}

// claimFolder marks the folder as the partition's.
func (c *partitionCopy) claimFolder() error {
	if err := datadir.WriteMarker(c.disk, c.dir, datadir.NewMarker(c.source.Key, 0)); err != nil {
		return err
	}
	return c.disk.SyncDir(filepath.Dir(c.dir))
}
