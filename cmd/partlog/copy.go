package main

import (
	"context"
	"fmt"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/kafka"
)

// copied is what backup, export and import report.
type copied struct {
	verb   string
	Topics []string `json:"topics"`
	To     string   `json:"to"`
	Note   string   `json:"note,omitempty"`
}

func (r copied) text() string {
	what := counted(len(r.Topics), "topic")
	if len(r.Topics) == 1 {
		what = "topic " + r.Topics[0]
	}
	if r.Note != "" {
		return fmt.Sprintf("%s %s to %s; %s", r.verb, what, r.To, r.Note)
	}
	return fmt.Sprintf("%s %s to %s", r.verb, what, r.To)
}

func (c *console) copy(doing string, r *copied, work func() error) error {
	stop := c.showProgress(doing, nil)
	err := work()
	stop()
	if err != nil {
		return err
	}
	return c.print(r)
}

type exportCommand struct {
	topicArgs
	To string `arg:"" help:"A new or empty folder, which gets <topic>-0, <topic>-1 and so on."`
}

func (cmd exportCommand) Run(ctx context.Context, c *console) error {
	return cmd.useTopic(c, reading, func(_ *partlog.Cluster, topic *partlog.Topic) error {
		return c.copy("exporting", &copied{verb: "exported", Topics: []string{cmd.Topic}, To: cmd.To}, func() error { return kafka.Export(ctx, topic, cmd.To) })
	})
}

type importCommand struct {
	topicArgs
	From   []string `arg:"" help:"The folders, one for each partition. They are only read."`
	Create bool     `help:"Create the cluster if it is missing."`
}

func (cmd importCommand) Run(ctx context.Context, c *console) error {
	if err := cmd.findCluster(); err != nil && !cmd.Create {
		return fmt.Errorf("%w; --create makes a cluster in a new or empty folder", err)
	}
	return cmd.useOrCreate(c, func(cluster *partlog.Cluster) error {
		return c.copy("importing", &copied{verb: "imported", Topics: []string{cmd.Topic}, To: cmd.Dir}, func() error { return kafka.Import(ctx, cluster, cmd.Topic, cmd.From...) })
	})
}
