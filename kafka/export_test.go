package kafka

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/vfs"
)

func batchesIn(t *testing.T, dir string) []record.Batch {
	t.Helper()
	f, err := openFolder(vfs.OS(), dir)
	require.NoError(t, err)
	var batches []record.Batch
	require.NoError(t, f.scan(t.Context(), func(b record.Batch) error {
		batches = append(batches, slices.Clone(b))
		return nil
	}))
	return batches
}

func TestAnExportImportsToTheSameTopic(t *testing.T) {
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) {
			c := partlogtest.New(t, partlog.Options{Brokers: 3}).Cluster
			topic := ensure(t, c, "orders", partlog.TopicConfig{Partitions: 12, Compression: codec})
			for i := 0; i < 300; i += 30 {
				produce(t, c, "orders", numbered(i, i+30)...)
			}
			produce(t, c, "orders", partlog.Record{Key: []byte{}}, partlog.Record{Value: []byte{}})
			dir := filepath.Join(t.TempDir(), "new", "folder")
			require.NoError(t, Export(t.Context(), topic, dir))

			folders := glob(t, dir, "*") // in a shell's order, with orders-10 before orders-2
			require.Len(t, folders, 12)
			require.NoError(t, Import(t.Context(), c, "copy", folders...))
			require.Len(t, stored(t, c, "copy"), 302)
			require.Equal(t, stored(t, c, "orders"), stored(t, c, "copy"))
			for n := range 12 {
				require.Equal(t, bounds(t, c, "orders", n), bounds(t, c, "copy", n))
			}
		})
	}
}

func TestAnExportHasOnlyKafkasFilesAndEpochZero(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	topic := ensure(t, c, "t", partlog.TopicConfig{Compression: partlog.Zstd})
	require.Positive(t, produce(t, c, "t", numbered(0, 5)...)[0].Epoch)
	dir := t.TempDir()
	require.NoError(t, Export(t.Context(), topic, dir))

	const segment = "t-0/00000000000000000000"
	require.Equal(t, []string{segment + ".index", segment + ".log", segment + ".timeindex"}, slices.Sorted(maps.Keys(tree(t, dir))))
	batches := batchesIn(t, filepath.Join(dir, "t-0"))
	require.Len(t, batches, 1)
	require.Zero(t, batches[0].Epoch())
	require.Equal(t, partlog.Zstd, batches[0].Codec())
	require.EqualValues(t, -1, batches[0].ProducerID())
}

func TestAnExportBeginsAtTheLogsStart(t *testing.T) {
	// Offsets 2, 3 and 7 to 9 have been compacted away.
	source := writeFolder(t, "t-0", without(t, batchAt(t, 0, numbered(0, 10)...), 2, 3, 7, 8, 9))
	for start := range int64(11) {
		t.Run(fmt.Sprint(start), func(t *testing.T) {
			c := partlogtest.New(t, partlog.Options{}).Cluster
			require.NoError(t, Import(t.Context(), c, "t", source))
			require.NoError(t, partitionOf(t, c, "t", 0).DeleteBefore(t.Context(), start))
			dir := t.TempDir()
			require.NoError(t, Export(t.Context(), ensure(t, c, "t", partlog.TopicConfig{}), dir))

			for _, b := range batchesIn(t, filepath.Join(dir, "t-0")) {
				require.GreaterOrEqual(t, b.Base(), start)
			}
			require.NoError(t, Import(t.Context(), c, "copy", filepath.Join(dir, "t-0")))
			require.Equal(t, stored(t, c, "t"), stored(t, c, "copy"))
			require.Equal(t, [2]int64{start, 10}, bounds(t, c, "copy", 0))
		})
	}
}

func TestAnExportRollsBeforeOffsetsOverflowItsIndex(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	source := writeFolder(t, "t-0", batchAt(t, 0, numbered(0, 2)...))
	writeSegment(t, source, math.MaxInt32, batchAt(t, math.MaxInt32, numbered(2, 4)...))
	require.NoError(t, Import(t.Context(), c, "t", source))
	dir := t.TempDir()
	require.NoError(t, Export(t.Context(), ensure(t, c, "t", partlog.TopicConfig{}), dir))
	require.Len(t, glob(t, dir, "t-0", "*.log"), 2)
	require.FileExists(t, filepath.Join(dir, "t-0", "00000000002147483647.log"))
}

func TestExportRefusesABadTarget(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	topic := ensure(t, c, "t", partlog.TopicConfig{})
	dir := t.TempDir()
	file := filepath.Join(dir, "precious")
	require.NoError(t, os.WriteFile(file, []byte("data"), 0o600))

	require.ErrorIs(t, Export(t.Context(), topic, dir), partlog.ErrInvalid)
	require.ErrorContains(t, Export(t.Context(), topic, file), file)
	require.ErrorIs(t, Export(t.Context(), topic, ""), partlog.ErrInvalid)
	require.ErrorIs(t, Export(t.Context(), nil, dir), partlog.ErrInvalid)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, Export(ended, topic, filepath.Join(dir, "new")), context.Canceled)
	require.NoError(t, c.DeleteTopic(t.Context(), "t"))
	require.ErrorIs(t, Export(t.Context(), topic, filepath.Join(dir, "new")), partlog.ErrNotFound)
	require.Equal(t, []string{file}, glob(t, dir, "*"))
	require.Equal(t, map[string]string{"precious": "data"}, tree(t, dir))
}

func TestAFailedExportLeavesNothingAndACrashedOneIsMarked(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{}).Cluster
	topic := ensure(t, c, "t", partlog.TopicConfig{Partitions: 2})
	produce(t, c, "t", numbered(0, 20)...)
	produce(t, c, "t", numbered(20, 40)...)
	export := func(disk *vfs.Mem) error {
		e := exporter{fs: disk, dir: "/out", segmentBytes: 1}
		return e.export(t.Context(), *hidden.Of(topic))
	}
	records := func(disk *vfs.Mem) (count int) {
		for _, dir := range []string{"/out/t-0", "/out/t-1"} {
			f, err := openFolder(disk, dir)
			require.NoError(t, err)
			require.Len(t, f.bases, 2)
			require.NoError(t, f.scan(t.Context(), func(b record.Batch) error { count += b.Count(); return nil }))
		}
		return count
	}
	fault := errors.New("the disk fails")
	for n := 1; ; n++ {
		disk := vfs.NewMem()
		disk.FailNth(n, fault)
		err := export(disk)
		if disk.Intercept(nil); err == nil {
			require.Greater(t, n, 50)
			break
		}
		require.ErrorIs(t, err, fault)
		_, err = disk.List("/out")
		require.ErrorIs(t, err, fs.ErrNotExist, "call %d", n)
		files, _ := disk.Handles()
		require.Zero(t, files)

		disk, calls := vfs.NewMem(), 0
		disk.Intercept(func(vfs.Call) error {
			if calls++; calls == n {
				disk.PowerCut("/", nil)
			}
			return nil
		})
		require.Error(t, export(disk))
		disk.Revive("/")
		if entries, _ := disk.List("/out"); len(entries) > 0 && !slices.Contains(entries, vfs.Entry{Name: unfinished, Dir: true}) {
			require.Equal(t, 40, records(disk), "call %d", n)
		}
	}

	disk := vfs.NewMem()
	require.NoError(t, export(disk))
	disk.PowerCut("/", nil)
	disk.Revive("/")
	require.Equal(t, 40, records(disk))
}

func TestCleanUpWaitsForASlowExport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := partlogtest.New(t, partlog.Options{}).Cluster
		topic := ensure(t, c, "t", partlog.TopicConfig{MaxAge: time.Minute})
		produce(t, c, "t", numbered(0, 20)...)
		slow := vfs.NewMem()
		slow.Intercept(func(vfs.Call) error { time.Sleep(time.Hour); return nil })
		e := exporter{fs: slow, dir: "/export", segmentBytes: exportSegmentBytes}
		require.NoError(t, e.export(t.Context(), *hidden.Of(topic)))

		time.Sleep(time.Minute)
		require.Zero(t, c.Stats().Topics["t"].Bytes, "and then goes on")
	})
}

func TestExportTakesAFreshVolumeForEmpty(t *testing.T) {
	local, volume := outbox(t, "t", 1).Cluster, t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(volume, "lost+found"), 0o700))
	require.NoError(t, Export(t.Context(), ensure(t, local, "t", partlog.TopicConfig{}), volume))
	require.DirExists(t, filepath.Join(volume, "t-0"))
}
