package integration_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/clustertest"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/vfs"
)

// heldSyncs keeps the journal from being used again, by holding up the segments' syncs.
type heldSyncs struct {
	vfs.FS
	hold *sync.RWMutex
}

func (d heldSyncs) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	if err != nil || !strings.HasSuffix(path, ".log") {
		return file, err
	}
	return heldFile{file, d.hold}, nil
}

type heldFile struct {
	vfs.File
	hold *sync.RWMutex
}

func (f heldFile) Sync() error {
	f.hold.RLock()
	defer f.hold.RUnlock()
	return f.File.Sync()
}

// BenchmarkOpenWithAFullJournal opens what a kill leaves of 1,000 partitions, when both of the journal's files are needed.
func BenchmarkOpenWithAFullJournal(b *testing.B) {
	live, hold := b.TempDir(), new(sync.RWMutex)
	c := clustertest.OpenDir(b, live, partlog.Options{FS: heldSyncs{vfs.OS(), hold}})
	topic := clustertest.EnsureTopic(b, c, "t", partlog.TopicConfig{Partitions: 1000, Partitioner: partition.RoundRobin()})
	records := slices.Repeat([]partlog.Record{{Value: make([]byte, 116)}}, 500)
	journalBytes := func() (total int64) {
		for _, name := range journal.Files {
			size, _ := vfs.OS().Size(filepath.Join(live, "broker-0", name)) // 0 until it is made
			total += size
		}
		return total
	}
	for round := 0; journalBytes() < journal.DefaultBytes; round++ {
		if round == 200 { // by now every log has joined, and the first file has room for a few calls
			hold.Lock()
			defer hold.Unlock()
		}
		clustertest.Must(topic.Produce(b.Context(), records...))
	}
	written := c.Stats().RecordsIn
	for b.Loop() {
		b.StopTimer()
		killed := b.TempDir()
		require.NoError(b, os.CopyFS(killed, os.DirFS(live)))
		require.NoError(b, filepath.WalkDir(killed, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			file := clustertest.Must(vfs.OS().Open(path, vfs.ReadWrite))
			return errors.Join(file.Sync(), file.Close())
		}))
		b.StartTimer()
		reopened := clustertest.Must(partlog.Open(killed, partlog.Options{}))
		b.StopTimer()
		var found int64
		for n := range 1000 {
			found += clustertest.StatusOf(b, clustertest.PartitionOf(b, clustertest.Must(reopened.Topic("t")), n)).HighWatermark
		}
		require.Equal(b, written, found)
		require.NoError(b, reopened.Close())
		b.StartTimer()
	}
}
