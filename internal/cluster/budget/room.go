package budget

import (
	"math"
	"slices"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/topicpart"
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

	metadataSpare       = 12 << 10
	metadataPerReplica  = 160
	commitsPerPartition = 256

	// Under a limit this small only the files' lengths are sure to fit, so draining may use the room for their rounding.
	smallLimit = 4 << 20
)

// A Snapshot is a cluster's replicas at about one moment.
type Snapshot struct {
	Brokers       int
	HeadroomBytes int64 // of each broker
	Partitions    []Partition
	Draining      bool  // some group writes dead letters or outputs
	ListBytes     int64 // of the groups' unfinished records, stored or reserved
}

// A Partition is part of a Snapshot.
type Partition struct {
	Key               topicpart.Key
	Internal, Compact bool
	Queue             bool // it keeps its records until they are consumed
	SegmentBytes      int64
	Assigned          int            // how many replicas it should have
	Replicas          []Replica      // those that have been opened
	Leader            []segment.Info // nil: none
}

// A Replica is part of a Snapshot.
type Replica struct {
	Segments  []segment.Info
	CleanedTo int64
	Leads     bool
}

// CleanBytes is the size of the part of the log that has been compacted.
func (r Replica) CleanBytes() (bytes int64) {
	for _, s := range r.Segments {
		if s.Next <= r.CleanedTo {
			bytes += s.Bytes
		}
	}
	return bytes
}

// Room is what a budget leaves.
type Room struct {
	Free        int64 // for new writes; negative if the budget is overdrawn
	ForCleaner  int64 // kept back, so that a full budget can still be compacted
	ForDraining int64 // kept back, so that its groups can still get past their records
}

// A tally adds up what is not on the disk yet.
type tally struct {
	owed       int64 // will be written without being admitted
	forCleaner int64
	files      int64
}

// Room works out what a limit leaves, when the files' lengths add up to used.
func (s Snapshot) Room(limit, used int64) Room {
	brokers := int64(s.Brokers)
	t := tally{owed: metadataSpare + blockBytes + brokers*(blockBytes+s.HeadroomBytes), files: 3 + brokers}
	var commits Partition
	for _, p := range s.Partitions {
		if t.addPartition(p); p.Internal && p.Key.Topic == registry.TransactionsTopic {
			t.addInternal(p, s.internalReplicas(), 0, limit)
		} else if p.Internal {
			commits = p
		}
	}
	if !commits.Internal {
		t.addUnopened(s.internalReplicas(), 0)
	}
	t.addInternal(commits, s.internalReplicas(), int64(len(s.Partitions))*commitsPerPartition+s.ListBytes, limit)
	rounding := min(t.files*blockBytes, limit/4) // more would leave a tiny budget no room at all
	forDraining := s.forDraining(limit)
	if limit < smallLimit {
		rounding, forDraining = 0, max(rounding, forDraining)
	}
	free := limit - margin(limit) - rounding - t.forCleaner - forDraining - t.owed - used
	return Room{Free: free, ForCleaner: t.forCleaner, ForDraining: forDraining}
}

// roomWhenEmpty is the most Room that there can be while these topics exist.
func (s Snapshot) roomWhenEmpty(limit, used int64) Room {
	empty, bookkeeping := true, int64(metadataSpare)
	for _, p := range s.Partitions {
		bookkeeping += int64(p.Assigned) * newReplicaBytes
		empty = empty && len(p.Replicas) == p.Assigned && !slices.ContainsFunc(p.Replicas, func(r Replica) bool { return r.Segments[0].Bytes > 0 || len(r.Segments) > 1 })
	}
	if empty && used <= bookkeeping {
		return s.Room(limit, used)
	}
	emptied := []segment.Info{{Base: 1, Next: 1}}
	s.Partitions = slices.Clone(s.Partitions)
	for i := range s.Partitions {
		p := &s.Partitions[i]
		p.Leader, p.Replicas = emptied, slices.Repeat([]Replica{{Segments: emptied}}, p.Assigned)
	}
	return s.Room(limit, 0)
}

func (s Snapshot) internalReplicas() int64 { return int64(min(s.Brokers, 3)) }

// addInternal keeps room for an internal topic, whose writes are never refused. Each replica holds the live records,
// their rewritten copy, and those that wait for the cleaner.
func (t *tally) addInternal(p Partition, replicas, live, limit int64) {
	var stored int64
	for _, r := range p.Replicas {
		live, stored = max(live, r.CleanBytes()), stored+Replica{Segments: r.Segments, CleanedTo: math.MaxInt64}.CleanBytes()
	}
	t.owed += max(0, replicas*2*(live+dirtyBytes(limit))-stored)
}

func (t *tally) addUnopened(replicas, bytes int64) {
	t.owed += replicas * (blockBytes + newReplicaBytes + metadataPerReplica + bytes)
	t.files += replicas * (filesPerReplica + filesPerSegment)
}

func (t *tally) addPartition(p Partition) {
	source := p.Leader
	for _, r := range p.Replicas { // without a leader, the longest log may lead next
		if p.Leader == nil && (source == nil || endOf(r.Segments) > endOf(source)) {
			source = r.Segments
		}
	}
	t.addUnopened(int64(max(0, p.Assigned-len(p.Replicas))), storedBytes(source))
	for _, r := range p.Replicas {
		t.owed += blockBytes + metadataPerReplica + 2*sealBytes + r.Segments[len(r.Segments)-1].Bytes/indexShare
		t.files += filesPerReplica + filesPerSegment*int64(len(r.Segments)+1)
		if endOf(r.Segments) == 0 {
			t.owed += newReplicaBytes
		}
		if !r.Leads {
			t.owed += yetToCopy(source, r.Segments, p.Compact)
		}
		for _, info := range r.Segments {
			if size := max(info.Bytes, p.SegmentBytes); p.Compact && !p.Internal {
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
