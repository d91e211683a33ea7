package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog"
)

const (
	topicName = "bench"
	// compactedSegment matches Pebble's memtable: each engine starts to compact after as many bytes.
	compactedSegment = 64 << 20
	// consumeTimeout ends a round that waits for a record which never comes.
	consumeTimeout = 2 * time.Minute
)

// partLog uses only the front door, with every setting at its default but those that the workload names.
type partLog struct {
	retains   bool
	lends     bool
	cluster   *partlog.Cluster
	topic     *partlog.Topic
	topics    []*partlog.Topic // topic, and any others
	partition *partlog.Partition
	records   sync.Pool // of *[]partlog.Record

	producer *partlog.Producer // made by the first Send
	done     func(partlog.Location, error)
	failure  atomic.Pointer[error]
}

func openPartlog(cfg config) (engine, error) {
	replicas := max(cfg.replicas, 1)
	cluster, err := partlog.Open(cfg.dir, partlog.Options{Brokers: replicas})
	if err != nil {
		return nil, err
	}
	topic := partlog.TopicConfig{
		Partitions: max(cfg.partitions/max(cfg.topics, 1), 1),
		Replicas:   replicas,
		Sync:       partlog.SyncNever(),
		MaxBytes:   cfg.retainBytes,
		Compact:    cfg.compact,
	}
	if cfg.sync {
		topic.Sync = partlog.SyncAlways()
	}
	if cfg.compact {
		topic.SegmentBytes = compactedSegment
	}
	l := &partLog{cluster: cluster, retains: cfg.retainBytes > 0, lends: cfg.lend}
	l.records.New = func() any { return new([]partlog.Record) }
	l.done = func(_ partlog.Location, err error) {
		if err != nil {
			l.failure.CompareAndSwap(nil, new(err))
		}
	}
	l.topic, err = cluster.EnsureTopic(context.Background(), topicName, topic)
	if err == nil {
		l.partition, err = l.topic.Partition(0)
	}
	l.topics = []*partlog.Topic{l.topic}
	for i := 1; i < cfg.topics && err == nil; i++ {
		var another *partlog.Topic
		another, err = cluster.EnsureTopic(context.Background(), fmt.Sprint(topicName, i), topic)
		l.topics = append(l.topics, another)
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return l, nil
}

func (l *partLog) Append(b batch) error {
	records := l.records.Get().(*[]partlog.Record)
	defer l.records.Put(records)
	n := b.len()
	if len(*records) < n {
		*records = make([]partlog.Record, n)
	}
	rs := (*records)[:n]
	for i := range rs {
		rs[i].Key, rs[i].Value = split(b.at(i))
	}
	topic := l.topic
	if len(l.topics) > 1 {
		topic = l.topics[placeOf(b.bytes, len(l.topics))]
	}
	_, err := topic.Produce(context.Background(), rs...)
	return err
}

func (l *partLog) Send(record []byte) (err error) {
	if l.producer == nil {
		if l.producer, err = l.cluster.NewProducer(partlog.ProducerConfig{}); err != nil {
			return err
		}
	}
	key, value := split(record)
	return l.producer.Send(context.Background(), topicName, partlog.Record{Key: key, Value: value}, l.done)
}

func (l *partLog) Flush() error {
	if l.producer == nil {
		return nil
	}
	if err := l.producer.Flush(context.Background()); err != nil {
		return err
	}
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (l *partLog) Scan(visit visitor) error {
	if l.lends {
		return l.scanLent(visit)
	}
	for _, topic := range l.topics {
		for r, err := range topic.Read(context.Background(), partlog.Earliest()) {
			if err != nil || !visit(r.Key, r.Value) {
				return err
			}
		}
	}
	return nil
}

func (l *partLog) scanLent(visit visitor) error {
	for r, err := range l.topic.Scan(context.Background(), partlog.Earliest()) {
		if err != nil || !visit(r.Key, r.Value) {
			return err
		}
	}
	return nil
}

func (l *partLog) Get(offset int, visit visitor) error {
	r, err := l.partition.Get(context.Background(), int64(offset))
	if err == nil {
		visit(r.Key, r.Value)
	}
	return err
}

func (l *partLog) Tail(ctx context.Context, visit visitor) error {
	for r, err := range l.topic.Tail(ctx, partlog.Earliest()) {
		if ctx.Err() != nil {
			return nil
		}
		if err != nil || !visit(r.Key, r.Value) {
			return err
		}
	}
	return nil
}

func (l *partLog) Consume(group string, visit visitor) error {
	ctx, stop := context.WithTimeout(context.Background(), consumeTimeout)
	defer stop()
	var handled, committed int64
	err := l.cluster.Consume(ctx, partlog.GroupConfig{Name: group, Topics: []string{topicName}}, func(_ context.Context, r partlog.Record) error {
		if handled++; !visit(r.Key, r.Value) {
			stop()
		}
		return nil
	})
	if err != nil {
		return err
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the group stopped after %d records: %w", handled, ctx.Err())
	}
	offsets, err := l.cluster.GroupOffsets(context.Background(), group)
	for _, o := range offsets {
		committed += max(o.Committed, 0)
	}
	if err == nil && committed != handled {
		return fmt.Errorf("the group handled %d records and committed %d", handled, committed)
	}
	return err
}

func (l *partLog) Settle() error {
	if !l.retains {
		return nil
	}
	return l.cluster.Maintain(context.Background())
}

// Close leaves the producer to the cluster, whose Close ends every goroutine.
func (l *partLog) Close() error { return l.cluster.Close() }
