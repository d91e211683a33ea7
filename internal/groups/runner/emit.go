package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/record"
)

// attemptBlock is how many contexts are allocated at once.
const attemptBlock = 128

// An attempt is a handler's context. None is used twice, so Emit can tell one that has returned.
type attempt struct {
	context.Context
	worker *worker
	number int
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// Attempt counts a handler's tries at its record, from 1. Outside a handler it is 0.
func Attempt(ctx context.Context) int {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return a.number
	}
	return 0
}

// beginAttempt makes the context for the worker's job.
func (w *worker) beginAttempt() {
	if len(w.spare) == 0 {
		w.spare = make([]attempt, attemptBlock)
	}
	w.ctx, w.spare = &w.spare[0], w.spare[1:]
	*w.ctx = attempt{w.lane.ctx, w, w.attempt}
}

// Emit queues records that are written if and only if this attempt finishes its record.
func Emit(ctx context.Context, topic string, records []record.Record) error {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if !ok {
		return fmt.Errorf("Emit: %w: the context is not a handler's", record.ErrInvalid)
	}
	r := a.worker.runner
	if r.config.Outputs == nil {
		return fmt.Errorf("group %q: %w: Emit needs a partlog cluster with its own offset store", r.config.Name, errors.ErrUnsupported)
	}
	routed := false
	err := r.config.Outputs.Route(topic, records, func(outputs *output.List) error {
		routed = true
		return a.keep(outputs)
	})
	if !routed {
		err = cmp.Or(a.keep(new(output.List)), err)
	}
	if err != nil {
		return fmt.Errorf("group %q: Emit: %w", r.config.Name, err)
	}
	return nil
}

func (a *attempt) keep(outputs *output.List) error {
	w, r := a.worker, a.worker.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.emits = true; w.ctx != a {
		return fmt.Errorf("%w: the handler has returned", record.ErrInvalid)
	}
	return w.emitted.Add(outputs)
}

// failAttempt drops what a handler has emitted, and refuses more. A dead letter may then take its place.
func (w *worker) failAttempt() {
	w.runner.mu.Lock()
	defer w.runner.mu.Unlock()
	w.ctx = nil
	w.emitted.Reset()
}

// lettersAreOutputs reports whether a dead letter is stored in one transaction with the finishing of its record.
func (r *Runner) lettersAreOutputs() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.emits || r.config.DurableRetries
}
