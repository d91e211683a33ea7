package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
)

type groupsCommand struct {
	clusterArg
	Group string `arg:"" optional:"" help:"Show only this group, with its unfinished and waiting records."`
}

const groupHeading = "GROUP\tTOPIC\tPARTITION\tFIRST\tCOMMITTED\tEND\tLAG"

type groupRow struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	First     int64  `json:"first"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
}

func (r groupRow) text() string {
	group := r.Group
	if strings.ContainsAny(group, " \t") {
		group = strconv.Quote(group)
	}
	return fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%d\t%d", group, r.Topic, r.Partition, r.First, r.Committed, r.End, r.Lag)
}

func groupRows(ctx context.Context, cluster *partlog.Cluster, group string) (rows []groupRow, err error) {
	offsets, err := cluster.GroupOffsets(ctx, group)
	for _, o := range offsets {
		rows = append(rows, groupRow{group, o.Topic, o.Partition, o.First, o.Committed, o.End, max(0, o.End-max(o.Committed, o.First))})
	}
	return rows, err
}

func existingGroupRows(ctx context.Context, cluster *partlog.Cluster, group string) ([]groupRow, error) {
	rows, err := groupRows(ctx, cluster, group)
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("group %q: %w", group, partlog.ErrNotFound)
	}
	return rows, err
}

func (cmd groupsCommand) Run(ctx context.Context, c *console) error {
	return cmd.use(c, reading, func(cluster *partlog.Cluster) error {
		if cmd.Group != "" {
			rows, err := existingGroupRows(ctx, cluster, cmd.Group)
			if err == nil {
				err = printTable(c, groupHeading, rows)
			}
			if err != nil {
				return err
			}
			return printUnfinished(ctx, c, cluster, cmd.Group)
		}
		// Stats cannot fail, so commits that are unreadable would look like none. Asking for any group tells.
		if _, err := cluster.GroupOffsets(ctx, "any"); err != nil {
			return err
		}
		var all []groupRow
		for _, group := range slices.Sorted(maps.Keys(cluster.Stats().GroupLag)) {
			rows, err := groupRows(ctx, cluster, group)
			if err != nil {
				return err
			}
			all = append(all, rows...)
		}
		return printTable(c, groupHeading, all)
	})
}

type seekCommand struct {
	clusterArg
	Group     string `arg:"" help:"The group's name. It is created if it is missing."`
	Topic     string `arg:"" help:"The topic's name."`
	To        place  `arg:"" help:"${place}"`
	Partition *int   `placeholder:"N" help:"Move only this partition's commit."`
}

func (cmd seekCommand) Run(ctx context.Context, c *console) error {
	return topicArgs{cmd.clusterArg, cmd.Topic}.useTopic(c, writing, func(cluster *partlog.Cluster, topic *partlog.Topic) error {
		before, err := cluster.GroupOffsets(ctx, cmd.Group)
		if err != nil {
			return err
		}
		readsTopic := slices.ContainsFunc(before, func(o partlog.GroupOffset) bool { return o.Topic == cmd.Topic })
		to, err := cmd.start(ctx, topic, readsTopic)
		if err == nil {
			err = cluster.SeekGroup(ctx, cmd.Group, cmd.Topic, to)
		}
		if err != nil {
			return cmd.To.explain(err)
		}
		if len(before) == 0 {
			c.note("created group %q, which did not exist", cmd.Group)
		} else if !readsTopic {
			c.note("group %q had no commits in topic %q until now", cmd.Group, cmd.Topic)
		}
		rows, err := groupRows(ctx, cluster, cmd.Group)
		if err != nil {
			return err
		}
		return printTable(c, groupHeading, slices.DeleteFunc(rows, func(r groupRow) bool { return r.Topic != cmd.Topic }))
	})
}

// start keeps the other partitions' commits where they are, even out of range, so that the group still hears of its gaps.
func (cmd seekCommand) start(ctx context.Context, topic *partlog.Topic, readsTopic bool) (partlog.Start, error) {
	if cmd.Partition == nil {
		return cmd.To.start, cmd.To.fitsAll(topic)
	}
	p, err := topic.Partition(*cmd.Partition)
	if err != nil {
		return partlog.Start{}, err
	}
	offset, err := cmd.To.offsetIn(ctx, p)
	if err != nil {
		return partlog.Start{}, err
	}
	start := partlog.From(partlog.Position{Partition: *cmd.Partition, Offset: offset})
	hidden.Of(&start).OnlyListed = readsTopic
	return start, nil
}
