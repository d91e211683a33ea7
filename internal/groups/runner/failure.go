package runner

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// The headers that a dead letter gains. Numbers are in decimal.
const (
	HeaderTopic     = "partlog-topic"
	HeaderPartition = "partlog-partition"
	HeaderOffset    = "partlog-offset"
	HeaderAttempts  = "partlog-attempts"
	HeaderError     = "partlog-error"
)

// maxErrorBytes keeps an error's text from making a letter too large.
const maxErrorBytes = 4096

// afterError decides what follows an attempt whose handler has returned an error.
func (r *Runner) afterError(w *worker, err error) outcome {
	if later, ok := errors.AsType[laterError](err); ok && !isPermanent(err) {
		return outcome{kind: postponed, delay: time.Until(later.at)}
	}
	return r.afterFailure(w, err)
}

// afterFailure decides what follows a failed attempt. It runs under no lock.
func (r *Runner) afterFailure(w *worker, err error) (o outcome) {
	defer func() {
		if p := recover(); p != nil {
			o = r.giveUp(w, fmt.Errorf("in Backoff or a method of the handler's error: %w", r.panicked(p)))
		}
	}()
	w.failAttempt()
	permanent := isPermanent(err)
	switch {
	case w.lane.ctx.Err() != nil || wake.Received(r.config.Closed):
		return outcome{kind: interrupted}
	case r.fetching.Err() != nil && (!permanent || errors.Is(err, context.Canceled)):
		// Whatever the handler depends on may be shutting down too.
		return outcome{kind: interrupted}
	case !permanent && (r.config.MaxAttempts == 0 || w.attempt < r.config.MaxAttempts):
		r.logFailure("record failed, and will be retried", w, err)
		return outcome{kind: retry, delay: r.config.Backoff(w.attempt, err)}
	case r.config.DeadLetter == "":
		return r.giveUp(w, err)
	}
	r.logFailure("record failed for good, and goes to the dead-letter topic", w, err)
	return r.storeDeadLetter(w, err)
}

// storeDeadLetter goes on trying until the letter is stored, or is ready to be stored with the next commit.
func (r *Runner) storeDeadLetter(w *worker, cause error) outcome {
	letter := Letter(w.record, w.attempt, cause)
	ctx, cancel := context.WithCancel(w.lane.ctx)
	defer cancel()
	defer context.AfterFunc(r.fetching, cancel)()
	for try := 1; ; try++ {
		err := r.writeOrRoute(w, letter)
		switch {
		case err == nil:
			return outcome{kind: handled, buried: true}
		case w.lane.ctx.Err() != nil:
			return outcome{kind: interrupted}
		case isPermanent(err):
			return r.giveUp(w, fmt.Errorf("%w; dead-letter topic %q refused it: %w", cause, r.config.DeadLetter, err))
		}
		r.logFailure("dead letter failed, and will be retried", w, err)
		if wake.Sleep(ctx, backoff(try)) != nil {
			return outcome{kind: interrupted}
		}
	}
}

// Letter returns a failed record's dead letter. If the record was a letter already, its headers give way to the new ones.
func Letter(failed record.Record, attempts int, cause error) record.Record {
	text := cause.Error()
	if len(text) > maxErrorBytes {
		text = strings.ToValidUTF8(text[:maxErrorBytes], "")
	}
	kept := slices.DeleteFunc(slices.Clone(failed.Headers), func(h record.Header) bool {
		return slices.Contains([]string{HeaderTopic, HeaderPartition, HeaderOffset, HeaderAttempts, HeaderError}, h.Key)
	})
	return record.Record{Key: failed.Key, Value: failed.Value, Headers: append(kept,
		record.Header{Key: HeaderTopic, Value: []byte(failed.Topic)},
		record.Header{Key: HeaderPartition, Value: []byte(strconv.Itoa(failed.Partition))},
		record.Header{Key: HeaderOffset, Value: strconv.AppendInt(nil, failed.Offset, 10)},
		record.Header{Key: HeaderAttempts, Value: []byte(strconv.Itoa(attempts))},
		record.Header{Key: HeaderError, Value: []byte(text)},
	)}
}

// writeOrRoute writes an ordinary letter before its record counts as handled, so a crash in between repeats it.
func (r *Runner) writeOrRoute(w *worker, letter record.Record) error {
	if r.lettersAreOutputs() {
		return r.config.RouteLetter(w.lane.ctx, letter, &w.emitted)
	}
	err := r.source.DeadLetter(w.lane.ctx, letter)
	if err == nil {
		r.config.Counts.DeadLetters.Add(1)
	}
	return err
}

func (r *Runner) giveUp(w *worker, err error) outcome {
	at := w.record.Location
	return outcome{kind: fatal, err: fmt.Errorf("group %q: topic %q partition %d offset %d failed on attempt %d: %w",
		r.config.Name, at.Topic, at.Partition, at.Offset, w.attempt, err)}
}

// panicked turns a recovered value into an error, and logs the stack that led to it.
func (r *Runner) panicked(value any) error {
	r.config.Logger.Error("panic in a consumer callback", "group", r.config.Name, "panic", value, "stack", string(debug.Stack()))
	if err, ok := value.(error); ok {
		return fmt.Errorf("panic: %w", err)
	}
	return fmt.Errorf("panic: %v", value)
}

func (r *Runner) logFailure(message string, w *worker, err error) {
	at := w.record.Location
	r.config.Logger.Warn(message, "group", r.config.Name, "topic", at.Topic, "partition", at.Partition,
		"offset", at.Offset, "attempt", w.attempt, "error", err)
}
