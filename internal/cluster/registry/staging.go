package registry

import "context"

// CreateStaged creates a topic that users cannot see until EndStaging. It is [log.ErrConflict] if the name is taken.
func (r *Registry) CreateStaged(ctx context.Context, name string, partitions int) error {
	return r.controller.CreateStaged(ctx, r, name, partitions)
}

// EndStaging shows a staged topic, or drops it.
func (r *Registry) EndStaging(ctx context.Context, name string, publish bool) error {
	return r.Submit(ctx, func(e *Edit) error {
		switch t := e.Topics[name]; {
		case t == nil || !t.Staged:
		case publish:
			e.Alter(name, func(t *Topic) { t.Staged = false })
		default:
			e.Delete(name)
		}
		return nil
	})
}
