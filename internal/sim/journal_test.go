package sim

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/journal"
	"github.com/partlog/partlog/vfs"
)

const (
	journalWraps   = "journal wraps"
	journalReplays = "logs replayed from a journal"
)

// journalBytes is small in most runs, so that the journal wraps often.
func (p *plan) journalBytes() int64 {
	return pick[int64](newDice(p.seed, 2), journal.LeastBytes, journal.LeastBytes, journal.LeastBytes, 16<<10, journal.DefaultBytes)
}

func limitJournals(c *partlog.Cluster, bytes int64) {
	(*hidden.Of(c)).Brokers.JournalBytes.Store(bytes)
}

// generationIn reads the newest generation of a broker's journal, from the first block of each file. 0: there is none.
func generationIn(disk vfs.FS, broker int) (generation int64) {
	const position = 512 + 16
	for _, name := range journal.Files {
		if f, err := disk.Open(filepath.Join(brokerDir(broker), name), vfs.ReadOnly); err == nil {
			var number [8]byte
			_, _ = f.ReadAt(number[:], position) // a file that is too short has none
			generation = max(generation, int64(binary.BigEndian.Uint64(number[:])))
			_ = f.Close() // it was only read
		}
	}
	return generation
}

// countWraps is a lower bound: it misses those of a journal that has gone since the last look.
func (w *world) countWraps() {
	disk := w.disk.Clone()
	for broker := range w.brokers {
		now := generationIn(disk, broker)
		w.count(journalWraps, int(max(0, now-max(1, w.generations[broker]))))
		w.generations[broker] = now
	}
}

// replayCounter passes the cluster's log lines on to the history.
type replayCounter struct{ *history }

func (r replayCounter) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("replayed the journal")) {
		r.count(journalReplays, 1)
	}
	return r.history.Write(line)
}
