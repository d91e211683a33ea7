package budget

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/segment"
	"github.com/partlog/partlog/vfs"
)

const limit = 64 << 20

func logOf(bytes int64) []segment.Info { return []segment.Info{{Next: bytes / 100, Bytes: bytes}} }

// cluster is one partition whose leader has a MiB, with a follower that has some of it.
func cluster(followerBytes int64) Snapshot {
	leader := Replica{Segments: logOf(1 << 20), Leads: true}
	return Snapshot{Brokers: 2, Partitions: []Partition{
		{SegmentBytes: 4 << 20, Assigned: 2, Leader: leader.Segments, Replicas: []Replica{leader, {Segments: logOf(followerBytes)}}},
	}}
}

func TestRoomIsKeptForWhatAFollowerHasYetToCopy(t *testing.T) {
	caughtUp := cluster(1<<20).Room(limit, 2<<20)
	behind := cluster(1<<10).Room(limit, 1<<20+1<<10)
	require.LessOrEqual(t, behind.Free, caughtUp.Free+16<<10, "bytes that the follower lacks were taken for room")
	require.Greater(t, caughtUp.Free, int64(limit*3/4))
}

func TestRoomIsKeptForTheCleanerOfACompactedTopic(t *testing.T) {
	s := cluster(1 << 20)
	plain := s.Room(limit, 2<<20)
	s.Partitions[0].Compact = true
	compacted := s.Room(limit, 2<<20)
	require.Zero(t, plain.ForCleaner)
	require.Greater(t, compacted.ForCleaner, s.Partitions[0].SegmentBytes)
	require.Equal(t, plain.Free-compacted.ForCleaner, compacted.Free)
}

func TestWritesInFlightCountUntilTheyAreSettled(t *testing.T) {
	b := New(limit, func() Snapshot { return cluster(1 << 20) }, func() int64 { return 2 << 20 })
	cleanUps := 0
	admit := func() error {
		return b.Admit(t.Context(), Write{Cost: limit / 2, MakeRoom: func() { cleanUps++ }, DeletesKeys: func() bool { return false }})
	}
	require.NoError(t, admit())
	require.ErrorIs(t, admit(), vfs.ErrDiskFull)
	require.ErrorIs(t, admit(), vfs.ErrDiskFull)
	require.Equal(t, 1, cleanUps, "nothing had changed since the first refusal")
	b.Settle(limit / 2) // and it wrote nothing
	require.NoError(t, admit())
}
