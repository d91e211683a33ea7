package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// endPatience bounds the last step of Stage. A topic that it cannot drop stays hidden, and goes at the next start.
const endPatience = 30 * time.Second

// CanStage says why Stage would refuse a name.
func (e *Engine) CanStage(name string) error {
	if err := errors.Join(e.Err(), registry.CheckName(name)); err != nil {
		return err
	}
	if e.Topics()[name] != nil {
		return fmt.Errorf("%w: the topic exists", log.ErrConflict)
	}
	return nil
}

// Stage makes a topic that users see only once fill has succeeded and all of it is on disk. While fill runs,
// appends are not synced, and take batches of any size.
func (e *Engine) Stage(ctx context.Context, name string, partitions int, fill func(*Topic) error) error {
	if err := errors.Join(ctx.Err(), e.CanStage(name)); err != nil {
		return err
	}
	err := e.Registry.CreateStaged(ctx, name, partitions)
	if errors.Is(err, log.ErrConflict) { // the staged topic is somebody else's
		return err
	}
	if err == nil {
		err = e.fillStaged(ctx, name, fill)
	}
	// From here on an ended context must not leave it open whether the topic exists.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
	defer cancel()
	if err == nil {
		// The commit point. After a crash before it, the next start drops the topic.
		if err = e.Registry.EndStaging(ctx, name, true); err == nil {
			return nil
		}
	}
	if e.Registry.EndStaging(ctx, name, false) == nil {
		_ = e.Brokers.Settle(ctx, name) // it only waits for the files to go
	}
	return err
}

func (e *Engine) fillStaged(ctx context.Context, name string, fill func(*Topic) error) error {
	t := e.Topics()[name]
	if err := cmp.Or(e.Brokers.Settle(ctx, name), e.Brokers.CreationFailure(name)); err != nil {
		return err
	}
	final := t.State().Settings
	loading := final
	loading.Sync, loading.MaxBatchBytes = log.SyncNever(), record.MaxBatchBytes
	if err := e.alterStaged(ctx, t, func(m *registry.Topic) { m.Settings, m.EverLazy = loading, true }); err != nil {
		return err
	}
	before := t.State().Topic.Partitions
	if err := fill(t); err != nil {
		return err
	}
	if err := e.alterStaged(ctx, t, func(m *registry.Topic) { m.Settings = final }); err != nil {
		return err
	}
	everywhere := true
	for n, p := range t.State().Partitions {
		synced, err := p.syncISR()
		if err != nil {
			return err
		}
		// A new leader may lack records that were not synced, and they would pass for a gap.
		if p.Replicas.State().Epoch != before[n].Epoch {
			return fmt.Errorf("%s: %w: its leader changed while it was being filled", p, log.ErrFenced)
		}
		everywhere = everywhere && synced == final.Replicas
	}
	return e.alterStaged(ctx, t, func(m *registry.Topic) { m.EverLazy = !everywhere || final.Sync.Lazy() })
}

func (e *Engine) alterStaged(ctx context.Context, t *Topic, change func(*registry.Topic)) error {
	err := e.Registry.Submit(ctx, func(edit *registry.Edit) error {
		if m := edit.Topics[t.Name]; m == nil || m.ID != t.ID {
			return fmt.Errorf("topic %q: %w", t.Name, log.ErrNotFound)
		}
		edit.Alter(t.Name, change)
		return nil
	})
	if err != nil {
		return err
	}
	return e.Brokers.Settle(ctx, t.Name)
}

// syncISR syncs every in-sync replica, and returns their number.
func (p *Partition) syncISR() (int, error) {
	members := p.Replicas.State().ISR
	for _, id := range members {
		r := p.Replicas.Replica(id)
		if r == nil {
			return 0, fmt.Errorf("%s: %w: an in-sync replica has gone", p, log.ErrFenced)
		}
		if err := r.Log().Sync(); err != nil {
			return 0, err
		}
	}
	return len(members), nil
}
