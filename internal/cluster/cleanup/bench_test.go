package cleanup_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/vfs"
)

// Each operation is 100 records, unsynced. The compacted topic is cleaned as it is written.
func BenchmarkProduceBesideCleanUp(b *testing.B) {
	for _, shape := range []struct {
		name    string
		options partlog.Options
		config  partlog.TopicConfig
	}{
		{name: "no policy"},
		{name: "Compact", config: partlog.TopicConfig{Compact: true}},
		{name: "MaxBytes", config: partlog.TopicConfig{MaxBytes: 256 << 20}},
		{name: "MaxDiskBytes", options: partlog.Options{MaxDiskBytes: 8 << 30}},
	} {
		b.Run(shape.name, func(b *testing.B) {
			shape.config.Sync, shape.config.SegmentBytes = partlog.SyncNever(), 64<<20
			w := clustertest.NewKeyWriter(clustertest.EnsureTopic(b, clustertest.OpenDir(b, b.TempDir(), shape.options), "t", shape.config), 500_000, 100)
			for b.Loop() {
				w.Write(b, 100)
			}
			b.ReportMetric(float64(w.Written)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

// The commits go to a disk in memory, since a million syncs take minutes, and the folder is then copied to a real one.
func BenchmarkOpenAfterCommits(b *testing.B) {
	for _, commits := range []int{1, 1_000_000} {
		b.Run(fmt.Sprint(commits), func(b *testing.B) {
			disk := vfs.NewMem()
			c := clustertest.OpenOn(b, disk, partlog.Options{})
			clustertest.Put(b, clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{}), "0")
			for i := range int64(commits) {
				require.NoError(b, c.SeekGroup(b.Context(), "g", "t", partlog.AtOffset(i%2)))
			}
			require.NoError(b, c.Close())
			dir := b.TempDir()
			copyTree(b, disk, clustertest.MemDir, dir)
			var opening time.Duration
			for b.Loop() {
				start := time.Now()
				c, err := partlog.Open(dir, partlog.Options{})
				opening += time.Since(start)
				require.NoError(b, err)
				require.NoError(b, c.Close())
			}
			b.ReportMetric(opening.Seconds()*1000/float64(b.N), "ms/open")
			b.ReportMetric(float64(len(clustertest.LogBytes(b, disk, clustertest.ReplicaDir(0, offsetsPartition))))/(1<<10), "KiB-commits")
		})
	}
}

func copyTree(b *testing.B, from vfs.FS, dir, to string) {
	require.NoError(b, vfs.MkdirAll(vfs.OS(), to))
	entries, err := from.List(dir)
	require.NoError(b, err)
	for _, e := range entries {
		if e.Dir {
			copyTree(b, from, dir+"/"+e.Name, to+"/"+e.Name)
			continue
		}
		data, err := vfs.ReadFile(from, dir+"/"+e.Name, 1<<30)
		require.NoError(b, err)
		require.NoError(b, vfs.WriteFile(vfs.OS(), to+"/"+e.Name, data))
	}
}
