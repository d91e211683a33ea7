package broker

import (
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
)

// lastEpoch fences a replica for good.
const lastEpoch = math.MaxInt32

// A Partition is one partition's metadata, and its replicas on whichever brokers. It is safe for concurrent use.
type Partition struct {
	Key topicpart.Key

	set      *Set
	topic    atomic.Pointer[registry.Topic]
	state    atomic.Pointer[election.Partition]
	deleted  atomic.Bool
	folders  atomic.Pointer[[]*folder]  // on the running brokers that it is assigned to; written under the Set's lock
	opened   atomic.Pointer[[]*Replica] // the latest on each broker, even if it has closed
	leader   atomic.Pointer[Replica]    // the replica that leads the present epoch
	watchers wake.Watchers

	mu    sync.Mutex    // held while the lead passes from one replica to another
	ends  map[int]int64 // of replicas as they were last fenced
	first int64
	// highWatermark is that of the last leader that had settled. All brokers share one process, so a new leader can be
	// handed it, and serves readers at once even if the ISR is too small to work it out.
	highWatermark int64
	handover      bool // highWatermark is known
	// tombstonesGone is the offset below which some replica may have dropped a tombstone, in this run or an earlier one.
	tombstonesGone int64
}

func newPartition(s *Set, t *registry.Topic, n int) *Partition {
	p := &Partition{Key: topicpart.Key{Topic: t.Name, TopicID: t.ID, Partition: n}, set: s}
	p.topic.Store(t)
	p.state.Store(t.Partitions[n])
	p.folders.Store(new([]*folder))
	p.opened.Store(new([]*Replica))
	return p
}

func (p *Partition) String() string { return p.Key.String() }

// Topic returns the topic's metadata.
func (p *Partition) Topic() *registry.Topic { return p.topic.Load() }

// Settings returns the topic's settings.
func (p *Partition) Settings() *registry.Settings { return &p.Topic().Settings }

// State returns the partition's leader, ISR and replicas, as the controller has decided them.
func (p *Partition) State() *election.Partition { return p.state.Load() }

// Deleted reports whether the topic has been deleted.
func (p *Partition) Deleted() bool { return p.deleted.Load() }

// Dir returns the partition's folder on a broker.
func (p *Partition) Dir(broker int) string {
	return filepath.Join(datadir.Broker(p.set.Dir, broker), p.String())
}

// Watch calls f whenever the leader or its high watermark may have changed. f must not block.
func (p *Partition) Watch(f func()) (stop func()) { return p.watchers.Add(f) }

func (p *Partition) wake() { p.watchers.Call() }

// Leader returns the replica that leads, or nil.
func (p *Partition) Leader() *Replica { return p.leader.Load() }

// Replica returns the open replica on a running broker, or nil.
func (p *Partition) Replica(broker int) *Replica {
	if f := p.folderOn(broker); f != nil {
		if r := f.replica.Load(); r != nil && r.Partition == p {
			return r
		}
	}
	return nil
}

// Replicas returns the assigned replicas that are open or have been: a closed one's log still says what its folder holds.
func (p *Partition) Replicas() (assigned []*Replica) {
	state := p.State()
	for _, r := range *p.opened.Load() {
		if id := r.Broker.ID; slices.Contains(state.Replicas, id) && state.Since[id] == r.since {
			assigned = append(assigned, r)
		}
	}
	return assigned
}

func (p *Partition) remember(r *Replica) {
	p.mu.Lock()
	defer p.mu.Unlock()
	others := slices.DeleteFunc(p.Replicas(), func(other *Replica) bool { return other.Broker.ID == r.Broker.ID })
	if !slices.ContainsFunc(*p.opened.Load(), func(other *Replica) bool { return other.Broker.ID == r.Broker.ID }) {
		p.tombstonesGone = max(p.tombstonesGone, r.Log().Cleaned())
	}
	p.opened.Store(new(append(others, r)))
}

func (p *Partition) folderOn(broker int) *folder {
	for _, f := range *p.folders.Load() {
		if f.broker.ID == broker {
			return f
		}
	}
	return nil
}

// update takes the topic's new metadata, and reports whether it differs for this partition. A new epoch ends the
// earlier roles at once, so that nobody waits on a leader that is stalled.
func (p *Partition) update(t *registry.Topic) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := t.Partitions[p.Key.Partition]
	oldTopic, old := p.topic.Swap(t), p.state.Swap(state)
	if state.Epoch != old.Epoch {
		p.fenceAll(state.Epoch)
		if state.Forced { // whatever the new leader has is the truth now
			p.highWatermark, p.handover = math.MaxInt64, true
		}
		if state.Leader != election.NoLeader {
			p.set.Elections.Add(1)
		}
	}
	if len(state.ISR) < len(old.ISR) {
		p.set.ISRShrinks.Add(1)
	} else if len(state.ISR) > len(old.ISR) {
		p.set.ISRExpands.Add(1)
	}
	return state != old || t.Revision != oldTopic.Revision
}

func (p *Partition) delete() {
	p.deleted.Store(true)
	p.mu.Lock()
	p.fenceAll(lastEpoch)
	p.mu.Unlock()
	p.assign()
}

func (p *Partition) fenceAll(epoch int32) {
	for _, f := range *p.folders.Load() {
		if r := f.replica.Load(); r != nil && r.Partition == p {
			p.fence(r, epoch)
		}
	}
}

// fence ends a replica's role, and keeps what the next leader and Status need of it. The caller holds the lock.
func (p *Partition) fence(r *Replica, epoch int32) {
	r.Fence(epoch)
	status := r.Status()
	if p.ends == nil {
		p.ends = map[int]int64{}
	}
	p.ends[r.Broker.ID] = status.End
	if p.leader.CompareAndSwap(r, nil) && status.Settled {
		p.first, p.highWatermark, p.handover = status.First, status.HighWatermark, true
	}
}

// assign tells the brokers that have, gain or lose a replica to look at it. The caller holds the Set's lock.
func (p *Partition) assign() {
	var replicas []int
	if !p.Deleted() {
		replicas = p.State().Replicas
	}
	for _, f := range *p.folders.Load() {
		if !slices.Contains(replicas, f.broker.ID) {
			f.broker.changeFolder(f.key, func(f *folder) { f.assigned = nil })
		}
	}
	var folders []*folder
	for _, id := range replicas {
		if b := p.set.running[id].Load(); b != nil {
			folders = append(folders, b.changeFolder(p.String(), func(f *folder) { f.assigned = p }))
		}
	}
	p.folders.Store(&folders)
}
