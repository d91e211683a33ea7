package leader

import (
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/internal/storage/derived"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/log"
)

// readOnlyPatience is how long a reader in another process waits for a transaction, whose writer may have died.
const readOnlyPatience = 2 * time.Second

// AnyProducer makes AwaitOutcome wait for every transaction that began at or before the offset.
const AnyProducer = -1

// Stored is a run of batches as the log has them, markers and aborted records included.
type Stored struct {
	Batches []byte
	Next    int64 // where to go on
	Epoch   int32 // of a position at Next

	First, HighWatermark int64
	producers.View       // has the last stable offset
}

// Aborted returns the aborted transactions that have records among the batches, in the order of their First.
func (s *Stored) Aborted() []producers.Aborted { return s.AbortedIn(s.Batches) }

// Seam returns the seam of the leader's log.
func (l Leader) Seam() *derived.Seam { return hidden.Of(l.Log()).Seam() }

// Outcomes returns what has become of the transactions below the high watermark.
func (l Leader) Outcomes() producers.View { return l.Seam().View(l.HighWatermark) }

// AwaitOutcome waits until the transaction that holds a producer's batch is decided.
func (t *Tracker) AwaitOutcome(ctx context.Context, producer, offset int64) error {
	var woken chan struct{}
	var patience <-chan time.Time
	for {
		var blocker producers.Transaction
		var open bool
		if err := t.Do(ctx, func(l Leader) error {
			outcomes := l.Outcomes()
			blocker, open = outcomes.Blocker(producer, offset)
			return nil
		}); err != nil || !open {
			return err
		}
		if woken == nil {
			woken = make(chan struct{}, 1)
			defer t.Watch(func() { wake.Offer(woken) })()
			if t.Refresh != nil {
				patience = time.After(readOnlyPatience)
			}
			continue
		}
		select {
		case <-woken:
		case <-patience:
			return fmt.Errorf("%s: %w: %s is still open, and only a cluster that is open for writing can settle it", t.Key, log.ErrConflict, blocker)
		case <-ctx.Done():
			return fmt.Errorf("%s: waiting for %s: %w", t.Key, blocker, ctx.Err())
		}
	}
}
