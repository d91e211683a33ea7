package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/partlog/partlog"
)

var bySend = contender{"Producer.Send", reference, openPartlog}

// emitting measures thousands of records a second that a new group copies to a new topic, until all are acknowledged.
type emitting int

func (n emitting) prepare(c contender, cfg config, data dataset) (trial, error) {
	e, err := load(c, cfg, data, int(n), appendBy(batchSize*cfg.partitions))
	if err != nil {
		return trial{}, err
	}
	l, rounds := e.(*partLog), 0
	if l.producer, err = l.cluster.NewProducer(partlog.ProducerConfig{}); err != nil {
		return trial{}, errors.Join(err, e.Close())
	}
	return trial{close: e.Close, round: func() (float64, error) {
		rounds++
		ctx, name := context.Background(), fmt.Sprint("copy", rounds)
		out, err := l.cluster.EnsureTopic(ctx, name, partlog.TopicConfig{Partitions: cfg.partitions})
		warmHeap()
		if err = errors.Join(err, warmFiles(cfg.dir)); err != nil {
			return 0, err
		}
		start := time.Now()
		err = consumeUntil(l.cluster, partlog.GroupConfig{Name: name}, int(n), func(ctx context.Context, r partlog.Record) error {
			if c.role == subject {
				return partlog.Emit(ctx, name, partlog.Record{Key: r.Key, Value: r.Value})
			}
			return l.producer.Send(ctx, name, partlog.Record{Key: r.Key, Value: r.Value}, l.done)
		})
		err = errors.Join(err, l.Flush())
		elapsed := time.Since(start)
		return float64(n) / elapsed.Seconds() / 1e3, errors.Join(err, n.check(ctx, out), l.cluster.DeleteTopic(ctx, name))
	}}, nil
}

func (n emitting) check(ctx context.Context, out *partlog.Topic) error {
	seen, count := make([]bool, n), 0
	for r, err := range out.Read(ctx, partlog.Earliest()) {
		if err != nil {
			return err
		}
		if seen[number(r.Key)] {
			return fmt.Errorf("record %d was copied twice", number(r.Key))
		}
		seen[number(r.Key)], count = true, count+1
	}
	if count != int(n) {
		return fmt.Errorf("%d of %d records were copied", count, n)
	}
	return nil
}
