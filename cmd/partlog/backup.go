package main

import (
	"context"
	"reflect"

	"github.com/partlog/partlog"
)

const notOneInstant = "the application wrote meanwhile, so this is not one instant: each partition is from a moment " +
	"of its own since the command began, and groups may repeat records. Cluster.Backup in the application takes one instant"

type backupCommand struct {
	clusterArg
	To string `arg:"" help:"A new or empty folder. To restore, open it as the cluster's."`
}

func (cmd backupCommand) Run(ctx context.Context, c *console) error {
	return cmd.use(c, reading, func(cluster *partlog.Cluster) error {
		r := &copied{verb: "backed up", Topics: append([]string{}, cluster.Topics()...), To: cmd.To}
		return c.copy("backing up", r, func() error {
			before, known := extentOf(cluster)
			if err := cluster.Backup(ctx, cmd.To); err != nil {
				return err
			}
			if after, _ := extentOf(cluster); !known || !reflect.DeepEqual(before, after) {
				r.Note = notOneInstant
			}
			return nil
		})
	})
}

// An extent changes with any write, deletion or commit.
type extent struct {
	partitions map[string][]partlog.PartitionStatus
	lag        map[string]int64
}

func extentOf(cluster *partlog.Cluster) (e extent, known bool) {
	e = extent{map[string][]partlog.PartitionStatus{}, cluster.Stats().GroupLag}
	for _, name := range cluster.Topics() {
		topic, err := cluster.Topic(name)
		if err != nil {
			return extent{}, false
		}
		for n := range topic.Partitions() {
			p, err := topic.Partition(n)
			if err != nil {
				return extent{}, false
			}
			status, err := p.Status()
			if err != nil {
				return extent{}, false
			}
			e.partitions[name] = append(e.partitions[name], status)
		}
	}
	return e, true
}
