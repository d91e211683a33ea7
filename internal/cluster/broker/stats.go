package broker

import (
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/vfs"
)

// Counters only ever rise.
type Counters struct {
	Elections, ISRShrinks, ISRExpands atomic.Int64

	OffsetsExpired               atomic.Int64 // by retention, once for all replicas
	Compactions, CleanupFailures atomic.Int64 // on any replica
	BudgetRefusals               atomic.Int64 // batches
}

func (c *Counters) countChange(old, p *election.Partition) {
	if p.Epoch != old.Epoch && p.Leader != election.NoLeader {
		c.Elections.Add(1)
	}
	if len(p.ISR) < len(old.ISR) {
		c.ISRShrinks.Add(1)
	} else if len(p.ISR) > len(old.ISR) {
		c.ISRExpands.Add(1)
	}
}

// Running returns how many brokers run.
func (f *Fleet) Running() (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.brokers {
		if b != nil {
			n++
		}
	}
	return n
}

// Topics returns every topic, internal and staged ones included. The caller must not change the map.
func (f *Fleet) Topics() map[string]*Topic { return *f.topics.Load() }

// A SyncTimer is an FS that times its files' syncs.
type SyncTimer struct {
	vfs.FS
	Syncs, Total, Longest atomic.Int64 // a count, and nanoseconds
}

// Open returns a file whose syncs are timed.
func (t *SyncTimer) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := t.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return timedFile{file, t}, nil
}

type timedFile struct {
	vfs.File
	timer *SyncTimer
}

func (f timedFile) Sync() error {
	start := time.Now()
	err := f.File.Sync()
	took, t := int64(time.Since(start)), f.timer
	t.Syncs.Add(1)
	t.Total.Add(took)
	for longest := t.Longest.Load(); took > longest && !t.Longest.CompareAndSwap(longest, took); {
		longest = t.Longest.Load()
	}
	return err
}
