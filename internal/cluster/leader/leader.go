// Package leader follows whichever replica leads a partition, and appends to it through failovers without duplicates.
// It is the inside of a partition.Partition.
package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/lineage"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// offlinePatience is how long a call waits for an offline partition, so that it rides out a restart, yet ends.
const offlinePatience = 10 * time.Second

// A Tracker finds one partition's leader. It is safe for concurrent use.
type Tracker struct {
	Key     topicpart.Key
	Find    func() (*replica.Replica, error) // partition.Config's Leader
	Refresh func()                           // partition.Config's Poll
	// FetchStored is partition.Partition's Fetch, but leaves the batches as they are. Unless committedOnly is set, it
	// reads past the last stable offset.
	FetchStored func(from record.Position, to int64, maxBytes int, committedOnly bool) (Stored, error)
	// FetchInto is FetchStored, but reads into a buffer, which it grows or replaces as needed.
	FetchInto func(buffer *[]byte, from record.Position, to int64, maxBytes int, committedOnly bool) (Stored, error)

	// Replicated reports whether another replica may take over from one whose disk hangs. nil: no.
	Replicated func() bool
	Calls      *wake.Calls // takes the disk calls of a replicated partition

	RecordsIn, BytesIn atomic.Int64 // committed

	watchers  wake.Watchers
	late      lateReads
	abandoned abandoned

	ownPoller     Poller
	sharedPoller  *Poller // nil: its own
	restOfRefresh func()
}

// A Leader is a replica in one epoch, with its offsets at one moment. Its Replica is nil if there is none.
type Leader struct {
	*replica.Replica
	replica.Status
}

func (l Leader) same(other Leader) bool { return l.Replica == other.Replica && l.Epoch == other.Epoch }

// Position is where a reader would be that had read everything before offset.
func (t *Tracker) Position(l Leader, offset int64) record.Position {
	if offset == 0 {
		return t.Key.At(0, 0)
	}
	return t.Key.At(offset, lineage.EpochAt(l.Epochs(), offset-1))
}

// Offline reports whether an error means that no replica can lead for now.
func Offline(err error) bool { return errors.Is(err, replica.ErrNotEnoughReplicas) }

// Wake says that the leader or its high watermark may have changed.
func (t *Tracker) Wake() { t.watchers.Call() }

// Watch calls f at each Wake until stop is called. f must not block.
func (t *Tracker) Watch(f func()) (stop func()) {
	remove := t.watchers.Add(f)
	if t.Refresh == nil {
		return remove
	}
	t.keepPolling(1)
	return sync.OnceFunc(func() {
		remove()
		t.keepPolling(-1)
	})
}

// Current returns the leader without waiting. Readers need a settled one, whose high watermark is known.
func (t *Tracker) Current(settled bool) (Leader, error) {
	r, err := t.Find()
	if r == nil || err != nil {
		return Leader{}, err
	}
	if s := r.Status(); s.Leading && (s.Settled || !settled) {
		return Leader{r, s}, nil
	} else if s.Leading && !s.Enough {
		return Leader{}, fmt.Errorf("%s: %w: without them, its new leader cannot tell what is committed", t.Key, replica.ErrNotEnoughReplicas)
	}
	return Leader{}, nil
}

func (t *Tracker) await(ctx context.Context, settled bool) (Leader, error) {
	if l, err := t.Current(settled); l.Replica != nil || err != nil && !Offline(err) {
		return l, err
	}
	woken := make(chan struct{}, 1)
	defer t.Watch(func() { wake.Offer(woken) })()
	var patience <-chan time.Time
	for {
		l, err := t.Current(settled)
		switch {
		case l.Replica != nil || err != nil && !Offline(err):
			return l, err
		case err == nil:
			patience = nil
		case patience == nil:
			patience = time.After(offlinePatience)
		}
		select {
		case <-woken:
		case <-patience:
			return Leader{}, err
		case <-ctx.Done():
			return Leader{}, errors.Join(fmt.Errorf("%s: waiting for a leader: %w", t.Key, ctx.Err()), err)
		}
	}
}

// Do runs a call on the leader. If the leader changes meanwhile, it runs the call again on the next.
func (t *Tracker) Do(ctx context.Context, call func(Leader) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if t.Refresh != nil {
		t.Refresh()
	}
	for {
		l, err := t.await(ctx, true)
		if err != nil {
			return err
		}
		if err = call(l); t.StillLeads(l) {
			return err
		}
	}
}

// StillLeads reports whether l has not been replaced, so that a result from it stands.
func (t *Tracker) StillLeads(l Leader) bool {
	now, _ := t.Current(false) // with an error there is no leader, and the next call gives it again
	return now.same(l)
}
