package clustertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/partlogtest"
)

// GroupRig is a cluster with the topic "jobs", for the group "g" to read.
type GroupRig struct {
	*partlogtest.Cluster
	T *testing.T
}

var OnJobs = partlog.GroupConfig{Name: "g", Topics: []string{"jobs"}}

// WithGroupRig runs a test in fake time.
func WithGroupRig(t *testing.T, o partlog.Options, jobs partlog.TopicConfig, test func(*testing.T, *GroupRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &GroupRig{partlogtest.New(t, o), t}
		r.AddTopic("jobs", jobs)
		test(t, r)
	})
}

func (r *GroupRig) AddTopic(topic string, cfg partlog.TopicConfig) {
	_, err := r.EnsureTopic(r.T.Context(), topic, cfg)
	require.NoError(r.T, err)
}

func (r *GroupRig) Partition(n int) *partlog.Partition {
	jobs, err := r.Topic("jobs")
	require.NoError(r.T, err)
	p, err := jobs.Partition(n)
	require.NoError(r.T, err)
	return p
}

// Fill writes one batch, over ten keys.
func (r *GroupRig) Fill(partition, count int) {
	records := make([]partlog.Record, count)
	for i := range records {
		records[i] = partlog.Record{Key: []byte(strconv.Itoa(i % 10)), Value: []byte("job")}
	}
	_, err := r.Partition(partition).Produce(r.T.Context(), records...)
	require.NoError(r.T, err)
}

func (r *GroupRig) Join() *partlog.Consumer { return r.JoinWith(partlog.ConsumerConfig{}) }

func (r *GroupRig) JoinWith(cfg partlog.ConsumerConfig) *partlog.Consumer {
	r.T.Helper()
	if cfg.Group == "" {
		cfg.Group = "g"
	}
	if cfg.Topics == nil {
		cfg.Topics = OnJobs.Topics
	}
	c, err := r.NewConsumer(r.T.Context(), cfg)
	require.NoError(r.T, err)
	return c
}

// Poll gives nothing if nothing comes within a second.
func (r *GroupRig) Poll(c *partlog.Consumer, count int) []partlog.Record {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), time.Second)
	defer cancel()
	records, err := c.Poll(ctx, count)
	if err != nil {
		require.ErrorIs(r.T, err, context.DeadlineExceeded)
	}
	return records
}

// Commits lists group g's commits, once everything has come to rest.
func (r *GroupRig) Commits() []int {
	r.T.Helper()
	synctest.Wait()
	offsets, err := r.GroupOffsets(r.T.Context(), "g")
	require.NoError(r.T, err)
	var commits []int
	for _, o := range offsets {
		commits = append(commits, int(o.Committed))
	}
	return commits
}

// StartConsume runs until everything has come to rest. stop ends the call and gives its result.
func (r *GroupRig) StartConsume(g partlog.GroupConfig, h partlog.Handler) (stop func() error) {
	g.Name, g.Topics = OnJobs.Name, OnJobs.Topics
	ctx, cancel := context.WithCancel(r.T.Context())
	result := make(chan error, 1)
	c := r.Cluster
	go func() { result <- c.Consume(ctx, g, h) }()
	synctest.Wait()
	return func() error {
		cancel()
		return <-result
	}
}

// OffsetRuns describes records as runs such as "jobs/0:10-99", sorted.
func OffsetRuns(records []partlog.Record) []string {
	var runs []string
	byPartition := map[string][]int64{}
	for _, r := range records {
		name := fmt.Sprint(r.Topic, "/", r.Partition)
		byPartition[name] = append(byPartition[name], r.Offset)
	}
	for _, name := range slices.Sorted(maps.Keys(byPartition)) {
		for offsets := byPartition[name]; len(offsets) > 0; {
			n := 1
			for n < len(offsets) && offsets[n] == offsets[n-1]+1 {
				n++
			}
			runs, offsets = append(runs, fmt.Sprintf("%s:%d-%d", name, offsets[0], offsets[n-1])), offsets[n:]
		}
	}
	return runs
}

// HandledRecords is a handler's memory.
type HandledRecords struct {
	mu      sync.Mutex
	Records []partlog.Record
}

func (h *HandledRecords) Handle(_ context.Context, r partlog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Records = append(h.Records, r)
	return nil
}

func (h *HandledRecords) Runs() []string {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return OffsetRuns(h.Records)
}

var ErrPoison = errors.New("poison")
