package datadir

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

// MarkerFile says whose a replica's folder is. It is written after the log is made, and removed after the log is gone.
const MarkerFile = "replica.id"

const markerKind = "REPL"

// A Marker is the payload of a MarkerFile, in big-endian numbers.
type Marker struct {
	TopicID   int64
	Partition int32
	Since     int32 // the version of the partition at which a move brought the replica here, or 0
}

// NewMarker returns a partition's marker.
func NewMarker(key topicpart.Key, since int32) Marker {
	return Marker{key.TopicID, int32(key.Partition), since}
}

// WriteMarker marks a replica's folder.
func WriteMarker(disk vfs.FS, dir string, m Marker) error {
	payload, err := binary.Append(nil, binary.BigEndian, m)
	if err != nil {
		return err
	}
	return sidefile.Write(disk, filepath.Join(dir, MarkerFile), markerKind, payload)
}

// ReadMarker gives nil for one that is missing or damaged.
func ReadMarker(disk vfs.FS, dir string) (*Marker, error) {
	payload, err := sidefile.Read(disk, filepath.Join(dir, MarkerFile), markerKind)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var m Marker
	if _, err := binary.Decode(payload, binary.BigEndian, &m); err != nil {
		return nil, nil // too short is damaged
	}
	return &m, nil
}

// ListReplicas returns the folders in a broker's that are named like replicas.
func ListReplicas(disk vfs.FS, brokerDir string) ([]string, error) {
	entries, err := disk.List(brokerDir)
	var names []string
	for _, e := range entries {
		if e.Dir && namesReplica(e.Name) {
			names = append(names, e.Name)
		}
	}
	return names, err
}

func namesReplica(name string) bool {
	i := strings.LastIndexByte(name, '-')
	return i > 0 && i+1 < len(name) && strings.Trim(name[i+1:], "0123456789") == ""
}

// MeasureMetadata adds up the lengths of the metadata's files.
func MeasureMetadata(disk vfs.FS, dir string) (int64, error) {
	m := measure{disk: disk}
	for _, name := range MetadataFiles {
		m.add(filepath.Join(dir, name))
	}
	return m.total, m.err
}

// MeasureBroker adds up the lengths of a broker's journal and of its replicas' files.
func MeasureBroker(disk vfs.FS, brokerDir string) (int64, error) {
	m := measure{disk: disk}
	for _, name := range journal.Files {
		m.add(filepath.Join(brokerDir, name))
	}
	folders, err := disk.List(brokerDir)
	m.note(err)
	for _, folder := range folders {
		if !namesReplica(folder.Name) {
			continue
		}
		// What is not listed as a folder may be a link to one.
		files, err := disk.List(filepath.Join(brokerDir, folder.Name))
		if folder.Dir {
			m.note(err)
		}
		for _, file := range files {
			if !file.Dir {
				m.add(filepath.Join(brokerDir, folder.Name, file.Name))
			}
		}
	}
	return m.total, m.err
}

type measure struct {
	disk  vfs.FS
	total int64
	err   error
}

func (m *measure) add(path string) {
	size, err := m.disk.Size(path)
	m.total += size
	m.note(err)
}

func (m *measure) note(err error) {
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) { // gone, or not ours
		m.err = errors.Join(m.err, err)
	}
}
