package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/partlog/partlog/internal/cluster/registry"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// ErrConfigMismatch means that a topic exists with other settings than those asked for.
var ErrConfigMismatch = errors.New("the topic exists with another config")

// Forever is an age that is never reached.
const Forever time.Duration = -1

const (
	maxPartitions       = registry.MaxPartitions
	defaultReplicas     = 3
	defaultBatchBytes   = 16 << 20
	defaultTombstoneAge = 24 * time.Hour
)

// TopicConfig is a topic's settings. Each zero field means its default.
type TopicConfig struct {
	Partitions    int                   // 0: 1
	Partitioner   partition.Partitioner // nil: Kafka's (murmur2 of the key; nil keys stick, then move on)
	Replicas      int                   // 0: min(3, brokers)
	MinISR        int                   // 0: a majority of Replicas
	MaxLagTime    time.Duration         // a follower behind for longer leaves the ISR. 0: 10 s
	MaxLagRecords int64                 // or one further behind than this. 0: no limit, since bursts make it flap

	Sync          log.SyncPolicy // unset: SyncAlways
	Compression   record.Codec   // 0: none
	MaxBatchBytes int            // uncompressed. 0: 16 MiB; at most 128 MiB
	SegmentBytes  int64          // under 2 GiB. 0: a default that scales down with MaxBytes and the disk budget

	MaxAge          time.Duration // since the append, whatever Record.Time says; gone by twice that, even when idle. 0: Forever
	MaxBytes        int64         // per partition. 0: no limit
	UntilConsumedBy []string      // records go once all these groups have committed them
	Compact         bool          // keep only each key's newest value
	TombstoneAge    time.Duration // how long a compacted topic keeps a deletion. 0: 24 h
}

// withDefaults fills in the zero fields.
func (c TopicConfig) withDefaults(brokers int) TopicConfig {
	c.Partitions = cmp.Or(c.Partitions, 1)
	c.Replicas = cmp.Or(c.Replicas, min(defaultReplicas, brokers))
	c.MinISR = cmp.Or(c.MinISR, c.Replicas/2+1)
	c.MaxLagTime = cmp.Or(c.MaxLagTime, replica.DefaultMaxLagTime)
	c.Sync = cmp.Or(c.Sync, log.SyncAlways())
	c.MaxBatchBytes = cmp.Or(c.MaxBatchBytes, defaultBatchBytes)
	c.MaxAge = cmp.Or(c.MaxAge, Forever)
	c.TombstoneAge = cmp.Or(c.TombstoneAge, defaultTombstoneAge)
	return c
}

// check takes a config with its defaults.
func (c TopicConfig) check(brokers int) error {
	invalid := func(field string, value int64, want string) error {
		return fmt.Errorf("%w: %s is %d, but must be %s", record.ErrInvalid, field, value, want)
	}
	switch {
	case c.Partitions < 1 || c.Partitions > maxPartitions:
		return invalid("Partitions", int64(c.Partitions), fmt.Sprint("from 1 to ", maxPartitions))
	case c.Replicas < 1 || c.Replicas > brokers:
		return invalid("Replicas", int64(c.Replicas), fmt.Sprintf("from 1 to the number of brokers, %d", brokers))
	case c.MinISR < 1 || c.MinISR > c.Replicas:
		return invalid("MinISR", int64(c.MinISR), fmt.Sprintf("from 1 to Replicas, %d", c.Replicas))
	case c.MaxLagTime < 0:
		return invalid("MaxLagTime", int64(c.MaxLagTime), "positive")
	case c.MaxLagRecords < 0:
		return invalid("MaxLagRecords", c.MaxLagRecords, "positive")
	case c.MaxAge < Forever:
		return invalid("MaxAge", int64(c.MaxAge), "positive, or Forever")
	case c.MaxBytes < 0:
		return invalid("MaxBytes", c.MaxBytes, "positive")
	case c.TombstoneAge < Forever:
		return invalid("TombstoneAge", int64(c.TombstoneAge), "positive, or Forever")
	case slices.Contains(c.UntilConsumedBy, ""):
		return fmt.Errorf("%w: UntilConsumedBy has a group with no name", record.ErrInvalid)
	}
	if c.Partitioner != nil {
		if err := partition.Check(c.Partitioner, c.Partitions); err != nil {
			return fmt.Errorf("the Partitioner: %w", err)
		}
	}
	return log.Config{SegmentBytes: c.SegmentBytes, Sync: c.Sync, Compression: c.Compression, MaxBatchBytes: c.MaxBatchBytes}.Validate()
}

func (c TopicConfig) settings() registry.Settings {
	s := registry.Settings{
		Replicas: c.Replicas, MinISR: c.MinISR, MaxLagTime: c.MaxLagTime, MaxLagRecords: c.MaxLagRecords,
		Sync: c.Sync, Compression: c.Compression, MaxBatchBytes: c.MaxBatchBytes, SegmentBytes: c.SegmentBytes,
		MaxAge: c.MaxAge, MaxBytes: c.MaxBytes, UntilConsumedBy: slices.Compact(slices.Sorted(slices.Values(c.UntilConsumedBy))),
		Compact: c.Compact, TombstoneAge: c.TombstoneAge,
	}
	if c.Partitioner != nil {
		s.Partitioner = c.Partitioner.Name()
	}
	return s
}

func configOf(t *registry.Topic) TopicConfig {
	s := t.Settings
	return TopicConfig{
		Partitions: len(t.Partitions), Partitioner: t.Partitioner,
		Replicas: s.Replicas, MinISR: s.MinISR, MaxLagTime: s.MaxLagTime, MaxLagRecords: s.MaxLagRecords,
		Sync: s.Sync, Compression: s.Compression, MaxBatchBytes: s.MaxBatchBytes, SegmentBytes: s.SegmentBytes,
		MaxAge: s.MaxAge, MaxBytes: s.MaxBytes, UntilConsumedBy: slices.Clone(s.UntilConsumedBy),
		Compact: s.Compact, TombstoneAge: s.TombstoneAge,
	}
}

// match names each field that is set and differs from the topic's.
func (c TopicConfig) match(t *registry.Topic) error {
	want, have := c.settings(), t.Settings
	groups := func(s registry.Settings) string { return strings.Trim(fmt.Sprintf("%q", s.UntilConsumedBy), "[]") }
	differences := slices.Concat(
		differ("Partitions", c.Partitions, len(t.Partitions)),
		differ("Partitioner", want.Partitioner, have.Partitioner),
		differ("Replicas", want.Replicas, have.Replicas),
		differ("MinISR", want.MinISR, have.MinISR),
		differ("MaxLagTime", want.MaxLagTime, have.MaxLagTime),
		differ("MaxLagRecords", want.MaxLagRecords, have.MaxLagRecords),
		differ("Sync", want.Sync, have.Sync),
		differ("Compression", want.Compression, have.Compression),
		differ("MaxBatchBytes", want.MaxBatchBytes, have.MaxBatchBytes),
		differ("SegmentBytes", want.SegmentBytes, have.SegmentBytes),
		differ("MaxAge", age(want.MaxAge), age(have.MaxAge)),
		differ("MaxBytes", want.MaxBytes, have.MaxBytes),
		differ("UntilConsumedBy", groups(want), groups(have)),
		differ("Compact", want.Compact, have.Compact),
		differ("TombstoneAge", age(want.TombstoneAge), age(have.TombstoneAge)),
	)
	if len(differences) > 0 {
		return fmt.Errorf("%w: %s. To keep the topic as it is, ask for its values or leave those fields zero; "+
			"to change it, use AlterTopic or partlog alter", ErrConfigMismatch, strings.Join(differences, "; "))
	}
	return nil
}

type age time.Duration

func (a age) String() string {
	if time.Duration(a) == Forever {
		return "Forever"
	}
	return time.Duration(a).String()
}

func differ[T comparable](field string, want, have T) []string {
	var unset T
	if want == unset || want == have {
		return nil
	}
	return []string{fmt.Sprintf("%s is %q, not %q", field, fmt.Sprint(have), fmt.Sprint(want))}
}
