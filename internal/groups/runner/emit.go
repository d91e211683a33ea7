package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/record"
)

const (
	// attemptBlock is how many contexts are allocated at once.
	attemptBlock = 128
	// maxOutputBytes is how much may wait to be stored before the lanes that it belongs to pause.
	maxOutputBytes = 32 << 20
	outputOverhead = 200 // for each record
)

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
	w, r := a.worker, a.worker.runner
	if r.config.Outputs == nil {
		return fmt.Errorf("group %q: %w: Emit needs a partlog cluster with its own offset store", r.config.Name, errors.ErrUnsupported)
	}
	var few [2]output.Output
	outputs, err := r.config.Outputs.Route(few[:0], topic, records)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.emits = true; w.ctx != a {
		err = fmt.Errorf("%w: the handler has returned", record.ErrInvalid)
	} else if err == nil {
		err = w.emitted.Add(outputs)
	}
	if err != nil {
		return fmt.Errorf("group %q: Emit: %w", r.config.Name, err)
	}
	return nil
}

// lettersAreOutputs reports whether a dead letter is stored in one transaction with the finishing of its record.
func (r *Runner) lettersAreOutputs() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.emits || r.config.DurableRetries
}

// emitting is the outputs of a lane's finished records. They go with its next commit, which is the first to pass those.
type emitting struct {
	unsent, sent pendingOutputs // sent are in the commit under way
}

type pendingOutputs struct {
	outputs []output.Output
	bytes   int
	letters int64
}

// queueOutputs takes what a finished record has left to write.
func (l *Lane) queueOutputs(w *worker, o outcome) {
	outputs := w.emitted.Outputs
	if o.buried {
		outputs = o.letter
		l.unsent.letters += int64(len(outputs))
	}
	if len(outputs) == 0 {
		return
	}
	bytes := 0
	for i := range outputs {
		bytes += outputs[i].Size + outputOverhead
	}
	l.unsent.outputs, l.unsent.bytes = append(l.unsent.outputs, outputs...), l.unsent.bytes+bytes
	l.runner.outputBytes += bytes
	l.saveNow()
}

// overflows reports whether the lane must start no record until its outputs are stored.
func (l *Lane) overflows() bool {
	return l.runner.outputBytes >= maxOutputBytes && l.unsent.bytes+l.sent.bytes > 0
}

func (l *Lane) sendOutputs() []output.Output {
	l.sent, l.unsent = l.unsent, pendingOutputs{}
	return l.sent.outputs
}

// settleOutputs follows a commit. One that has failed has written nothing.
func (l *Lane) settleOutputs(stored bool) {
	if stored {
		l.runner.config.Counts.DeadLetters.Add(l.sent.letters)
	}
	if stored || l.closed {
		l.runner.outputBytes -= l.sent.bytes
	} else {
		l.unsent = pendingOutputs{append(l.sent.outputs, l.unsent.outputs...), l.sent.bytes + l.unsent.bytes, l.sent.letters + l.unsent.letters}
	}
	l.sent = pendingOutputs{}
}
