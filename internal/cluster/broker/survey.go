package broker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/segment"
)

// What files take beside the batches, or will.
const (
	indexShare      = 128 // the two indexes take less than this fraction of their segment
	sealBytes       = 512
	newReplicaBytes = 5 << 10 // its state, epochs and marker
	blockBytes      = 4 << 10 // a folder takes one, and a file's length is rounded up to one
	filesPerSegment = 4
	filesPerReplica = 3

	metadataSpare      = 12 << 10
	metadataPerReplica = 160
	commitsPerSlot     = 256
)

// A tally is what a survey finds.
type tally struct {
	room       int64 // for new writes; negative if the budget is overdrawn
	forCleaner int64 // kept back, so that a full budget can still be compacted

	owed  int64 // not on the disk yet, but will be without anybody asking
	files int64
}

// survey makes no disk call, and takes none of the fleet's locks.
func (b *budget) survey() tally {
	f := b.fleet
	brokers := int64(len(f.brokers))
	t := tally{owed: metadataSpare + blockBytes + brokers*(blockBytes+f.Headroom.Bytes()), files: 3 + brokers}
	var slots, liveCommits, commits int64
	offsetsReplicas := min(brokers, 3)
	for name, topic := range f.Topics() {
		for _, s := range topic.State().Slots {
			t.addPartition(s, name != registry.OffsetsTopic && s.settings().Compact)
			slots++
		}
	}
	if topic := f.AnyTopic(registry.OffsetsTopic); topic != nil {
		for _, h := range topic.State().Slots[0].replicas() {
			liveCommits, commits = max(liveCommits, h.cleanBytes()), commits+h.Log().Bytes()
		}
	} else {
		t.addUnopened(offsetsReplicas, 0)
	}
	// Each replica of the commits holds the live ones, their rewritten copy, and those that wait for the cleaner.
	t.owed += max(0, offsetsReplicas*2*(max(liveCommits, slots*commitsPerSlot)+b.commitBytes())-commits)
	rounding := min(t.files*blockBytes, b.limit/4) // more would leave a tiny budget no room at all
	t.room = b.limit - b.margin() - rounding - t.forCleaner - t.owed - b.before.Load() - f.FS.Bytes()
	return t
}

func (t *tally) addUnopened(replicas, bytes int64) {
	t.owed += replicas * (blockBytes + newReplicaBytes + metadataPerReplica + bytes)
	t.files += replicas * (filesPerReplica + filesPerSegment)
}

func (t *tally) addPartition(s *Slot, compacted bool) {
	replicas, leader := s.replicas(), s.serving.Load()
	logs := make([][]segment.Info, len(replicas))
	for i, h := range replicas {
		logs[i] = h.Log().Segments()
	}
	// The leader is read last, so that it is ahead of the others. Without one, the longest log may lead next.
	var source []segment.Info
	if leader != nil {
		source = leader.Log().Segments()
	}
	for _, segments := range logs {
		if leader == nil && (source == nil || endOf(segments) > endOf(source)) {
			source = segments
		}
	}
	t.addUnopened(int64(max(0, len(s.state.Load().Replicas)-len(replicas))), storedBytes(source))
	for i, segments := range logs {
		t.owed += blockBytes + metadataPerReplica + 2*sealBytes + segments[len(segments)-1].Bytes/indexShare
		t.files += filesPerReplica + filesPerSegment*int64(len(segments)+1)
		if endOf(segments) == 0 {
			t.owed += newReplicaBytes
		}
		if replicas[i] != leader {
			t.owed += yetToCopy(source, segments, s.settings().Compact)
		}
		for _, info := range segments {
			if size := max(info.Bytes, s.segmentBytes()); compacted {
				t.forCleaner = max(t.forCleaner, size+size/3+2*sealBytes) // gaps take more index entries
			}
		}
	}
}

func endOf(segments []segment.Info) int64 { return segments[len(segments)-1].Next }

func storedBytes(segments []segment.Info) (bytes int64) {
	for _, s := range segments {
		bytes += s.Bytes + s.Bytes/indexShare + sealBytes
	}
	return bytes
}

// yetToCopy bounds how much a follower grows until it has caught up.
func yetToCopy(leader, follower []segment.Info, compacted bool) int64 {
	shortfall, end := max(0, storedBytes(leader)-storedBytes(follower)), endOf(follower)
	i := slices.IndexFunc(leader, func(s segment.Info) bool { return s.Next > end })
	if i < 0 && compacted { // their sizes differ only until both have been cleaned
		return 0
	}
	if i < 0 || end < leader[0].Base { // whatever it copies replaces a diverged tail, or its whole log
		return shortfall
	}
	missing := storedBytes(leader[i:])
	alike := !compacted || !leader[i].Sealed // one of them may have been cleaned, and the other not
	if j := slices.IndexFunc(follower, func(s segment.Info) bool { return s.Base >= leader[i].Base }); j >= 0 && alike {
		missing -= storedBytes(follower[j:])
	}
	// It deletes what the leader has deleted, but only after its first fetch.
	stale := slices.DeleteFunc(slices.Clone(follower), func(s segment.Info) bool { return s.Next > leader[0].Base })
	return max(missing-storedBytes(stale), min(missing, storedBytes(leader[i:i+1])), shortfall)
}

// measure adds up the lengths of the metadata and of the replicas' files.
func (f *Fleet) measure() (total int64, err error) {
	note := func(failed error) {
		if !errors.Is(failed, fs.ErrNotExist) && !errors.Is(failed, fs.ErrPermission) { // gone, or not ours
			err = errors.Join(err, failed)
		}
	}
	add := func(path string) {
		size, failed := f.FS.Size(path)
		total += size
		note(failed)
	}
	for _, name := range registry.FileNames {
		add(filepath.Join(f.Dir, name))
	}
	for id := range len(f.brokers) {
		b := broker{fleet: f, dir: datadir.Broker(f.Dir, id)}
		folders, failed := b.listFolders()
		note(failed)
		for _, folder := range folders {
			files, failed := f.FS.List(filepath.Join(b.dir, folder))
			note(failed)
			for _, file := range files {
				if !file.Dir {
					add(filepath.Join(b.dir, folder, file.Name))
				}
			}
		}
	}
	return total, err
}
