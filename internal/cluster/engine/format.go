package engine

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/registry"
)

// UseFormat2 comes before the first write of anything lasting that the release of format 1 would misread. From then on
// that release refuses the folder. It costs nothing after the first call.
func (e *Engine) UseFormat2(ctx context.Context) error {
	if e.Registry.View().Format2 {
		return nil
	}
	if err := e.Brokers.CheckWritable(ctx); err != nil {
		return err
	}
	if err := e.Format.Set(2); err != nil {
		return err
	}
	return e.Registry.Submit(ctx, func(edit *registry.Edit) error {
		edit.UseFormat2()
		return nil
	})
}
