package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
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
func (f *Fleet) Backup(ctx context.Context, dir string) error {
	disk := f.BackupFS
	entries, err := disk.List(dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if dir == "" || len(entries) > 0 {
		err = fmt.Errorf("%w: a backup needs a new or empty folder", record.ErrInvalid)
	}
	if err = errors.Join(err, f.Err(), ctx.Err()); err != nil {
		return fmt.Errorf("back up to %q: %w", dir, err)
	}
	// Until the metadata is there, the brokers' folders make Open refuse the backup.
	if err := vfs.MkdirAll(disk, datadir.Broker(dir, 0)); err != nil {
		return fmt.Errorf("back up to %q: %w", dir, err)
	}
	defer f.holdUpkeep()()
	if err = f.backup(ctx, disk, dir); err == nil {
		return nil
	}
	err = errors.Join(err, removeContents(disk, dir))
	if !existed {
		err = errors.Join(err, disk.Remove(dir))
	}
	return fmt.Errorf("back up to %q: %w", dir, err)
}

func (f *Fleet) backup(ctx context.Context, disk vfs.FS, dir string) error {
	saved := map[string]*registry.Topic{}
	save := func(t *Topic) error {
		meta, err := t.backup(ctx, disk, dir)
		if t.deleted.Load() { // its folders would be swept anyway
			return nil
		}
		saved[t.Name] = meta
		return err
	}
	// The commits go first, so that none is past the records that follow.
	if err := f.Refresh(); err != nil {
		return err
	}
	if t := f.AnyTopic(registry.OffsetsTopic); t != nil {
		if err := errors.Join(save(t), f.Refresh()); err != nil {
			return err
		}
	}
	topics := f.Topics()
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if t := topics[name]; t.State().Visible() {
			if err := save(t); err != nil {
				return err
			}
		}
	}
	view := *f.Registry.View()
	view.Topics, view.NextID = saved, view.NextID+backupLead
	if err := datadir.WriteFormat(disk, dir); err != nil {
		return err
	}
	return registry.Write(ctx, disk, dir, &view)
}

func (t *Topic) backup(ctx context.Context, disk vfs.FS, dir string) (*registry.Topic, error) {
	state := t.State()
	meta := &registry.Topic{Name: t.Name, ID: t.ID, Settings: state.Settings, GrownFrom: state.GrownFrom}
	meta.EverLazy, meta.WasCompacted = state.EverLazy, state.WasCompacted
	for _, s := range state.Slots {
		p := s.state.Load()
		replicas := p.Replicas
		if p.Target != nil {
			replicas = p.Target
		}
		holder := replicas[0]
		folder := filepath.Join(datadir.Broker(dir, holder), s.String())
		err := s.copyTo(ctx, disk, folder)
		if err == nil {
			err = writeMarker(disk, folder, marker{TopicID: t.ID, Partition: int32(s.key.Number)})
		}
		if err == nil {
			err = disk.SyncDir(filepath.Dir(folder))
		}
		if err != nil {
			return nil, err
		}
		meta.Partitions = append(meta.Partitions, &election.Partition{
			Leader: holder, Epoch: s.state.Load().Epoch + backupLead, Replicas: replicas, ISR: []int{holder},
		})
	}
	return meta, nil
}

// copyTo copies the committed records from whichever replica leads, as a follower would.
func (s *Slot) copyTo(ctx context.Context, disk vfs.FS, folder string) (err error) {
	config := s.logConfig()
	config.FS, config.Sync, config.NoPreallocate = disk, log.SyncNever(), true
	to, err := log.Open(folder, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	at, end, err := s.Bounds(ctx)
	if err != nil {
		return err
	}
	for begun := false; err == nil && (!begun || at.Offset < end.Offset); {
		var copied bool
		if copied, err = s.copyChunk(to, &at, end.Offset, !begun); copied {
			begun = true
			err = errors.Join(err, ctx.Err())
			continue
		}
		// Wait for a leader, and start again if the log's start has passed us.
		first, _, err := s.Bounds(ctx)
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
	if lost := s.Check(ctx, end); errors.Is(lost, partition.ErrDiverged) || err == nil && lost != nil && !errors.Is(lost, log.ErrOutOfRange) {
		return lost
	}
	if err == nil {
		to.Commit(end.Offset)
	}
	return err
}

// copyChunk reports false if the leader was lost, or no longer has the position.
func (s *Slot) copyChunk(to *log.Log, at *record.Position, end int64, begin bool) (bool, error) {
	leader, _ := s.Config().Leader() // Bounds gives the error
	if leader == nil {
		return false, nil
	}
	before := leader.Status()
	history := leader.Epochs()
	chunk, err := leader.Log().ReadBatches(log.Span{From: at.Offset, To: end, MaxBytes: backupReadBytes})
	if now, _ := s.Config().Leader(); now != leader || !before.Leading || leader.Status().Epoch != before.Epoch || at.Offset < leader.Status().First {
		return false, nil
	}
	if err == nil && at.Offset < end && chunk.Next <= at.Offset {
		err = fmt.Errorf("%s: %w: its leader has nothing from offset %d on", s, partition.ErrDiverged, at.Offset)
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
