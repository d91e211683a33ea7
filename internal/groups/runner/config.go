package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/partlog/partlog/internal/cluster/budget"
	"github.com/partlog/partlog/internal/groups/output"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/wake"
	"github.com/partlog/partlog/record"
)

// Handler processes one record.
type Handler func(context.Context, record.Record) error

// Source is where records come from, and where progress goes. An error from
// Commit or DeadLetter is retried with backoff, unless it is [Permanent]: that
// ends Run.
type Source interface {
	// Fetch feeds the runner's lanes until ctx ends. It is called once, on Run's goroutine.
	// If it returns sooner, the runner drains and Run returns Fetch's error.
	Fetch(ctx context.Context, r *Runner) error
	// Commit makes progress durable. Calls never overlap, and go on after Fetch has returned.
	// Partitions that turn out to be lost are no error: leave them out, and abandon their lanes.
	// An error must mean that no output is written, unless ctx has ended or it is Permanent. The slice is reused.
	Commit(ctx context.Context, progress []Progress) error
	// DeadLetter durably stores a letter, whose headers are complete. Calls may overlap. A letter
	// that must be written exactly once goes to Config.RouteLetter instead.
	DeadLetter(ctx context.Context, letter record.Record) error
}

// Progress says that everything before Next is finished.
type Progress struct {
	Lane  *Lane
	Lease int64 // as given to Open
	Next  record.Position
	Past  *unfinished.Update // which later records are finished too, if the source Remembers; nil: as before
	// Outputs must be written with this progress or not at all. They come with a Past. nil: none.
	Outputs *output.List
}

// Config holds the fields of the same names in partlog.GroupConfig.
type Config struct {
	Name        string
	Topics      []string
	Workers     int
	MaxAttempts int
	Backoff     func(attempt int, err error) time.Duration
	DeadLetter  string
	Drain       time.Duration

	DurableRetries bool

	// Rereads says that the source serves [Runner.NextReread], so that a record need not stay in memory while it waits.
	Rereads bool
	// Remembers says that it also stores Progress.Past. Otherwise a lane stays within runAhead of its commit.
	Remembers bool
	// Outputs is for a source that Remembers, and serves Emit. nil: it does not.
	Outputs     *output.Router
	RouteLetter func(context.Context, record.Record, *output.Attempt) error
	Budget      *budget.Budget // for a source that Remembers; nil: no limit
	Counts      *Counts        // nil: not wanted

	// Closed ends Run with record.ErrClosed and no draining, for when commits have become impossible. It may be nil.
	Closed <-chan struct{}
	Logger *slog.Logger // nil: silent
}

// Validate lets a source refuse a bad call before it joins a group. Run checks it too.
func (c Config) Validate(h Handler) error {
	invalid := func(problem string) error {
		return fmt.Errorf("group %q: %w: %s", c.Name, record.ErrInvalid, problem)
	}
	switch {
	case c.Name == "":
		return invalid("Name is empty")
	case len(c.Topics) == 0:
		return invalid("Topics is empty")
	case h == nil:
		return invalid("the handler is nil")
	case c.Workers < 0:
		return invalid(fmt.Sprint("Workers is ", c.Workers))
	case c.MaxAttempts < 0:
		return invalid(fmt.Sprint("MaxAttempts is ", c.MaxAttempts))
	case c.Drain < 0:
		return invalid(fmt.Sprint("Drain is ", c.Drain))
	case c.DurableRetries && !c.Remembers:
		return fmt.Errorf("group %q: %w: DurableRetries needs a partlog cluster with its own offset store", c.Name, errors.ErrUnsupported)
	}
	for _, topic := range c.Topics {
		if topic != "" && topic == c.DeadLetter {
			return invalid(fmt.Sprintf("DeadLetter %q is one of Topics, so a failing record would go round for ever", topic))
		}
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Workers = cmp.Or(c.Workers, 1)
	c.Drain = cmp.Or(c.Drain, 30*time.Second)
	c.Counts = cmp.Or(c.Counts, new(Counts))
	if c.Backoff == nil {
		c.Backoff = func(attempt int, _ error) time.Duration { return backoff(attempt) }
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	return c
}

// backoff doubles from 100 ms to a minute, less up to a fifth of jitter.
func backoff(attempt int) time.Duration {
	d := wake.Backoff(attempt-1, 100*time.Millisecond, time.Minute)
	return d - rand.N(d/5)
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks err as not worth retrying. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

func isPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

type laterError struct{ at time.Time }

func (e laterError) Error() string { return "put off until " + e.at.Format(time.RFC3339Nano) }

// Later is a handler's result that asks for the record again at a time.
func Later(t time.Time) error { return laterError{t} }
