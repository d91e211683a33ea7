package main

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/partlog/partlog"
)

type readCommand struct {
	topicArgs
	From      place   `default:"earliest" placeholder:"START" help:"${place}"`
	Last      *int64  `placeholder:"N" help:"Begin with each partition's last N records, or with --key those of that key."`
	Follow    bool    `help:"Then wait for more, until interrupted."`
	Partition *int    `placeholder:"N" help:"Read only this partition."`
	Key       *string `placeholder:"KEY" help:"Print only the records with this key."`
	SkipGaps  bool    `help:"If records are deleted before they are read, say so on stderr and go on."`
}

func (cmd readCommand) Validate() error {
	if cmd.Last != nil && *cmd.Last < 0 {
		return fmt.Errorf("--last is %d, but must be at least 0", *cmd.Last)
	}
	return nil
}

// A source is a topic or a partition.
type source interface {
	Read(context.Context, partlog.Start) iter.Seq2[partlog.Record, error]
	TailBatches(context.Context, partlog.Start, int) iter.Seq2[[]partlog.Record, error]
}

func (cmd readCommand) Run(ctx context.Context, c *console) error {
	err := cmd.useTopic(c, reading, func(_ *partlog.Cluster, topic *partlog.Topic) error {
		from, err := cmd.source(topic)
		if err != nil {
			return err
		}
		if cmd.Last != nil || cmd.SkipGaps {
			return cmd.readByPosition(ctx, c, topic, from)
		}
		if cmd.Follow {
			return cmd.follow(ctx, c, from, cmd.From.start, positions{})
		}
		for r, err := range cmd.candidates(ctx, from) {
			if err == nil {
				err = cmd.printRecord(c, &r)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if _, deleted := overtaken(err); deleted {
		err = fmt.Errorf("%w; --skip-gaps goes on past them", err)
	}
	return cmd.From.explain(err)
}

func (cmd readCommand) source(topic *partlog.Topic) (source, error) {
	if cmd.Partition != nil {
		return topic.Partition(*cmd.Partition)
	}
	return topic, cmd.From.fitsAll(topic)
}

// overtaken returns the gap of a reader whose next records have been deleted.
func overtaken(err error) (*partlog.GapError, bool) {
	gap, ok := errors.AsType[*partlog.GapError](err)
	return gap, ok && errors.Is(gap, partlog.ErrOutOfRange) && gap.From < gap.To
}

// follow keeps next up to date, so that it can be called again after a gap.
func (cmd readCommand) follow(ctx context.Context, c *console, from source, start partlog.Start, next positions) error {
	for records, err := range from.TailBatches(ctx, start, 1000) {
		if ctx.Err() != nil { // its ordinary end
			return nil
		}
		for i := 0; i < len(records) && err == nil; i++ {
			err = cmd.printRecord(c, &records[i])
			next[records[i].Partition] = records[i].Next()
		}
		if err == nil {
			err = c.out.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type recordLine struct {
	Partition int `json:"partition"`
	recordJSON
}

func (r recordLine) text() string { return string(r.Value) }

// printRecord leaves out other keys' records, and gives a file or a pipe the value's own bytes.
func (cmd readCommand) printRecord(c *console, r *partlog.Record) error {
	if !cmd.wants(r) {
		return nil
	}
	if c.json || c.outTerminal {
		return c.print(recordLine{r.Partition, toJSON(r)})
	}
	if _, err := c.out.Write(r.Value); err != nil {
		return err
	}
	return c.out.WriteByte('\n')
}
