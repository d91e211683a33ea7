package broker_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/vfs"
)

func TestAClusterAndABareLogNeverBothWriteToAReplicasFolder(t *testing.T) {
	dir := t.TempDir()
	folder := filepath.Join(dir, "broker-0", "orders-0")
	c, err := partlog.Open(dir, partlog.Options{})
	require.NoError(t, err)
	defer c.Close()
	orders, err := c.EnsureTopic(t.Context(), "orders", partlog.TopicConfig{})
	require.NoError(t, err)
	_, err = orders.Produce(t.Context(), partlog.Record{Value: []byte("placed")})
	require.NoError(t, err)

	_, err = log.Open(folder, log.Config{})
	require.ErrorIs(t, err, partlog.ErrLocked)
	require.NoFileExists(t, filepath.Join(folder, "partlog.lock"))
	require.NoError(t, c.Close())

	bare, err := log.Open(folder, log.Config{})
	require.NoError(t, err)
	defer bare.Close()
	_, err = log.Open(folder, log.Config{SkipLock: true, Replicated: true}) // as a broker does
	require.ErrorIs(t, err, partlog.ErrLocked)
}

func TestDamagedMarkerCostsNoData(t *testing.T) {
	disk := clustertest.ClosedCluster(t)
	for b := range 3 {
		require.NoError(t, vfs.WriteFile(disk, clustertest.ReplicaDir(b, "t-0")+"/replica.id", nil))
	}
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	require.Equal(t, []string{"a", "b"}, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))
	damage, err := c.Verify(t.Context())
	require.NoError(t, err)
	require.Empty(t, damage)
}

func TestForeignFilesAreNeitherParsedNorRemoved(t *testing.T) {
	disk := vfs.NewMem()
	foreign := map[string]string{}
	strew := func(dir string, names ...string) {
		require.NoError(t, vfs.MkdirAll(disk, dir+"/lost+found"))
		foreign[dir+"/lost+found/"] = ""
		for _, name := range append(names, ".DS_Store", "Thumbs.db", "._00000000000000000000.log") {
			require.NoError(t, vfs.WriteFile(disk, dir+"/"+name, []byte("junk")))
			foreign[dir+"/"+name] = "junk"
		}
	}
	strew(clustertest.MemDir)
	c := clustertest.OpenOn(t, disk, partlog.Options{})
	clustertest.PutEach(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{SegmentBytes: 100}), "a", "b", "c")
	require.NoError(t, c.Close())
	for _, dir := range []string{clustertest.MemDir, clustertest.MemDir + "/broker-0", clustertest.ReplicaDir(0, "t-0"), clustertest.ReplicaDir(0, "holiday-2019")} {
		strew(dir, "00000000000000000000.log.bak", "notes.txt")
	}
	strew(clustertest.ReplicaDir(0, "kafka-0"), "00000000000000000000.log")

	c = clustertest.OpenOn(t, disk, partlog.Options{})
	topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
	require.NoError(t, clustertest.PartitionOf(t, topic, 0).DeleteBefore(t.Context(), 2))
	require.Equal(t, []string{"c"}, clustertest.ValuesOf(t, topic))
	require.NoError(t, c.DeleteTopic(t.Context(), "t"))
	require.Empty(t, clustertest.ValuesOf(t, clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})))

	_, err := c.EnsureTopic(t.Context(), "kafka", partlog.TopicConfig{})
	require.ErrorIs(t, err, partlog.ErrInvalid)
	require.ErrorContains(t, err, "kafka-0")
	require.Equal(t, []string{"t"}, c.Topics())
	require.Subset(t, clustertest.Snapshot(t, disk, clustertest.MemDir), foreign)
}

func TestDamagedPartitionLeavesTheOthersWorking(t *testing.T) {
	damages := map[string]func(*testing.T, vfs.FS, []string){
		"flipped": func(t *testing.T, disk vfs.FS, _ []string) {
			clustertest.FlipIn(t, disk, clustertest.ReplicaDir(0, "t-0"), "value-3")
		},
		"middle missing": func(t *testing.T, disk vfs.FS, files []string) { require.NoError(t, disk.Remove(files[1])) },
		"last missing":   func(t *testing.T, disk vfs.FS, files []string) { require.NoError(t, disk.Remove(files[len(files)-1])) },
		"folder missing": func(t *testing.T, disk vfs.FS, _ []string) {
			clustertest.RemoveTree(t, disk, clustertest.ReplicaDir(0, "t-0"))
		},
	}
	for name, damage := range damages {
		clustertest.Bubble(t, name, func(t *testing.T) {
			disk := vfs.NewMem()
			c := clustertest.OpenOn(t, disk, partlog.Options{})
			topic := clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{Partitions: 2, SegmentBytes: 200})
			for i := range 8 {
				clustertest.Put(t, clustertest.PartitionOf(t, topic, 0), fmt.Sprint("value-", i))
			}
			require.NoError(t, c.Close())
			damage(t, disk, clustertest.SegmentsIn(t, disk, clustertest.ReplicaDir(0, "t-0")))

			for range 2 { // the first open must not paper over it
				c = clustertest.OpenOn(t, disk, partlog.Options{})
				topic = clustertest.EnsureTopic(t, c, "t", partlog.TopicConfig{})
				_, err := clustertest.Collect(clustertest.PartitionOf(t, topic, 0).Read(t.Context(), partlog.Earliest()))
				require.ErrorIs(t, err, partlog.ErrCorrupt)
				require.ErrorContains(t, err, clustertest.ReplicaDir(0, "t-0"))
				clustertest.Put(t, clustertest.PartitionOf(t, topic, 1), "fine")
				require.NoError(t, c.Close())
			}
		})
	}
}
