package broker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// A replica's folder holds a marker that says whose it is. It is written after the log is made and removed after the
// log is gone. Its payload is three big-endian numbers: the topic's id (8 bytes), the partition (4), and the version
// of the partition at which a move brought the replica here (4), or 0.
const (
	markerFile = "replica.id"
	markerKind = "REPL"
)

type marker struct {
	TopicID   int64
	Partition int32
	Since     int32
}

func writeMarker(disk vfs.FS, dir string, m marker) error {
	payload, err := binary.Append(nil, binary.BigEndian, m)
	if err != nil {
		return err
	}
	return sidefile.Write(disk, filepath.Join(dir, markerFile), markerKind, payload)
}

// readMarker gives nil for one that is missing or damaged.
func readMarker(disk vfs.FS, dir string) (*marker, error) {
	payload, err := sidefile.Read(disk, filepath.Join(dir, markerFile), markerKind)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var m marker
	if _, err := binary.Decode(payload, binary.BigEndian, &m); err != nil {
		return nil, nil // too short is damaged
	}
	return &m, nil
}

func (b *broker) listFolders() ([]string, error) {
	entries, err := b.fleet.FS.List(b.dir)
	var names []string
	for _, e := range entries {
		if i := strings.LastIndexByte(e.Name, '-'); e.Dir && i > 0 && i+1 < len(e.Name) && strings.Trim(e.Name[i+1:], "0123456789") == "" {
			names = append(names, e.Name)
		}
	}
	return names, err
}

// obsolete reports whether the metadata proves that a folder's replica was deleted or moved away. One of another
// cluster, or newer than the metadata, is never removed.
func (b *broker) obsolete(m *marker) bool {
	view := b.fleet.Registry.View()
	if m == nil || m.TopicID < view.FirstID || m.TopicID >= view.NextID {
		return false
	}
	for _, t := range view.Topics {
		if t.ID == m.TopicID {
			if t.CheckPartition(int(m.Partition)) != nil {
				return false
			}
			p := t.Partitions[m.Partition]
			return m.Since <= p.Version && (!slices.Contains(p.Replicas, b.id) || m.Since < p.Since[b.id])
		}
	}
	return true
}

// sweep removes a folder's replica if it is obsolete.
func (b *broker) sweep(name string) error {
	dir := filepath.Join(b.dir, name)
	m, err := readMarker(b.fleet.FS, dir)
	if errors.Is(err, fs.ErrPermission) { // then it is not ours
		return nil
	}
	if err != nil || !b.obsolete(m) {
		return err
	}
	return b.remove(dir)
}

// remove leaves the marker until the log is durably gone, so that a crash leaves nothing that is not known as obsolete.
func (b *broker) remove(dir string) error {
	disk := b.fleet.FS
	err := log.Remove(disk, dir)
	if err == nil {
		err = disk.SyncDir(dir)
	}
	if err == nil {
		err = disk.Remove(filepath.Join(dir, markerFile))
	}
	if err == nil {
		err = disk.Remove(dir)
	}
	if errors.Is(err, fs.ErrExist) { // somebody else's files keep the folder
		return nil
	}
	return err
}

// claim calls open on a folder that holds the slot's replica, or may be given a new one.
func (b *broker) claim(dir string, s *Slot, p *election.Partition, mayCreate bool, open func() error) error {
	disk, want := b.fleet.FS, marker{s.key.TopicID, int32(s.key.Number), p.Since[b.id]}
	m, err := readMarker(disk, dir)
	if err == nil && m != nil && *m != want && b.obsolete(m) {
		if mayCreate || m.TopicID != want.TopicID {
			err = b.remove(dir)
		}
		m = nil // a replica that others rely on has proved itself since, and only its marker is old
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
		return errWiped
	case first == "":
		if err := log.Remove(disk, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	case m == nil && mayCreate && p.Leader != b.id: // a crash before the marker leaves only an empty log
		if err := b.makeWay(dir, first, p.Epoch == 0); err != nil {
			return err
		}
	}
	if err := open(); err != nil || m != nil && !mayCreate {
		return err
	}
	// It is about to be relied on, and a run that was killed may have left its names unsynced.
	if m == nil {
		err = writeMarker(disk, dir, want)
	} else {
		err = disk.SyncDir(dir)
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(b.dir)
}

// makeWay keeps a log that nothing vouches for out of a partition: its epochs might pass for this topic's.
func (b *broker) makeWay(dir, first string, newTopic bool) error {
	size, err := b.fleet.FS.Size(first)
	if err != nil || size == 0 {
		return err
	}
	if newTopic {
		return fmt.Errorf("%w: the folder already holds a log that is not this topic's", record.ErrInvalid)
	}
	aside := filepath.Join(b.dir, fmt.Sprintf("stray.%016x", rand.Uint64()))
	b.fleet.Logger.Warn("setting aside a folder that has no marker", "folder", dir, "to", aside)
	if err := b.fleet.FS.Rename(dir, aside); err != nil {
		return err
	}
	return b.fleet.FS.SyncDir(b.dir)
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
