package kafka

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/cluster/registry"
)

// Kafka's names for a topic's settings.
const (
	cleanupPolicy   = "cleanup.policy"
	retentionMillis = "retention.ms"
	timestampType   = "message.timestamp.type"
)

const (
	kafkasBatchBytes = 1 << 20 // about the default of max.message.bytes
	// century stands for Forever where Kafka has no word for it.
	century = 100 * 365 * 24 * time.Hour
)

// keeping returns the settings of a new topic on Kafka that drops nothing which the local one keeps, whatever the
// broker's defaults are. No limit on age would do, since Kafka counts from Record.Time and partlog from the append.
func keeping(local registry.Settings, batchBytes int32) map[string]*string {
	configs := map[string]*string{
		cleanupPolicy: new("delete"), retentionMillis: new("-1"), "retention.bytes": new("-1"), timestampType: new("CreateTime"),
	}
	if local.Compact {
		if local.TombstoneAge == partlog.Forever {
			local.TombstoneAge = century
		}
		configs[cleanupPolicy], configs["delete.retention.ms"] = new("compact"), new(strconv.FormatInt(local.TombstoneAge.Milliseconds(), 10))
	}
	if batchBytes > kafkasBatchBytes {
		configs["max.message.bytes"] = new(strconv.Itoa(int(batchBytes)))
	}
	return configs
}

// A retention is how long a topic on Kafka keeps a record after its Time. The zero value is for ever.
type retention struct {
	age    time.Duration
	logger *slog.Logger
}

// checkSettings warns of what a topic on Kafka does to records that the local one would not. Reading the settings
// needs an ACL of its own, so a failure is only a warning too.
func (c *Client) checkSettings(ctx context.Context, topic string, local registry.Settings, logger *slog.Logger) retention {
	logger = logger.With("topic", topic)
	described, err := c.admin.DescribeTopicConfigs(ctx, topic)
	settings := map[string]string{}
	for _, d := range described {
		if err == nil {
			err = d.Err
		}
		for _, config := range d.Configs {
			settings[config.Key] = config.MaybeValue()
		}
	}
	if err != nil && ctx.Err() == nil {
		logger.Warn("the retention of Kafka's topic cannot be checked", "error", err)
	}
	if strings.Contains(settings[cleanupPolicy], "compact") && !local.Compact {
		logger.Warn("Kafka's topic is compacted and the local one is not, so Kafka keeps only each key's newest record")
	}
	if settings[timestampType] == "LogAppendTime" {
		logger.Warn("Kafka's topic has LogAppendTime, so it replaces the records' times")
		return retention{}
	}
	millis, err := strconv.ParseInt(settings[retentionMillis], 10, 64)
	if err != nil || millis < 0 || millis > math.MaxInt64/int64(time.Millisecond) || !strings.Contains(settings[cleanupPolicy], "delete") {
		return retention{}
	}
	return retention{time.Duration(max(millis, 1)) * time.Millisecond, logger}
}

// warnOnce tells of records that have used up nine tenths of their time on Kafka before they arrive.
func (r *retention) warnOnce(records []partlog.Record, now time.Time) {
	if r.age == 0 {
		return
	}
	limit := now.Add(-r.age / 10 * 9)
	if i := slices.IndexFunc(records, func(r partlog.Record) bool { return !r.Time.IsZero() && r.Time.Before(limit) }); i >= 0 {
		r.logger.Warn("Kafka will soon delete forwarded records, since it counts their age from Record.Time; raise its topic's retention.ms",
			"retention", r.age, "time", records[i].Time, "partition", records[i].Partition, "offset", records[i].Offset)
		r.age = 0
	}
}
