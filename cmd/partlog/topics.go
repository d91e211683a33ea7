package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/hidden"
)

type topicsCommand struct{ clusterArg }

type topicRow struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Offsets    int64  `json:"offsets"` // as many as its records, unless it is compacted
	Bytes      int64  `json:"bytes"`
}

func (r topicRow) text() string {
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d", r.Topic, r.Partitions, r.Replicas, r.Offsets, r.Bytes)
}

func (cmd topicsCommand) Run(c *console) error {
	return cmd.use(c, reading, func(cluster *partlog.Cluster) error {
		var rows []topicRow
		for _, name := range cluster.Topics() {
			d, err := describe(cluster, name)
			if err != nil {
				return err
			}
			row := topicRow{Topic: name, Partitions: len(d.Partitions), Replicas: d.Replicas}
			for _, p := range d.Partitions {
				row.Offsets += p.HighWatermark - p.First
				row.Bytes += p.Bytes
			}
			rows = append(rows, row)
		}
		return printTable(c, "TOPIC\tPARTITIONS\tREPLICAS\tOFFSETS\tBYTES", rows)
	})
}

type describeCommand struct{ topicArgs }

type description struct {
	Topic           string         `json:"topic"`
	Partitioner     string         `json:"partitioner"`
	Replicas        int            `json:"replicas"`
	MinISR          int            `json:"minISR"`
	MaxLagTime      string         `json:"maxLagTime"`
	MaxLagRecords   int64          `json:"maxLagRecords"`
	Sync            string         `json:"sync"`
	Compression     string         `json:"compression"`
	MaxBatchBytes   int            `json:"maxBatchBytes"`
	SegmentBytes    int64          `json:"segmentBytes"`
	MaxAge          string         `json:"maxAge"`
	MaxBytes        int64          `json:"maxBytes"`
	UntilConsumedBy []string       `json:"untilConsumedBy"`
	Compact         bool           `json:"compact"`
	TombstoneAge    string         `json:"tombstoneAge"`
	Partitions      []partitionRow `json:"partitions"`
}

func (d description) text() string { return "topic " + d.Topic }

// settings leaves out the limits that are not set.
func (d description) settings() []string {
	lines := []string{
		"partitioner " + d.Partitioner,
		fmt.Sprintf("replicas %d, of which at least %d in sync and at most %s behind", d.Replicas, d.MinISR, d.MaxLagTime),
		fmt.Sprintf("sync %s, compression %s, batches up to %d bytes", d.Sync, d.Compression, d.MaxBatchBytes),
		"max age " + d.MaxAge,
	}
	add := func(set bool, line string) {
		if set {
			lines = append(lines, line)
		}
	}
	add(d.MaxBytes > 0, fmt.Sprintf("max bytes %d in each partition", d.MaxBytes))
	add(len(d.UntilConsumedBy) > 0, fmt.Sprintf("kept until consumed by %q", d.UntilConsumedBy))
	add(d.Compact, "compacted, tombstone age "+d.TombstoneAge)
	add(d.SegmentBytes > 0, fmt.Sprintf("segment bytes %d", d.SegmentBytes))
	add(d.MaxLagRecords > 0, fmt.Sprintf("max lag records %d", d.MaxLagRecords))
	return lines
}

type partitionRow struct {
	Partition     int           `json:"partition"`
	Leader        int           `json:"leader"` // -1: none
	Epoch         int32         `json:"epoch"`
	Replicas      []int         `json:"replicas"`
	ISR           []int         `json:"isr"`
	First         int64         `json:"first"`
	HighWatermark int64         `json:"highWatermark"`
	Ends          map[int]int64 `json:"ends"`
	Bytes         int64         `json:"bytes"`
}

func (r partitionRow) text() string {
	var ends []string
	for _, id := range slices.Sorted(maps.Keys(r.Ends)) {
		ends = append(ends, fmt.Sprintf("%d:%d", id, r.Ends[id]))
	}
	return fmt.Sprintf("%d\t%d\t%d\t%s\t%s\t%d\t%d\t%s\t%d",
		r.Partition, r.Leader, r.Epoch, commas(r.Replicas), commas(r.ISR), r.First, r.HighWatermark, strings.Join(ends, ","), r.Bytes)
}

func commas(ids []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

func (cmd describeCommand) Run(c *console) error {
	return cmd.use(c, reading, func(cluster *partlog.Cluster) error {
		d, err := describe(cluster, cmd.Topic)
		if err != nil {
			return err
		}
		if err := c.print(d); err != nil || c.json {
			return err
		}
		for _, line := range d.settings() {
			fmt.Fprintln(c.out, " ", printable(line))
		}
		return printTable(c, "\nPARTITION\tLEADER\tEPOCH\tREPLICAS\tISR\tFIRST\tHIGH-WATERMARK\tENDS\tBYTES", d.Partitions)
	})
}

func describe(cluster *partlog.Cluster, name string) (description, error) {
	t, err := (*hidden.Of(cluster)).Topic(name)
	if err != nil {
		return description{}, err
	}
	state := t.State()
	s := &state.Settings
	d := description{
		Topic: name, Partitioner: s.Partitioner,
		Replicas: s.Replicas, MinISR: s.MinISR, MaxLagTime: age(s.MaxLagTime), MaxLagRecords: s.MaxLagRecords,
		Sync: s.Sync.String(), Compression: s.Compression.String(), MaxBatchBytes: s.MaxBatchBytes, SegmentBytes: s.SegmentBytes,
		MaxAge: age(s.MaxAge), MaxBytes: s.MaxBytes, UntilConsumedBy: append([]string{}, s.UntilConsumedBy...),
		Compact: s.Compact, TombstoneAge: age(s.TombstoneAge),
	}
	for n, partition := range state.Partitions {
		p, err := partition.Status()
		if err != nil {
			return description{}, err
		}
		d.Partitions = append(d.Partitions, partitionRow{n, p.Leader, p.Epoch, p.Replicas, p.ISR, p.First, p.HighWatermark, p.Ends, p.Bytes})
	}
	return d, nil
}

func age(d time.Duration) string {
	if d < 0 {
		return "forever"
	}
	return d.String()
}
