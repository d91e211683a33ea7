package replica

import (
	"context"
	"errors"
	"time"

	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

type hiddenInside = hidden.Field[inside]

// inside is what the project's own packages may ask of a replica.
type inside struct{ replica *Replica }

// AppendDurable is Append for a batch that is committed only once every in-sync replica has synced it, under any policy.
func (in inside) AppendDurable(ctx context.Context, b record.Batch, to log.Target) (first int64, err error) {
	r := in.replica
	t := r.expectDurable(to.Epoch)
	first, err = r.Append(ctx, b, to)
	switch {
	case t == nil:
	case first < 0 && errors.Is(err, log.ErrUnknownOutcome): // it is still being written
		go func() {
			r.writer.AwaitWrites()
			r.syncDurable(t)
		}()
	default:
		r.syncDurable(t)
	}
	return first, err
}

// expectDurable returns nil if the policy asks for the sync anyway, or if the append will be refused.
func (r *Replica) expectDurable(epoch int32) *term {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.term; t != nil && t.Epoch == epoch && t.Sync.Lazy() {
		t.isr.ExpectDurable()
		return t
	}
	return nil
}

func (r *Replica) syncDurable(t *term) {
	r.update(func(current *term, now time.Time) {
		if current == t {
			t.isr.AppendedDurable(r.progress(), now)
			r.news.Broadcast()
		}
	})
	r.writer.SyncSoon()
}

// awaitsOwnSync reports whether commits wait for a sync that the policy would not make.
func (r *Replica) awaitsOwnSync(t *term) bool {
	return t.Sync.Lazy() && t.isr.MustSync(r.progress())
}
