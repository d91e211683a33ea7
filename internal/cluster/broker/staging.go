package broker

import (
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

// A TopicHandle is to a topic what a Handle is to a cluster.
type TopicHandle struct{ of *Topic }

func (h TopicHandle) handledTopic() *Topic { return h.of }

// HandledTopic is whatever embeds a TopicHandle.
type HandledTopic interface{ handledTopic() *Topic }

// Handle returns the topic's TopicHandle.
func (t *Topic) Handle() TopicHandle { return TopicHandle{t} }

// TopicOf returns what is behind a user's topic.
func TopicOf(t HandledTopic) *Topic { return t.handledTopic() }

// CanStage says why Stage would refuse a name.
func (f *Fleet) CanStage(name string) error {
	if err := errors.Join(f.Err(), registry.CheckName(name)); err != nil {
		return err
	}
	if f.AnyTopic(name) != nil {
		return fmt.Errorf("%w: the topic exists", log.ErrConflict)
	}
	return nil
}

// Stage makes a topic that users see only once fill has succeeded and all of it is on disk. create asks the
// controller for the topic, under the context that it is given. While fill runs, appends are not synced, and take
// batches of any size.
func (f *Fleet) Stage(ctx context.Context, name string, create func(context.Context) error, fill func(*Topic) error) error {
	if err := errors.Join(ctx.Err(), f.CanStage(name)); err != nil {
		return err
	}
	err := create(registry.WithStaging(ctx))
	if errors.Is(err, log.ErrConflict) { // the staged topic is somebody else's
		return err
	}
	if err == nil {
		err = f.fillStaged(ctx, name, fill)
	}
	// From here on an ended context must not leave it open whether the topic exists.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
	defer cancel()
	if err == nil {
		// The commit point. After a crash before it, the next start drops the topic.
		if err = f.Registry.EndStaging(ctx, name, true); err == nil {
			return nil
		}
	}
	if f.Registry.EndStaging(ctx, name, false) == nil {
		_ = f.Settle(ctx, name) // it only waits for the files to go
	}
	return err
}

func (f *Fleet) fillStaged(ctx context.Context, name string, fill func(*Topic) error) error {
	t := f.AnyTopic(name)
	if t == nil || !t.State().Staged {
		return fmt.Errorf("%w: the topic has been created meanwhile", log.ErrConflict)
	}
	if err := f.Trouble(name); err != nil {
		return err
	}
	final := t.State().Settings
	loading := final
	loading.Sync, loading.MaxBatchBytes = log.SyncNever(), record.MaxBatchBytes
	if err := f.alterStaged(ctx, t, func(m *registry.Topic) { m.Settings, m.EverLazy = loading, true }); err != nil {
		return err
	}
	before := t.State().Partitions
	if err := fill(t); err != nil {
		return err
	}
	if err := f.alterStaged(ctx, t, func(m *registry.Topic) { m.Settings = final }); err != nil {
		return err
	}
	everywhere := true
	for n, s := range t.State().Slots {
		synced, err := s.syncISR()
		if err != nil {
			return err
		}
		// A new leader may lack records that were not synced, and they would pass for a gap.
		if s.state.Load().Epoch != before[n].Epoch {
			return fmt.Errorf("%s: %w: its leader changed while it was being filled", s, log.ErrFenced)
		}
		everywhere = everywhere && synced == final.Replicas
	}
	return f.alterStaged(ctx, t, func(m *registry.Topic) { m.EverLazy = !everywhere || final.Sync.Lazy() })
}

func (f *Fleet) alterStaged(ctx context.Context, t *Topic, change func(*registry.Topic)) error {
	err := f.Registry.Submit(ctx, func(e *registry.Edit) error {
		if m := e.Topics[t.Name]; m == nil || m.ID != t.ID {
			return fmt.Errorf("topic %q: %w", t.Name, log.ErrNotFound)
		}
		e.Alter(t.Name, change)
		return nil
	})
	if err != nil {
		return err
	}
	return f.Settle(ctx, t.Name)
}

// syncISR syncs every in-sync replica, and returns their number.
func (s *Slot) syncISR() (int, error) {
	f := s.topic.fleet
	f.mu.Lock()
	isr := s.state.Load().ISR
	var logs []*log.Log
	for _, id := range isr {
		if site := s.siteOn(id); site != nil {
			if h := site.hosted.Load(); h != nil && h.slot == s {
				logs = append(logs, h.Log())
			}
		}
	}
	f.mu.Unlock()
	if len(logs) < len(isr) {
		return 0, fmt.Errorf("%s: %w: an in-sync replica has gone", s, log.ErrFenced)
	}
	for _, l := range logs {
		if err := l.Sync(); err != nil {
			return 0, err
		}
	}
	return len(logs), nil
}
