package clustertest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/vfs"
)

// MemDir is where partlogtest keeps its cluster, and where tests with a disk of their own do too.
const MemDir = "/partlog"

// Bubble runs a subtest in virtual time.
func Bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// OpenOn opens the cluster in MemDir of a disk, until the test ends.
func OpenOn(t testing.TB, disk vfs.FS, o partlog.Options) *partlog.Cluster {
	t.Helper()
	o.FS = disk
	return OpenDir(t, MemDir, o)
}

func OpenDir(t testing.TB, dir string, o partlog.Options) *partlog.Cluster {
	t.Helper()
	c, err := partlog.Open(dir, o)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() }) // tests that care close it themselves
	return c
}

type TopicEnsurer interface {
	EnsureTopic(context.Context, string, partlog.TopicConfig) (*partlog.Topic, error)
}

func EnsureTopic(t testing.TB, c TopicEnsurer, name string, cfg partlog.TopicConfig) *partlog.Topic {
	t.Helper()
	topic, err := c.EnsureTopic(t.Context(), name, cfg)
	require.NoError(t, err)
	return topic
}

func PartitionOf(t testing.TB, topic *partlog.Topic, n int) *partlog.Partition {
	t.Helper()
	p, err := topic.Partition(n)
	require.NoError(t, err)
	return p
}

func StatusOf(t testing.TB, p *partlog.Partition) partlog.PartitionStatus {
	t.Helper()
	status, err := p.Status()
	require.NoError(t, err)
	return status
}

const SmallBudget = 2 << 20

var Compacted = partlog.TopicConfig{Compact: true, TombstoneAge: time.Hour}

func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// RequireRefused checks that Open fails with this error and these words, and changes no file.
func RequireRefused(t *testing.T, disk vfs.FS, o partlog.Options, want error, words string) {
	t.Helper()
	before := Snapshot(t, disk, MemDir)
	o.FS = disk
	_, err := partlog.Open(MemDir, o)
	require.ErrorIs(t, err, want)
	require.ErrorContains(t, err, words)
	require.Equal(t, before, Snapshot(t, disk, MemDir))
}

// ClosedCluster leaves a topic "t" with the values a and b on three brokers.
func ClosedCluster(t *testing.T) *vfs.Mem {
	disk := vfs.NewMem()
	c := OpenOn(t, disk, partlog.Options{Brokers: 3})
	Put(t, EnsureTopic(t, c, "t", partlog.TopicConfig{}), "a", "b")
	require.NoError(t, c.Close())
	return disk
}

var ThreeBrokers = partlog.Options{Brokers: 3}

const AWeek = 7 * 24 * time.Hour
