package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const fetchBytes = 1 << 20

// Following makes a replica a follower for one epoch.
type Following struct {
	Epoch  int32
	Leader int
	Source Source
	// Incarnation must rise whenever this replica may have lost records: when it is reopened or rebuilt.
	Incarnation int64
	// LossEpoch is the latest epoch whose leader may have lacked committed records. A follower drops records that
	// it knows to be committed only if they are older. Otherwise it keeps them, and stops following.
	LossEpoch int32
	// Rebuild lets a damaged log be emptied and copied again, once the leader has found its own intact.
	Rebuild bool
	// Compacted says that the log may have dropped records for the sake of later ones. If committed records are
	// lost, it is then copied afresh and not just cut.
	Compacted bool
	// Patience is how long a fetch may take, for a follower outside the ISR, whose silence nobody else would notice.
	// 0: for ever.
	Patience time.Duration
}

type following struct {
	Following
	cancel context.CancelFunc

	// These belong to the fetch loop.
	history  []log.Epoch // the leader's; nil until the logs are reconciled
	maxBytes int
	verifies int
}

var errWouldLoseCommitted = errors.New("the leader lacks committed records that this replica holds")

// Follow copies the leader's log in the background until the role changes, after cutting what has diverged from it.
// Called again with the same epoch and incarnation, it changes only Patience.
func (r *Replica) Follow(f Following) error {
	if f.Source == nil || f.Epoch < 1 || f.Leader == r.cfg.Broker {
		return fmt.Errorf("%s: %w: a follower needs a Source, an epoch from 1, and another broker to lead", r, record.ErrInvalid)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A follower that has just left the ISR starts again, in case its fetch was lost.
	if old := r.following; old != nil && old.Epoch == f.Epoch && old.Incarnation == f.Incarnation && (f.Patience == 0 || old.Patience > 0) {
		old.Patience = f.Patience
		return nil
	}
	if err := r.enter(f.Epoch); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	role := &following{Following: f, cancel: cancel, maxBytes: fetchBytes}
	r.following = role
	r.fetchLoop.Go(func() { r.follow(ctx, role) })
	return nil
}

func (r *Replica) follow(ctx context.Context, f *following) {
	for failures := 0; ctx.Err() == nil; {
		err := r.fetchOnce(ctx, f)
		health := r.log.Health()
		switch {
		case err == nil:
			failures = 0
			continue
		case ctx.Err() != nil:
			return
		case errors.Is(err, errWouldLoseCommitted), !f.Rebuild && (health.Stopped != nil || health.Damage != nil):
			r.logger.Error("replica stopped following", "replica", r.String(), "error", err)
			r.notify()
			return
		case failures == 0:
			r.logger.Debug("fetch failed", "replica", r.String(), "error", err)
		}
		_ = wake.Sleep(ctx, wake.Backoff(failures, firstRetry, longestRetry)) // the loop sees ctx end
		failures++
	}
}

func (r *Replica) fetchOnce(ctx context.Context, f *following) error {
	r.mu.Lock()
	err := r.awaitQuiet(ctx)
	patience := f.Patience
	r.mu.Unlock()
	if err != nil {
		return err
	}
	if f.history == nil { // as a leader it may have left an append on its way, or not synced
		r.writer.AwaitWrites()
	}

	req := FetchRequest{
		Topic: r.cfg.Topic, TopicID: r.cfg.TopicID, Partition: r.cfg.Partition, Leader: f.Leader, Follower: r.cfg.Broker,
		Epoch: f.Epoch, Incarnation: f.Incarnation, Synced: r.log.Synced(), HighWatermark: r.log.Committed(),
		MaxBytes: f.maxBytes, Reconcile: f.history == nil, Verify: f.Rebuild,
	}
	req.First, req.Offset = r.log.Offsets()
	if req.Verify { // it takes as long as the log is, so each try gets twice the time
		patience = wake.Backoff(f.verifies, patience, 24*time.Hour)
		f.verifies++
	}
	reply, err := r.send(ctx, f.Source, req, patience)
	if err != nil {
		return err
	}
	if !reply.answers(req) {
		return fmt.Errorf("%w: the reply is for another fetch", log.ErrFenced)
	}

	r.mu.Lock()
	if r.following != f {
		r.mu.Unlock()
		return log.ErrFenced
	}
	r.writing++
	r.mu.Unlock()
	if req.Reconcile {
		err = r.reconcile(f, reply)
	} else {
		err = r.apply(f, reply)
	}
	r.mu.Lock()
	r.doneWriting()
	r.mu.Unlock()
	r.notify()
	return err
}

func (r *Replica) send(ctx context.Context, leader Source, req FetchRequest, patience time.Duration) (FetchReply, error) {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	if r.cfg.Replicator == nil {
		return leader.Fetch(ctx, req)
	}
	return r.cfg.Replicator.Fetch(ctx, leader, req)
}

// reconcile cuts what the leader does not have, and only then takes its history: a crash between the two leaves a
// shorter log with its own history, which reconciles again.
func (r *Replica) reconcile(f *following, leader FetchReply) error {
	first, end := r.log.Offsets()
	history := r.log.Epochs()
	shared := lineage.Shared(history, end, leader.History)
	committed := r.log.Committed()
	var err error
	switch {
	case committed > max(shared, leader.First, first) && lineage.EpochAt(history, end-1) >= f.LossEpoch:
		return fmt.Errorf("%w: offsets %d to %d", errWouldLoseCommitted, max(shared, first), committed-1)
	case f.Rebuild:
		r.logger.Warn("rebuilding a damaged replica", "replica", r.String(), "from", f.Leader)
		err = r.log.Reset(leader.First)
		f.Rebuild = err != nil
	case shared == end, first == end && end <= leader.First:
	case shared < first, shared < r.log.Cleaned(), f.Compacted && shared < committed:
		err = r.log.Reset(leader.First)
	default:
		r.logger.Info("cutting a diverged tail", "replica", r.String(), "from", shared, "to", end)
		err = r.log.Truncate(shared)
	}
	if err == nil {
		err = r.log.AdoptEpochs(leader.History)
	}
	if err == nil {
		f.history = leader.History
	}
	return err
}

func (r *Replica) apply(f *following, leader FetchReply) error {
	if leader.First > leader.Offset { // the leader no longer has what comes next
		f.history = nil
		return r.log.Reset(leader.First)
	}
	f.maxBytes = max(fetchBytes, leader.Chunk.Need)
	if len(leader.Chunk.Batches) > 0 || leader.Chunk.Next > leader.Offset { // compaction may have left only a gap
		if err := r.log.Copy(leader.Chunk); err != nil {
			return err
		}
	}
	// Under a lazy policy too, what was safe from a power cut must stay so when this copy becomes the only one.
	if leader.MustSync || leader.Offset < leader.Synced && len(leader.Chunk.Batches) > 0 && r.log.Synced() < leader.Synced {
		if err := r.log.Sync(); err != nil {
			return err
		}
	}
	r.log.Commit(max(leader.HighWatermark, leader.First))
	if first, _ := r.log.Offsets(); leader.First > first {
		return r.log.DeleteBefore(leader.First)
	}
	return nil
}
