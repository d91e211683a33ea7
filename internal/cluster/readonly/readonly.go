// Package readonly reads replicas from their folders, as a process must that does not run their brokers. A Partition
// opens the folders that it needs, and looks at them again at each call.
package readonly

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/replica"
)

// patience is how long calls wait for a folder whose files keep changing. Failed looks less than half of it apart
// count as one wait.
const patience = 2 * time.Second

// longestIdle is how long polls may look only for appends.
const longestIdle = time.Second

// Open opens the replica in a broker's folder. It is [log.ErrNotFound] unless the folder holds this partition.
func Open(s *broker.Set, p *broker.Partition, id int) (*replica.Replica, error) {
	return open(s, p, id, log.Config{})
}

func open(s *broker.Set, p *broker.Partition, id int, config log.Config) (*replica.Replica, error) {
	dir := p.Dir(id)
	m, err := datadir.ReadMarker(s.FS, dir)
	if err == nil && m != nil && m.TopicID != p.Key.TopicID {
		err = fmt.Errorf("%s: %w: the folder is another topic's", dir, log.ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	config = s.ReadOnlyConfig(id, config)
	return replica.Open(dir, replica.Config{Topic: p.Key.Topic, TopicID: p.Key.TopicID, Partition: p.Key.Partition, Broker: id, Log: config})
}

// A Partition stands in for a partition's leader in a read-only cluster. It is safe for concurrent use.
type Partition struct {
	brokers   *broker.Set
	partition *broker.Partition
	ended     func() error // why the topic can no longer be read
	source    atomic.Pointer[source]

	mu                        sync.Mutex
	open                      map[int]*replica.Replica // by broker; under NoLeader, an empty log for a partition that has had no leader
	since                     map[int]int32            // the assignments that they were opened under
	unsteadySince, unsteadyAt time.Time                // the first and the last of the looks in a row that found the files changing
}

// A source is the replica that clients read, or why there is none. With neither, they wait for the next look.
type source struct {
	replica *replica.Replica
	err     error

	// These are as of when it was chosen.
	state      *election.Partition
	at         time.Time
	wasDamaged bool
	reloads    int64
}

func (s *source) damaged() bool { return s.replica != nil && s.replica.Log().Health().Damage != nil }

func (s *source) reloadsNow() int64 {
	if s.replica == nil {
		return 0
	}
	return hidden.Of(s.replica.Log()).Reloads()
}

// New returns a partition that has opened nothing yet.
func New(brokers *broker.Set, p *broker.Partition, ended func() error) *Partition {
	return &Partition{brokers: brokers, partition: p, ended: ended, open: map[int]*replica.Replica{}}
}

// replica returns a broker's replica as its folder is now.
func (p *Partition) replica(id int) (*replica.Replica, error) {
	p.mu.Lock()
	r := p.open[id]
	p.mu.Unlock()
	if r != nil {
		if err := r.Log().Refresh(); err == nil {
			return r, nil
		} else if errors.Is(err, log.ErrConflict) {
			return nil, err
		}
		p.closeIf(func(_ int, other *replica.Replica) bool { return other == r }) // it may have been moved or rebuilt
	}
	var config log.Config
	hidden.Of(&config).NoPauses, hidden.Of(&config).Empty = true, id == election.NoLeader
	r, err := open(p.brokers, p.partition, id, config)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	other, err := p.open[id], p.ended()
	if other == nil && err == nil {
		p.open[id] = r
	}
	p.mu.Unlock()
	if other != nil || err != nil {
		return other, errors.Join(err, r.Close())
	}
	return r, nil
}

func (p *Partition) closeIf(unwanted func(id int, r *replica.Replica) bool) {
	var gone []*replica.Replica
	p.mu.Lock()
	for id, r := range p.open {
		if unwanted(id, r) {
			gone = append(gone, r)
			delete(p.open, id)
		}
	}
	p.mu.Unlock()
	for _, r := range gone {
		_ = r.Close() // it has written nothing
	}
}

// Close closes the replicas, after the topic has ended.
func (p *Partition) Close() { p.closeIf(func(int, *replica.Replica) bool { return true }) }

// Refresh looks at the metadata and the folders.
func (p *Partition) Refresh() {
	if err := p.brokers.Registry.Refresh(); err != nil {
		p.source.Store(&source{err: err})
		return
	}
	p.refreshFolders()
}

// Poll is Refresh for a watched partition, once the metadata is fresh. It spares an idle one most of its looks.
func (p *Partition) Poll() {
	s := p.source.Load()
	if s == nil || s.replica == nil || s.state != p.partition.State() || time.Since(s.at) >= longestIdle || !hidden.Of(s.replica.Log()).Idle() {
		p.refreshFolders()
	}
}

// refreshFolders is the rest of Refresh. If a folder seems bad and the metadata has changed, a move may be the cause,
// so it looks again.
func (p *Partition) refreshFolders() {
	for {
		state, began := p.partition.State(), time.Now()
		found := p.choose(state)
		if p.waitsOut(found.err, began) {
			found.err = nil
		}
		found.state, found.at, found.wasDamaged, found.reloads = state, began, found.damaged(), found.reloadsNow()
		if found.err == nil && !found.wasDamaged || p.brokers.Registry.Refresh() != nil || p.partition.State().Version == state.Version {
			p.source.Store(&found)
			return
		}
	}
}

// waitsOut takes the result of a look, and reports whether it met files that keep changing, and there is patience left.
func (p *Partition) waitsOut(err error, began time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !errors.Is(err, log.ErrConflict) {
		p.unsteadyAt = time.Time{}
		return false
	}
	if began.Sub(p.unsteadyAt) > patience/2 {
		p.unsteadySince = began
	}
	p.unsteadyAt = time.Now()
	return time.Since(p.unsteadySince) < patience
}

// closeOutdated closes the replicas that have been moved away, even if they have come back.
func (p *Partition) closeOutdated(state *election.Partition) {
	p.mu.Lock()
	since := p.since
	p.since = state.Since
	p.mu.Unlock()
	p.closeIf(func(id int, _ *replica.Replica) bool {
		return id != election.NoLeader && (!slices.Contains(state.Replicas, id) || since[id] != state.Since[id])
	})
}

// choose takes the leader's folder, or failing that another in-sync one.
func (p *Partition) choose(state *election.Partition) (found source) {
	p.closeOutdated(state)
	if state.Epoch == 0 { // nothing is written before the first election, and the folders may be half made
		found.replica, found.err = p.replica(election.NoLeader)
		return found
	}
	found.err = fmt.Errorf("%s: %w", p.partition, broker.ErrWiped)
	for _, id := range slices.Concat([]int{state.Leader}, state.ISR) {
		if id == election.NoLeader {
			continue
		}
		switch r, err := p.replica(id); {
		case r != nil && r.Log().Health().Damage == nil:
			return source{replica: r}
		case errors.Is(err, log.ErrConflict): // another replica may lack what this one has shown
			return source{err: err}
		case found.replica != nil:
		case r != nil:
			found = source{replica: r}
		case err != nil && !errors.Is(err, log.ErrNotFound):
			found.err = err
		}
	}
	return found
}

// Leader returns the replica that clients should read, as partition.Config's Leader does.
func (p *Partition) Leader() (*replica.Replica, error) {
	if s := p.source.Load(); s == nil || s.damaged() && !s.wasDamaged || s.reloads != s.reloadsNow() { // its files may have been moved away
		p.Refresh()
	}
	if err := p.ended(); err != nil {
		return nil, err
	}
	s := p.source.Load()
	if s.replica != nil && hidden.Of(s.replica.Log()).Unsteady() { // a read was overtaken since the last look
		return nil, nil
	}
	return s.replica, s.err
}

// Status takes the least end in the ISR for the high watermark.
func (p *Partition) Status() (broker.Status, error) {
	for retry := 0; ; retry++ {
		began := time.Now()
		if status, err := p.status(); !p.waitsOut(err, began) {
			return status, err
		}
		time.Sleep(wake.Backoff(retry, time.Millisecond, patience/10))
	}
}

func (p *Partition) status() (broker.Status, error) {
	if err := errors.Join(p.brokers.Registry.Refresh(), p.ended()); err != nil {
		return broker.Status{}, err
	}
	state := p.partition.State()
	p.closeOutdated(state)
	status := broker.NewStatus(state)
	var ends []int64
	for _, id := range state.Replicas {
		status.Ends[id] = 0
		r, err := p.replica(id)
		if errors.Is(err, log.ErrNotFound) {
			continue
		} else if err != nil {
			return broker.Status{}, err
		}
		first, end := r.Log().Offsets()
		status.Ends[id] = end
		status.Bytes += r.Log().Bytes()
		if slices.Contains(state.ISR, id) {
			status.First, ends = max(status.First, first), append(ends, end)
		}
	}
	if ends != nil {
		status.HighWatermark = max(status.First, slices.Min(ends))
	}
	return status, nil
}
