package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/partlog/partlog/controller"
	"github.com/partlog/partlog/record"
)

// The settings that depend on one another, or that the listener itself obeys.
const (
	cleanupPolicy  = "cleanup.policy"
	retentionMs    = "retention.ms"
	retentionBytes = "retention.bytes"
	flushMessages  = "flush.messages"
	flushMs        = "flush.ms"
	maxAheadMs     = "message.timestamp.after.max.ms"
)

const (
	unlimited     = "9223372036854775807"
	maxValueBytes = 4096
)

type config = controller.TopicConfig

// A setting is one of Kafka's for a topic.
type setting struct {
	name     string
	fallback string // shown while it is not set
	values
	// A setting with a field of its own has these. set gets a value that has been checked, or "" for the default.
	get func(*config) string
	set func(c *config, value string)
}

// values are those that a setting takes.
type values struct {
	kind  kmsg.ConfigType
	check func(string) error
}

// catalog has the topic settings of Kafka 4, by name.
func catalog() []setting {
	long := func(least int64) values { return whole(kmsg.ConfigTypeLong, least, math.MaxInt64) }
	integer := func(least, most int64) values { return whole(kmsg.ConfigTypeInt, least, most) }
	boolean := values{kmsg.ConfigTypeBoolean, func(v string) error { return oneOf("true", "false").check(strings.ToLower(v)) }}
	replicas := matching(kmsg.ConfigTypeList, `^(\*|(\d+:\d+)?(\s*,\s*\d+:\d+)*)$`, "* or a list of partition:broker")
	return []setting{
		{name: cleanupPolicy, fallback: "delete", values: matching(kmsg.ConfigTypeList, `^((compact|delete)(\s*,\s*(compact|delete))*)?$`, "a list of compact and delete")},
		{name: "compression.gzip.level", fallback: "-1", values: integer(-1, 9)},
		{name: "compression.lz4.level", fallback: "9", values: integer(1, 17)},
		{"compression.type", "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), getCodec, setCodec},
		{name: "compression.zstd.level", fallback: "3", values: integer(-131072, 22)},
		{"delete.retention.ms", "86400000", long(0),
			func(c *config) string { return millis(c.TombstoneAge, unlimited) }, func(c *config, v string) { c.TombstoneAge = age(v) }},
		{name: "file.delete.delay.ms", fallback: "60000", values: long(0)},
		{name: flushMessages, fallback: "1", values: long(1)},
		{name: flushMs, fallback: unlimited, values: long(0)},
		{name: "follower.replication.throttled.replicas", values: replicas},
		{name: "index.interval.bytes", fallback: "4096", values: integer(0, math.MaxInt32)},
		{name: "leader.replication.throttled.replicas", values: replicas},
		{name: "local.retention.bytes", fallback: "-2", values: long(-2)},
		{name: "local.retention.ms", fallback: "-2", values: long(-2)},
		{name: "max.compaction.lag.ms", fallback: unlimited, values: long(1)},
		{"max.message.bytes", "16777216", integer(0, math.MaxInt32),
			func(c *config) string { return strconv.Itoa(c.MaxBatchBytes) },
			func(c *config, v string) { c.MaxBatchBytes = int(min(positive(v), record.MaxBatchBytes)) }},
		{name: maxAheadMs, fallback: "3600000", values: long(0)},
		{name: "message.timestamp.before.max.ms", fallback: unlimited, values: long(0)},
		{name: "message.timestamp.type", fallback: "CreateTime", values: oneOf("CreateTime", "LogAppendTime")},
		{name: "min.cleanable.dirty.ratio", fallback: "0.5", values: values{kmsg.ConfigTypeDouble, checkRatio}},
		{name: "min.compaction.lag.ms", fallback: "0", values: long(0)},
		{"min.insync.replicas", "1", integer(1, math.MaxInt32),
			func(c *config) string { return strconv.Itoa(c.MinISR) }, func(c *config, v string) { c.MinISR = int(positive(v)) }},
		{name: "preallocate", fallback: "false", values: boolean},
		{name: "remote.log.copy.disable", fallback: "false", values: boolean},
		{name: "remote.log.delete.on.disable", fallback: "false", values: boolean},
		{name: "remote.storage.enable", fallback: "false", values: boolean},
		{retentionBytes, "-1", long(math.MinInt64),
			func(c *config) string { return size(c.MaxBytes, "-1") }, func(c *config, v string) { c.MaxBytes = positive(v) }},
		{retentionMs, "-1", long(-1),
			func(c *config) string { return millis(c.MaxAge, "-1") }, func(c *config, v string) { c.MaxAge = age(v) }},
		{"segment.bytes", "1073741824", integer(1<<20, math.MaxInt32),
			func(c *config) string { return size(c.SegmentBytes, "1073741824") }, func(c *config, v string) { c.SegmentBytes = positive(v) }},
		{name: "segment.index.bytes", fallback: "10485760", values: integer(4, math.MaxInt32)},
		{name: "segment.jitter.ms", fallback: "0", values: long(0)},
		{name: "segment.ms", fallback: "604800000", values: long(1)},
		{name: "unclean.leader.election.enable", fallback: "false", values: boolean},
	}
}

func (s *setting) acts() bool {
	return s.set != nil || slices.Contains([]string{cleanupPolicy, flushMessages, flushMs, maxAheadMs}, s.name)
}

func whole(kind kmsg.ConfigType, least, most int64) values {
	return values{kind, func(v string) error {
		if n, err := strconv.ParseInt(v, 10, 64); err != nil || n < least || n > most {
			return fmt.Errorf("a whole number from %d to %d", least, most)
		}
		return nil
	}}
}

func oneOf(words ...string) values {
	return values{kmsg.ConfigTypeString, func(v string) error {
		if !slices.Contains(words, v) {
			return errors.New("one of " + strings.Join(words, ", "))
		}
		return nil
	}}
}

func matching(kind kmsg.ConfigType, pattern, want string) values {
	return values{kind, func(v string) error {
		if len(v) > maxValueBytes || !regexp.MustCompile(pattern).MatchString(v) {
			return errors.New(want)
		}
		return nil
	}}
}

func checkRatio(v string) error {
	if f, err := strconv.ParseFloat(v, 64); err == nil && f >= 0 && f <= 1 {
		return nil
	}
	return errors.New("a number from 0 to 1")
}

// positive is 0, which TopicConfig takes for its default, for "" and for a negative number. So 0 has to become 1.
func positive(v string) int64 {
	n, err := strconv.ParseInt(v, 10, 64)
	if err != nil || n < 0 {
		return 0
	}
	return max(n, 1)
}

func size(n int64, ifZero string) string {
	if n == 0 {
		return ifZero
	}
	return strconv.FormatInt(n, 10)
}

func age(v string) time.Duration {
	if n := positive(v); v == "" || n > 0 && n < int64(math.MaxInt64/time.Millisecond) {
		return time.Duration(n) * time.Millisecond
	}
	return controller.Forever
}

func millis(d time.Duration, forever string) string {
	if d <= 0 {
		return forever
	}
	return strconv.FormatInt(d.Milliseconds(), 10)
}

func getCodec(c *config) string {
	if c.Compression == record.None {
		return "producer"
	}
	return c.Compression.String()
}

func setCodec(c *config, v string) {
	if c.Compression.UnmarshalText([]byte(v)) != nil { // "producer", "uncompressed" or the default
		c.Compression = record.None
	}
}
