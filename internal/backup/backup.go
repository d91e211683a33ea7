// Package backup copies a running cluster into a folder that opens as a cluster.
//
// The writer's own backup is one instant of it (instant.go). A read-only cluster can neither stop the writer nor hold
// its clean-up, so it copies one partition after another, in an order that lets every group resume (readonly.go).
package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

const (
	// lead is how far a backup's epochs and topic ids jump ahead. The cluster goes on after the backup, and positions
	// from that future must not be taken for the restored cluster's own.
	lead = 10_000
	// mostTries bounds how often a copy goes back for what changed under it.
	mostTries = 20
)

// A backup is one call of Write.
type backup struct {
	engine *engine.Engine
	disk   vfs.FS
	dir    string
	topics map[string]*engine.TopicState // those that it holds
	copies map[topicpart.Key]*partitionCopy
	cutoff *cutoff // nil unless a read-only cluster has transactions
}

// Write puts one replica of each partition, and metadata to match, in a new or empty folder.
func Write(ctx context.Context, e *engine.Engine, dir string) error {
	b := &backup{engine: e, disk: e.BackupFS, dir: dir, topics: map[string]*engine.TopicState{}, copies: map[topicpart.Key]*partitionCopy{}}
	if err := b.writeOrRemove(ctx); err != nil {
		return fmt.Errorf("back up to %q: %w", dir, err)
	}
	return nil
}

func (b *backup) writeOrRemove(ctx context.Context) error {
	found, err := b.disk.List(b.dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	inTheWay := func(e vfs.Entry) bool { return !datadir.IsLitter(e.Name) && !strings.HasPrefix(e.Name, ".") }
	if b.dir == "" || slices.ContainsFunc(found, inTheWay) {
		err = fmt.Errorf("%w: a backup needs a new or empty folder", record.ErrInvalid)
	}
	if err = errors.Join(err, b.engine.Err(), ctx.Err()); err != nil {
		return err
	}
	// Until the metadata is there, the brokers' folders make Open refuse the backup.
	if err := vfs.MkdirAll(b.disk, datadir.Broker(b.dir, 0)); err != nil {
		return err
	}
	if b.engine.Registry.ReadOnly() {
		err = b.copyBesideWriter(ctx)
	} else if err = b.copyAnInstant(ctx); err == nil {
		err = b.endTransactions(ctx)
	}
	if err == nil {
		err = b.writeMetadata(ctx)
	}
	switch {
	case err == nil:
		return nil
	case existed:
		return errors.Join(err, removeContents(b.disk, b.dir, found))
	}
	return errors.Join(err, removeTree(b.disk, b.dir))
}

// replicasOf gives the brokers that a partition has once restored. The first gets the copy.
func replicasOf(p *election.Partition) []int {
	if p.Target != nil {
		return p.Target
	}
	return p.Replicas
}

// copyOf returns a partition's copy, which it begins anew if its broker is no longer among the replicas.
func (b *backup) copyOf(t *engine.TopicState, n int) (*partitionCopy, error) {
	p, replicas := t.Partitions[n], replicasOf(t.Topic.Partitions[n])
	c := b.copies[p.Key]
	if c != nil && slices.Contains(replicas, c.broker) {
		return c, nil
	}
	if err := b.drop(p.Key); err != nil {
		return nil, err
	}
	c = &partitionCopy{source: p, disk: b.disk, broker: replicas[0], dir: filepath.Join(datadir.Broker(b.dir, replicas[0]), p.String())}
	b.copies[p.Key] = c
	return c, nil
}

func (b *backup) drop(key topicpart.Key) error {
	c := b.copies[key]
	if c == nil {
		return nil
	}
	delete(b.copies, key)
	if err := removeTree(b.disk, c.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (b *backup) dropTopic(t *engine.TopicState) (err error) {
	delete(b.topics, t.Name)
	for _, p := range t.Partitions {
		err = errors.Join(err, b.drop(p.Key))
	}
	return err
}

// writeMetadata is the commit point.
func (b *backup) writeMetadata(ctx context.Context) error {
	view := *b.engine.Registry.View()
	view.Topics, view.NextID = map[string]*registry.Topic{}, view.NextID+lead
	for name, t := range b.topics {
		meta := &registry.Topic{Name: t.Name, ID: t.ID, Settings: t.Settings, GrownFrom: t.GrownFrom}
		meta.EverLazy, meta.WasCompacted, meta.Kafka = t.EverLazy, t.WasCompacted, t.Kafka
		for n, p := range t.Partitions {
			c := b.copies[p.Key]
			if err := c.claimFolder(); err != nil {
				return err
			}
			meta.Partitions = append(meta.Partitions, &election.Partition{
				Leader: c.broker, Epoch: p.Replicas.State().Epoch + lead, Replicas: replicasOf(t.Topic.Partitions[n]), ISR: []int{c.broker},
			})
		}
		view.Topics[name] = meta
		view.NextID = max(view.NextID, t.ID+lead) // another process may have seen a topic whose save then failed
	}
	if err := datadir.WriteFormat(b.disk, b.dir, view.Format()); err != nil {
		return err
	}
	return registry.Write(ctx, b.disk, b.dir, &view)
}

func removeTree(disk vfs.FS, dir string) error {
	if err := removeContents(disk, dir, nil); err != nil {
		return err
	}
	return disk.Remove(dir)
}

func removeContents(disk vfs.FS, dir string, keep []vfs.Entry) error {
	entries, err := disk.List(dir)
	for _, e := range entries {
		switch path := filepath.Join(dir, e.Name); {
		case slices.Contains(keep, e):
		case e.Dir:
			err = errors.Join(err, removeTree(disk, path))
		default:
			err = errors.Join(err, disk.Remove(path))
		}
	}
	return err
}
