package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/partlog/partlog"
)

type deleteCommand struct {
	clusterArg
	Topic string `arg:"" optional:"" help:"The topic's name."`
	Group string `placeholder:"GROUP" help:"Delete this group's commits, and no topic."`
	consent
}

type deleted struct {
	Topic string `json:"topic,omitempty"`
	Group string `json:"group,omitempty"`
}

func (d deleted) text() string {
	if d.Group != "" {
		return "deleted group " + d.Group
	}
	return "deleted topic " + d.Topic
}

func (cmd deleteCommand) Validate() error {
	if (cmd.Topic == "") == (cmd.Group == "") {
		return errors.New("give either a topic or --group")
	}
	return nil
}

func (cmd deleteCommand) Run(ctx context.Context, c *console) error {
	return cmd.use(c, writing, func(cluster *partlog.Cluster) error {
		remove := cmd.deleteTopic
		if cmd.Group != "" {
			remove = cmd.deleteGroup
		}
		if err := remove(ctx, c, cluster); err != nil {
			return err
		}
		return c.print(deleted{cmd.Topic, cmd.Group})
	})
}

func (cmd deleteCommand) deleteTopic(ctx context.Context, c *console, cluster *partlog.Cluster) error {
	if _, err := cluster.Topic(cmd.Topic); err != nil {
		return err
	}
	question := fmt.Sprintf("Delete topic %q and all its records, %d bytes?", cmd.Topic, cluster.Stats().Topics[cmd.Topic].Bytes)
	if err := cmd.confirm(ctx, c, question); err != nil {
		return err
	}
	return cluster.DeleteTopic(ctx, cmd.Topic)
}

func (cmd deleteCommand) deleteGroup(ctx context.Context, c *console, cluster *partlog.Cluster) error {
	rows, err := existingGroupRows(ctx, cluster, cmd.Group)
	if err != nil {
		return err
	}
	if err := cmd.confirm(ctx, c, fmt.Sprintf("Delete group %q and its commits in %s?", cmd.Group, counted(len(rows), "partition"))); err != nil {
		return err
	}
	if err := cluster.DeleteGroup(ctx, cmd.Group); err != nil {
		return err
	}
	for _, name := range cluster.Topics() {
		d, err := describe(cluster, name)
		if err == nil && slices.Contains(d.UntilConsumedBy, cmd.Group) {
			c.note("topic %q still keeps its records for group %q; alter --until-consumed-by changes that", name, cmd.Group)
		}
	}
	return nil
}
