package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	backupReadBytes = 1 << 20
	// backupLead is how far a backup's epochs and topic ids jump ahead. The cluster goes on after the backup, and
	// positions from that future must not be taken for the restored cluster's own.
	backupLead = 10_000
)

// Backup writes one replica of each partition, and metadata to match, to a new or empty folder.
func (in *Inspector) Backup(ctx context.Context, dir string) error {
	disk := in.engine.BackupFS
	entries, err := disk.List(dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if dir == "" || len(entries) > 0 {
		err = fmt.Errorf("%w: a backup needs a new or empty folder", record.ErrInvalid)
	}
	if err = errors.Join(err, in.engine.Err(), ctx.Err()); err != nil {
		return fmt.Errorf("back up to %q: %w", dir, err)
	}
	// Until the metadata is there, the brokers' folders make Open refuse the backup.
	if err := vfs.MkdirAll(disk, datadir.Broker(dir, 0)); err != nil {
		return fmt.Errorf("back up to %q: %w", dir, err)
	}
	defer in.engine.Cleanup.Hold()()
	if err = in.backup(ctx, disk, dir); err == nil {
		return nil
	}
	err = errors.Join(err, removeContents(disk, dir))
	if !existed {
		err = errors.Join(err, disk.Remove(dir))
	}
	return fmt.Errorf("back up to %q: %w", dir, err)
}

func (in *Inspector) backup(ctx context.Context, disk vfs.FS, dir string) error {
	saved := map[string]*registry.Topic{}
	for _, internal := range []bool{true, false} { // the commits go first, so that none is past the records
		if err := in.registry.Refresh(); err != nil {
			return err
		}
		topics := in.engine.Topics()
		for _, name := range slices.Sorted(maps.Keys(topics)) {
			t := topics[name]
			if t.State().Internal != internal || t.State().Staged {
				continue
			}
			meta, err := backupTopic(ctx, t.State(), disk, dir)
			if errors.Is(t.Err(), log.ErrNotFound) { // Open removes the folders of a deleted topic
				continue
			}
			if saved[name] = meta; err != nil {
				return err
			}
		}
	}
	view := *in.registry.View()
	view.Topics, view.NextID = saved, view.NextID+backupLead
	if err := datadir.WriteFormat(disk, dir, view.Format()); err != nil {
		return err
	}
	return registry.Write(ctx, disk, dir, &view)
}

func backupTopic(ctx context.Context, t *engine.TopicState, disk vfs.FS, dir string) (*registry.Topic, error) {
	meta := &registry.Topic{Name: t.Name, ID: t.ID, Settings: t.Settings, GrownFrom: t.GrownFrom}
	meta.EverLazy, meta.WasCompacted = t.EverLazy, t.WasCompacted
	for _, p := range t.Partitions {
		state := p.Replicas.State()
		replicas := state.Replicas
		if state.Target != nil {
			replicas = state.Target
		}
		holder := replicas[0]
		folder := filepath.Join(datadir.Broker(dir, holder), p.String())
		err := copyPartition(ctx, p, disk, folder)
		if err == nil {
			err = datadir.WriteMarker(disk, folder, datadir.NewMarker(p.Key, 0))
		}
		if err == nil {
			err = disk.SyncDir(filepath.Dir(folder))
		}
		if err != nil {
			return nil, err
		}
		meta.Partitions = append(meta.Partitions, &election.Partition{
			Leader: holder, Epoch: p.Replicas.State().Epoch + backupLead, Replicas: replicas, ISR: []int{holder},
		})
	}
	return meta, nil
}

// copyPartition copies the committed records from whichever replica leads, as a follower would.
func copyPartition(ctx context.Context, p *engine.Partition, disk vfs.FS, folder string) (err error) {
	config := p.Replicas.LogConfig()
	config.FS, config.Sync, config.NoPreallocate = disk, log.SyncNever(), true
	to, err := log.Open(folder, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	at, end, err := p.Reader.Bounds(ctx)
	if err != nil {
		return err
	}
	for begun := false; err == nil && (!begun || at.Offset < end.Offset); {
		var copied bool
		if copied, err = copyChunk(p.Reader, to, &at, end.Offset, !begun); copied {
			begun = true
			err = errors.Join(err, ctx.Err())
			continue
		}
		// Wait for a leader, and start again if the log's start has passed us.
		first, _, err := p.Reader.Bounds(ctx)
		if err != nil {
			return err
		}
		if first.Offset > at.Offset {
			at, begun = first, false
		}
		if first.Offset > end.Offset {
			end = first
		}
	}
	// An unclean election may have come between, which also explains a chunk that did not fit.
	if lost := p.Reader.Check(ctx, end); errors.Is(lost, partition.ErrDiverged) || err == nil && lost != nil && !errors.Is(lost, log.ErrOutOfRange) {
		return lost
	}
	if err == nil {
		to.Commit(end.Offset)
	}
	return err
}

// copyChunk reports false if the leader was lost, or no longer has the position.
func copyChunk(p *partition.Partition, to *log.Log, at *record.Position, end int64, begin bool) (bool, error) {
	leader, _ := p.Config().Leader() // Bounds gives the error
	if leader == nil {
		return false, nil
	}
	before := leader.Status()
	history := leader.Epochs()
	chunk, err := leader.Log().ReadBatches(log.Span{From: at.Offset, To: end, MaxBytes: backupReadBytes})
	if now, _ := p.Config().Leader(); now != leader || !before.Leading || leader.Status().Epoch != before.Epoch || at.Offset < leader.Status().First {
		return false, nil
	}
	if err == nil && at.Offset < end && chunk.Next <= at.Offset {
		err = fmt.Errorf("%s: %w: its leader has nothing from offset %d on", p, partition.ErrDiverged, at.Offset)
	}
	if err == nil && begin {
		if err = to.Reset(at.Offset); err == nil {
			err = to.AdoptEpochs(history)
		}
	}
	if err == nil && at.Offset < end {
		err = to.Copy(chunk)
		at.Offset = chunk.Next
	}
	return true, err
}

func removeContents(disk vfs.FS, dir string) error {
	entries, err := disk.List(dir)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		if e.Dir {
			err = errors.Join(err, removeContents(disk, path))
		}
		err = errors.Join(err, disk.Remove(path))
	}
	return err
}
