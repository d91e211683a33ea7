package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// obsolete reports whether the metadata proves that a folder's replica was deleted or moved away. One of another
// cluster, or newer than the metadata, is never removed.
func (b *Broker) obsolete(m *datadir.Marker) bool {
	view := b.set.Registry.View()
	if m == nil || m.TopicID < view.FirstID || m.TopicID >= view.NextID {
		return false
	}
	for _, t := range view.Topics {
		if t.ID == m.TopicID {
			if t.CheckPartition(int(m.Partition)) != nil {
				return false
			}
			p := t.Partitions[m.Partition]
			return m.Since <= p.Version && (!slices.Contains(p.Replicas, b.ID) || m.Since < p.Since[b.ID])
		}
	}
	return true
}

// sweep removes a folder's replica if it is obsolete.
func (b *Broker) sweep(name string) error {
	dir := filepath.Join(b.dir, name)
	m, err := datadir.ReadMarker(b.set.FS, dir)
	if errors.Is(err, fs.ErrPermission) { // then it is not ours
		return nil
	}
	if err != nil || !b.obsolete(m) {
		return err
	}
	return b.remove(dir)
}

// remove leaves the marker until the log is durably gone, so that a crash leaves nothing that is not known as obsolete.
func (b *Broker) remove(dir string) error {
	disk := b.set.FS
	err := log.Remove(disk, dir)
	if err == nil {
		err = disk.SyncDir(dir)
	}
	if err == nil {
		err = disk.Remove(filepath.Join(dir, datadir.MarkerFile))
	}
	if err == nil {
		err = disk.Remove(dir)
	}
	if errors.Is(err, fs.ErrExist) { // somebody else's files keep the folder
		return nil
	}
	return err
}

// claim calls open on a folder that holds the partition's replica, or may be given a new one.
func (b *Broker) claim(dir string, key topicpart.Key, p *election.Partition, mayCreate bool, open func() error) error {
	disk, want := b.set.FS, datadir.NewMarker(key, p.Since[b.ID])
	m, err := datadir.ReadMarker(disk, dir)
	if err == nil && m != nil && *m != want && b.obsolete(m) {
		if mayCreate || m.TopicID != want.TopicID {
			err = b.remove(dir)
		}
		m = nil // a replica that others rely on has caught up since, and only its marker is old
	}
	if err != nil {
		return err
	}
	first, err := firstSegment(disk, dir)
	switch {
	case err != nil:
		return err
	case m != nil && *m != want:
		return fmt.Errorf("%w: the folder is another cluster's, or newer than the metadata", record.ErrCorrupt)
	case first == "" && !mayCreate:
		return ErrWiped
	case first == "":
		if err := log.Remove(disk, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	case m == nil && mayCreate && p.Leader != b.ID: // a crash before the marker leaves only an empty log
		if err := b.setAside(dir, first, p.Epoch == 0); err != nil {
			return err
		}
	}
	if err := open(); err != nil || m != nil && !mayCreate {
		return err
	}
	// It is about to be relied on, and a run that was killed may have left its names unsynced.
	if m == nil {
		err = datadir.WriteMarker(disk, dir, want)
	} else {
		err = disk.SyncDir(dir)
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(b.dir)
}

// setAside keeps a log that has no marker out of a partition: its epochs might pass for this topic's.
func (b *Broker) setAside(dir, first string, newTopic bool) error {
	size, err := b.set.FS.Size(first)
	if err != nil || size == 0 {
		return err
	}
	if newTopic {
		return fmt.Errorf("%w: the folder already holds a log that is not this topic's", record.ErrInvalid)
	}
	aside := filepath.Join(b.dir, fmt.Sprintf("stray.%016x", rand.Uint64()))
	b.set.Logger.Warn("setting aside a folder that has no marker", "folder", dir, "to", aside)
	if err := b.set.FS.Rename(dir, aside); err != nil {
		return err
	}
	return b.set.FS.SyncDir(b.dir)
}

// firstSegment gives "" if there is none.
func firstSegment(disk vfs.FS, dir string) (string, error) {
	entries, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for _, e := range entries {
		if name, ours := logdir.Parse(e.Name); ours && name.Ending == logdir.Log && !name.Staged {
			return filepath.Join(dir, e.Name), nil
		}
	}
	return "", err
}
