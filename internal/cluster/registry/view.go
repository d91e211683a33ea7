package registry

import (
	"fmt"
	"time"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// A View is the cluster's metadata at one moment. It never changes, and shares what is the same with the view before.
type View struct {
	Brokers int
	// Topic ids count up from a random start, so they also tell this cluster's folders from another's.
	FirstID, NextID int64
	Topics          map[string]*Topic
	// Format2 says that the folder holds lasting state that the release of format 1 would misread.
	Format2 bool
}

// Format is the lowest that can describe the cluster's folder once it is closed.
func (v *View) Format() int {
	if v.Format2 {
		return 2
	}
	return 1
}

// Settings are a topic's, with the defaults filled in. Their JSON is stored.
type Settings struct {
	Partitioner     string         `json:"partitioner"`
	Replicas        int            `json:"replicas"`
	MinISR          int            `json:"minISR"`
	MaxLagTime      time.Duration  `json:"maxLagTime"`
	MaxLagRecords   int64          `json:"maxLagRecords,omitempty"`
	Sync            log.SyncPolicy `json:"sync"`
	Compression     record.Codec   `json:"compression"`
	MaxBatchBytes   int            `json:"maxBatchBytes"`
	SegmentBytes    int64          `json:"segmentBytes,omitempty"` // 0: follows MaxBytes and the budget
	MaxAge          time.Duration  `json:"maxAge"`                 // negative: for ever, as for TombstoneAge
	MaxBytes        int64          `json:"maxBytes,omitempty"`
	UntilConsumedBy []string       `json:"untilConsumedBy,omitempty"`
	Compact         bool           `json:"compact,omitempty"`
	TombstoneAge    time.Duration  `json:"tombstoneAge"`
}

// A Topic is part of a View.
type Topic struct {
	Name         string                `json:"name"`
	ID           int64                 `json:"id"`
	Settings     Settings              `json:"settings"`
	EverLazy     bool                  `json:"everLazy,omitempty"`     // a replica may hold records that it has not synced
	WasCompacted bool                  `json:"wasCompacted,omitempty"` // Compact was turned off, so its replicas may differ
	Staged       bool                  `json:"staged,omitempty"`       // hidden while it is filled, and dropped at the next start
	GrownFrom    []int                 `json:"grownFrom,omitempty"`    // its earlier numbers of partitions, under which keys went elsewhere
	Kafka        map[string]string     `json:"kafka,omitempty"`        // the settings as Kafka's clients gave them
	Partitions   []*election.Partition `json:"partitions"`

	Internal    bool                  `json:"-"` // it is among InternalTopics
	Partitioner partition.Partitioner `json:"-"` // nil while a custom one has not been given again
	Revision    int                   `json:"-"` // counts changes of the settings
	encoded     []byte
}

// Topic returns a topic that users can see.
func (v *View) Topic(name string) (*Topic, error) {
	if t := v.Topics[name]; t != nil && t.Visible() {
		return t, nil
	}
	return nil, fmt.Errorf("topic %q: %w", name, log.ErrNotFound)
}

// Visible reports whether users can see the topic.
func (t *Topic) Visible() bool { return !t.Staged && !t.Internal }

// CheckPartition refuses a number that the topic does not have.
func (t *Topic) CheckPartition(n int) error {
	if n < 0 || n >= len(t.Partitions) {
		return fmt.Errorf("topic %q: %w: no partition %d among its %d", t.Name, record.ErrInvalid, n, len(t.Partitions))
	}
	return nil
}

// CheckBroker refuses an id that the cluster does not have.
func (v *View) CheckBroker(id int) error {
	if id < 0 || id >= v.Brokers {
		return fmt.Errorf("%w: no broker %d among the %d", record.ErrInvalid, id, v.Brokers)
	}
	return nil
}
