package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
)

type produceCommand struct {
	topicArgs
	File         string  `arg:"" optional:"" default:"-" help:"One value a line, or with --json one record a line. Default: standard input."`
	Partitions   *int    `placeholder:"N" help:"How many a new topic gets, and one that exists must have. Default for a new one: 1."`
	KeySeparator *string `short:"K" placeholder:"SEP" help:"Each line is a key, then this, then the value. Escapes such as \\t are read."`
}

func (cmd produceCommand) format(json bool) (lineFormat, error) {
	switch {
	case cmd.KeySeparator == nil:
		return lineFormat{json: json}, nil
	case json:
		return lineFormat{}, errors.New(`--key-separator is for plain lines; with --json, a record has a "key"`)
	}
	separator, err := strconv.Unquote(`"` + *cmd.KeySeparator + `"`)
	if err != nil || !strings.Contains(*cmd.KeySeparator, `\`) {
		separator = *cmd.KeySeparator
	}
	if separator == "" || strings.Contains(separator, "\n") {
		return lineFormat{}, errors.New("--key-separator must be one or more characters within a line")
	}
	return lineFormat{keySeparator: []byte(separator)}, nil
}

type produced struct {
	Topic   string `json:"topic"`
	Written int64  `json:"written"`
}

func (p produced) text() string {
	return fmt.Sprintf("wrote %s to %s", counted(p.Written, "record"), p.Topic)
}

func (cmd produceCommand) Run(ctx context.Context, c *console) error {
	// Mistakes in the arguments are told before any wait for input.
	if err := registry.CheckName(cmd.Topic); err != nil {
		return err
	}
	var config partlog.TopicConfig
	if cmd.Partitions != nil {
		if config.Partitions = *cmd.Partitions; config.Partitions < 1 {
			return fmt.Errorf("--partitions is %d, but must be at least 1", config.Partitions)
		}
	}
	format, err := cmd.format(c.json)
	if err != nil {
		return err
	}
	from := c.in
	if cmd.File != "-" {
		file, err := os.Open(cmd.File)
		if err != nil {
			return err
		}
		defer file.Close()
		from = file
	}
	running, halt := context.WithCancelCause(ctx)
	defer halt(nil)
	in, tally := newInput(running, from, format), &tally{halt: halt}
	if in.advance(); in.err != nil && !errors.Is(in.err, io.EOF) {
		return tally.report(in)
	}
	if first := strings.TrimSpace(string(in.record.Value)); !c.json && cmd.KeySeparator == nil && (first == "{" || first == "[") {
		c.note("each line becomes a record of its own; %s", prettyAdvice)
	}
	return cmd.useOrCreate(c, func(cluster *partlog.Cluster) error {
		isNew := !slices.Contains(cluster.Topics(), cmd.Topic)
		if _, err := cluster.EnsureTopic(ctx, cmd.Topic, config); err != nil {
			return err
		}
		stop := func() {}
		if cmd.File != "-" || !c.inTerminal {
			stop = c.showProgress("producing", &tally.written)
		}
		err := cmp.Or(cmd.send(running, cluster, in, tally), tally.report(in))
		stop()
		if err == nil {
			return c.print(produced{cmd.Topic, tally.written.Load()})
		}
		if isNew && tally.written.Load() == 0 && tally.unknown == 0 {
			_ = cluster.DeleteTopic(context.WithoutCancel(ctx), cmd.Topic) // the first error matters more
		}
		return err
	})
}

// send goes on until the input ends or something fails, and then waits for the outcome of all that it has sent.
func (cmd produceCommand) send(ctx context.Context, cluster *partlog.Cluster, in *input, t *tally) error {
	d, err := describe(cluster, cmd.Topic)
	if err != nil {
		return err
	}
	const leastBuffer = 32 << 20
	producer, err := cluster.NewProducer(partlog.ProducerConfig{BufferBytes: max(leastBuffer, d.MaxBatchBytes)})
	if err != nil {
		return err
	}
	for in.err == nil {
		if in.err = producer.Send(ctx, cmd.Topic, in.record, t.done(in.line)); in.err == nil {
			in.advance()
		}
	}
	return producer.Close(context.WithoutCancel(ctx))
}

// A tally counts what became of the lines that were sent.
type tally struct {
	halt    context.CancelCauseFunc
	written atomic.Int64

	mu          sync.Mutex
	unknown     int
	failedLine  int // the first
	failure     error
	lastWritten int
}

func (t *tally) done(line int) func(partlog.Location, error) {
	return func(_ partlog.Location, err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if err == nil {
			t.written.Add(1)
			t.lastWritten = max(t.lastWritten, line)
			return
		}
		if errors.Is(err, partlog.ErrUnknownOutcome) {
			t.unknown++
		}
		if t.failure == nil || line < t.failedLine {
			t.failedLine, t.failure = line, err
		}
		t.halt(err)
	}
}

// report names the first line that was not written, if there is one.
func (t *tally) report(in *input) error {
	line, err := in.line, in.err
	if t.failure != nil {
		line, err = t.failedLine, t.failure
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	outcome := counted(t.written.Load(), "record") + " written"
	if t.lastWritten > line {
		outcome += ", some from later lines"
	}
	if t.unknown > 0 {
		outcome += fmt.Sprintf(", and %d that may have been", t.unknown)
	}
	return fmt.Errorf("line %d: %w; %s", line, err, outcome)
}
