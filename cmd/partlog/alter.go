package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog"
)

type alterCommand struct {
	topicArgs
	settingFlags
	consent
}

// settingFlags are named as the fields of TopicConfig. Those that are not given are nil.
type settingFlags struct {
	MaxAge          *ageFlag            `placeholder:"AGE" help:"Delete records this long after their append: an age such as 12h or 7d, or forever."`
	MaxBytes        *sizeFlag           `placeholder:"SIZE" help:"Delete a partition's oldest records beyond a size such as 500MB or 2GiB. 0: no limit."`
	UntilConsumedBy *[]string           `placeholder:"GROUP" help:"Delete records once all these groups have committed them. An empty list turns that off."`
	Compact         *bool               `negatable:"" help:"Keep only each key's newest value."`
	TombstoneAge    *ageFlag            `placeholder:"AGE" help:"How long a compacted topic keeps a deletion."`
	Partitions      *int                `placeholder:"N" help:"Grow to this many partitions."`
	Replicas        *int                `placeholder:"N" help:"How many brokers hold each partition."`
	MinISR          *int                `name:"min-isr" placeholder:"N" help:"How many of them a write needs."`
	MaxLagTime      *ageFlag            `placeholder:"AGE" help:"How long a follower may be behind and still count as in sync."`
	MaxLagRecords   *int64              `placeholder:"N" help:"And by how many records. 0: no limit."`
	Sync            *partlog.SyncPolicy `placeholder:"POLICY" help:"always, never, or an interval such as 1s."`
	Compression     *partlog.Codec      `placeholder:"CODEC" help:"none, gzip, snappy, lz4 or zstd."`
	MaxBatchBytes   *sizeFlag           `placeholder:"SIZE" help:"The most that one write may put in one partition."`
	SegmentBytes    *sizeFlag           `placeholder:"SIZE" help:"The size of new segment files. 0: the default."`
}

func (f settingFlags) apply(c *partlog.TopicConfig) {
	setNumber(&c.MaxAge, f.MaxAge)
	setNumber(&c.MaxBytes, f.MaxBytes)
	set(&c.UntilConsumedBy, f.UntilConsumedBy)
	set(&c.Compact, f.Compact)
	setNumber(&c.TombstoneAge, f.TombstoneAge)
	set(&c.Partitions, f.Partitions)
	set(&c.Replicas, f.Replicas)
	set(&c.MinISR, f.MinISR)
	setNumber(&c.MaxLagTime, f.MaxLagTime)
	set(&c.MaxLagRecords, f.MaxLagRecords)
	set(&c.Sync, f.Sync)
	set(&c.Compression, f.Compression)
	setNumber(&c.MaxBatchBytes, f.MaxBatchBytes)
	setNumber(&c.SegmentBytes, f.SegmentBytes)
}

func set[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func setNumber[T ~int | ~int64, F ~int64](field *T, given *F) {
	if given != nil {
		*field = T(*given)
	}
}

func (cmd alterCommand) Validate() error {
	switch {
	case cmd.settingFlags == settingFlags{}:
		return errors.New("give a setting to change, such as --max-age")
	case slices.ContainsFunc([]*int{cmd.Partitions, cmd.Replicas, cmd.MinISR}, func(n *int) bool { return n != nil && *n < 1 }):
		return errors.New("--partitions, --replicas and --min-isr must be at least 1") // the library would take 0 for the default
	case cmd.MaxBatchBytes != nil && *cmd.MaxBatchBytes != sizeFlag(int32(*cmd.MaxBatchBytes)): // an int may have 32 bits
		return errors.New("--max-batch-bytes is too large")
	}
	return nil
}

type altered struct {
	Topic   string   `json:"topic"`
	Changes []change `json:"changes"`
}

type change struct {
	Setting string `json:"setting"`
	From    string `json:"from"`
	To      string `json:"to"`
}

func (a altered) text() string {
	if len(a.Changes) == 0 {
		return "topic " + a.Topic + " has those settings already"
	}
	var parts []string
	for _, c := range a.Changes {
		parts = append(parts, fmt.Sprintf("%s from %s to %s", c.Setting, c.From, c.To))
	}
	return "altered topic " + a.Topic + ": " + strings.Join(parts, ", ")
}

func (cmd alterCommand) Run(ctx context.Context, c *console) error {
	return cmd.useTopic(c, writing, func(cluster *partlog.Cluster, topic *partlog.Topic) error {
		before, err := topic.Config()
		if err != nil {
			return err
		}
		wanted := before
		cmd.apply(&wanted)
		if risks := risksOf(before, wanted); len(risks) > 0 {
			if err := cmd.confirm(ctx, c, fmt.Sprintf("In topic %q, this %s. Go on?", cmd.Topic, strings.Join(risks, ", and "))); err != nil {
				return err
			}
		}
		if err := cluster.AlterTopic(ctx, cmd.Topic, cmd.apply); err != nil {
			return err
		}
		after, err := topic.Config()
		if err != nil {
			return err
		}
		result := altered{cmd.Topic, changes(before, after)}
		if err := c.print(result); err != nil || len(result.Changes) == 0 {
			return err
		}
		c.note("if the application's EnsureTopic sets other values for these, it fails at its next start: change them there too, or alter them back")
		if !keepsLess(before, after) {
			return nil
		}
		defer c.showProgress("cleaning up", nil)()
		return cluster.Maintain(ctx)
	})
}

// risksOf names what a change does that altering back cannot undo.
func risksOf(before, after partlog.TopicConfig) (risks []string) {
	if keepsLess(before, after) {
		risks = append(risks, "may delete records for good")
	}
	if after.Partitions > before.Partitions {
		risks = append(risks, "adds partitions, which moves keys and cannot be undone")
	}
	if after.Replicas < before.Replicas {
		risks = append(risks, "deletes replicas")
	}
	return risks
}

func keepsLess(before, after partlog.TopicConfig) bool {
	// A limit that is not positive is none.
	tighter := func(before, after int64) bool { return after > 0 && (before <= 0 || after < before) }
	released := func(group string) bool { return !slices.Contains(after.UntilConsumedBy, group) }
	return tighter(int64(before.MaxAge), int64(after.MaxAge)) || tighter(before.MaxBytes, after.MaxBytes) ||
		after.Compact && (!before.Compact || tighter(int64(before.TombstoneAge), int64(after.TombstoneAge))) ||
		len(after.UntilConsumedBy) > 0 && (len(before.UntilConsumedBy) == 0 || slices.ContainsFunc(before.UntilConsumedBy, released))
}

func changes(before, after partlog.TopicConfig) []change {
	all := []change{}
	for flag := range reflect.TypeFor[settingFlags]().Fields() {
		text := func(c partlog.TopicConfig) string {
			value := reflect.ValueOf(c).FieldByName(flag.Name).Interface()
			if d, ok := value.(time.Duration); ok {
				return age(d)
			}
			return fmt.Sprint(value)
		}
		if from, to := text(before), text(after); from != to {
			all = append(all, change{flag.Name, from, to})
		}
	}
	return all
}
