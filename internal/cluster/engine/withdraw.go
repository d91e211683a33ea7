package engine

import (
	"context"
	"errors"

	"github.com/partlog/partlog/internal/cluster/registry"
)

// A topic's use changes once. So one that a caller may have written to is never deleted because its creation failed.
const (
	unused int32 = iota
	handedOut
	withdrawn // it is hidden, and on its way to being deleted
)

// handOut reports whether a caller may have the topic.
func (t *Topic) handOut() bool {
	if t.use.Load() == unused {
		t.use.CompareAndSwap(unused, handedOut)
	}
	return t.visible()
}

func (t *Topic) visible() bool { return t.State().Visible() && t.use.Load() != withdrawn }

// WithdrawIfFailed returns why a new topic's folders could not be made, or nil. It then deletes the topic, unless
// another caller has it already.
func (e *Engine) WithdrawIfFailed(ctx context.Context, name string) error {
	t, err := e.Topics()[name], e.Brokers.CreationFailure(name)
	if err == nil || t == nil || !t.use.CompareAndSwap(unused, withdrawn) {
		return err
	}
	return errors.Join(err, e.DeleteWithdrawn(ctx, name))
}

// DeleteWithdrawn frees a name whose topic was withdrawn. It comes before a creation, since the first try may have failed.
func (e *Engine) DeleteWithdrawn(ctx context.Context, name string) error {
	t := e.Topics()[name]
	if t == nil || t.use.Load() != withdrawn {
		return nil
	}
	err := e.Registry.Submit(ctx, func(edit *registry.Edit) error {
		if now := edit.Topics[name]; now != nil && now.ID == t.ID {
			edit.Delete(name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return e.Settle(ctx, name)
}
