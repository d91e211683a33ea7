package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// A Replica is an open replica in its broker's folder.
type Replica struct {
	*replica.Replica
	Broker    *Broker
	Partition *Partition

	folder   *folder
	since    int32                 // the version of the partition that assigned it to this broker
	reported atomic.Uint32         // the election.Condition that the controller was last told
	healed   atomic.Bool           // a rebuild has emptied it, even if it has been damaged again since
	failure  atomic.Pointer[error] // of a disk call
	watchers wake.Watchers

	// These belong to the folder's worker.
	config      log.Config
	incarnation int64
	unclean     bool
	rebuilding  bool
	followed    bool // since it was opened

	mu       sync.Mutex  // held to change suspends
	suspends atomic.Bool // its disk has left an append unanswered, for which its broker is suspended
}

// ErrWiped is the damage of a replica that should hold records, and has no files.
var ErrWiped = fmt.Errorf("%w: the replica's files are gone", record.ErrCorrupt)

// open opens the folder's replica, or tells the controller why it cannot.
func (f *folder) open(state *election.Partition, mayCreate bool) (*Replica, error) {
	b, s, p := f.broker, f.broker.set, f.partition
	r := &Replica{Broker: b, Partition: p, folder: f, since: state.Since[b.ID], config: p.LogConfig(), incarnation: s.incarnations.Add(1)}
	if state.Forced && state.Leader == b.ID && f.unopened.Incarnation != 0 { // ElectUnclean chose it while it was wiped
		r.incarnation = f.unopened.Incarnation
	}
	dir := p.Dir(b.ID)
	err := f.onDisk(func() error { return r.admitAndClaim(dir, state, mayCreate) })
	if err == nil {
		f.unopened = election.Opening{}
		f.setFailure(nil)
		p.remember(r)
		s.Budget.NoteChange()
		b.mu.Lock()
		f.replica.Store(r)
		if failure := b.DiskFailure(); failure != nil { // a log that closed cleanly opens without a write
			r.fail(failure)
		}
		if b.ctx.Err() != nil || f.assigned != p || p.Deleted() { // it was not yet open when the others were fenced
			r.Fence(lastEpoch)
		}
		b.mu.Unlock()
		return r, nil
	}
	if r.Replica != nil {
		_ = r.Close() // it would only repeat the cause
	}
	f.unopened = election.Opening{Incarnation: cmp.Or(f.unopened.Incarnation, r.incarnation), Condition: election.Unopened}
	f.setFailure(fmt.Errorf("%s: %w", dir, err))
	if errors.Is(err, ErrWiped) {
		s.Logger.Error("replica is wiped", "broker", b.ID, "folder", dir)
		f.unopened.Condition, err = election.Wiped, nil
	}
	b.session.Report(p.Key, election.Report{Opening: f.unopened, Since: r.since, AsOf: state.Epoch})
	return nil, err
}

// admitAndClaim lets a replica that holds records use the headroom, and makes a new one only within the budget.
func (r *Replica) admitAndClaim(dir string, state *election.Partition, mayCreate bool) error {
	s := r.Broker.set
	if !mayCreate || state.Forced && state.Leader == r.Broker.ID {
		defer s.Headroom.Recovering(dir)()
	}
	if s.Budget != nil && mayCreate && (state.Epoch == 0 || r.since > 0) && !r.Partition.Topic().Internal {
		first, err := firstSegment(s.FS, dir)
		if err == nil && first == "" {
			err = s.Budget.AdmitReplica()
		}
		if err != nil {
			return err
		}
	}
	return r.Broker.claim(dir, r.Partition.Key, state, mayCreate, func() error { return r.openLog(dir) })
}

func (r *Replica) openLog(dir string) (err error) {
	key := r.Partition.Key
	r.Replica, err = replica.Open(dir, replica.Config{
		Topic: key.Topic, TopicID: key.TopicID, Partition: key.Partition, Broker: r.Broker.ID,
		Log: r.linkJournal(r.config), Replicator: r.Broker.set.Replicator, Propose: r.propose, Notify: r.changed,
	})
	if err == nil {
		r.unclean = r.Log().Health().Unclean
	}
	return err
}

// configure gives the log its topic's present settings.
func (r *Replica) configure() error {
	config := r.Partition.LogConfig()
	if config == r.config {
		return nil
	}
	err := r.Log().Configure(config)
	if err == nil {
		r.config = config
	}
	return err
}

func (r *Replica) condition() election.Condition {
	switch health := r.Log().Health(); {
	case health.Damage != nil && r.Broker.DiskFailure() == nil:
		return election.Damaged
	case health.Stopped != nil || r.failure.Load() != nil:
		return election.Stopped
	}
	return election.Healthy
}

// Leads reports whether the replica leads its partition.
func (r *Replica) Leads() bool { return r.Partition.Leader() == r }

// CleanedTo is the offset below which the replica holds no value that has been replaced or deleted.
func (r *Replica) CleanedTo() int64 {
	first, _ := r.Log().Offsets()
	return max(first, r.Log().Cleaned())
}

// UseHeadroomToClean lets the replica roll and rewrite on a full disk, until done.
func (r *Replica) UseHeadroomToClean() (done func()) {
	return r.Broker.set.Headroom.Cleaning(r.Partition.Dir(r.Broker.ID))
}

// Watch calls f after every append, fetch and commit. f must not block.
func (r *Replica) Watch(f func()) (stop func()) { return r.watchers.Add(f) }

// changed runs after every append and fetch, so it is cheap while all is well.
func (r *Replica) changed() {
	if r.Leads() {
		r.Partition.wake()
	}
	r.watchers.Call()
	if now := r.condition(); uint32(now) != r.reported.Load() {
		if now == election.Healthy {
			r.healed.Store(true)
		}
		r.folder.schedule()
	}
	if len(r.Partition.State().Replicas) > 1 || r.suspends.Load() {
		r.noteStall()
	}
}

// noteStall suspends the broker for as long as its disk leaves an append unanswered.
func (r *Replica) noteStall() {
	r.mu.Lock()
	now := r.Status().Stalled
	was := r.suspends.Swap(now)
	r.mu.Unlock()
	if now && !was {
		r.Broker.Suspend("its disk does not answer")
	} else if was && !now {
		r.Broker.Resume()
	}
}

// propose asks the controller to change the ISR. A follower has waited MaxLagTime already, so it allows no more time.
func (r *Replica) propose(ctx context.Context, p replica.Proposal) error {
	if err := r.Broker.ready(ctx, 0); err != nil {
		return err
	}
	return r.Broker.session.Propose(ctx, r.Partition.Key, p)
}

// depose ends the replica's role for good.
func (r *Replica) depose() {
	r.Partition.mu.Lock()
	defer r.Partition.mu.Unlock()
	r.Partition.fence(r, lastEpoch)
}

func (r *Replica) close() error {
	r.Broker.set.OnClose(r)
	err := r.Close()
	r.noteStall()
	return err
}
