package main

import (
	"context"
	"fmt"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
)

const (
	unfinishedHeading = "\nTOPIC\tPARTITION\tUNFINISHED\tTIME\tWAITS FOR\tFAILURES\tDUE"
	// mostUnfinishedRows keeps a table readable. JSON has them all.
	mostUnfinishedRows = 50
)

var waitNames = [unfinished.Waits]string{unfinished.Turn: "turn", unfinished.Retry: "retry", unfinished.Later: "later"}

type unfinishedRow struct {
	Topic     string    `json:"topic"`
	Partition int       `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time"`
	WaitsFor  string    `json:"waitsFor"`
	Failures  int32     `json:"failures"`
	Due       time.Time `json:"due,omitzero"`
}

func (r unfinishedRow) text() string {
	due := "-"
	if !r.Due.IsZero() {
		due = r.Due.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s\t%d\t%d\t%s\t%s\t%d\t%s", r.Topic, r.Partition, r.Offset, r.Time.Format(time.RFC3339), r.WaitsFor, r.Failures, due)
}

// printUnfinished lists the records that a group has stored as unfinished, though it has gone on past them.
func printUnfinished(ctx context.Context, c *console, cluster *partlog.Cluster, group string) error {
	engine := *hidden.Of(cluster)
	commits, err := engine.Internal(ctx, registry.OffsetsTopic, false)
	if commits == nil {
		return err
	}
	store := offsets.Store{
		Partition: func(context.Context) (*partition.Partition, error) { return commits.Reader, nil },
		Exists:    func(topic string, id int64) bool { t, err := engine.Topic(topic); return err == nil && t.ID == id },
	}
	if _, err := store.Load(ctx); err != nil {
		return err
	}
	var rows []unfinishedRow
	total, waiting := 0, 0
	for at, r := range store.Unfinished(group) {
		row := unfinishedRow{at.Topic, at.Partition, r.Offset, time.UnixMilli(r.Time).UTC(), waitNames[r.Wait], r.Failures, time.Time{}}
		if total++; r.Wait != unfinished.Turn {
			row.Due, waiting = time.UnixMilli(r.Due).UTC(), waiting+1
		}
		if c.json || total <= mostUnfinishedRows {
			rows = append(rows, row)
		}
	}
	if total == 0 {
		return nil
	}
	if err := printTable(c, unfinishedHeading, rows); err != nil || total == len(rows) {
		return err
	}
	c.note("these are the first %d of %d unfinished records, of which %d wait for a stored time; --json lists them all", len(rows), total, waiting)
	return nil
}
