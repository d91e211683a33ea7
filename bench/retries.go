package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/partlog/partlog"
)

var (
	noneWaiting = contender{"none waiting", reference, openPartlog}
	// twoSeconds is a limit, shown as a row so that a ratio can be judged against it.
	twoSeconds = contender{name: "the limit", role: reference}

	errEndpointDown = errors.New("the endpoint is down")
)

// consumeUntil runs a group until its handler has been called that often.
func consumeUntil(c *partlog.Cluster, g partlog.GroupConfig, calls int, h partlog.Handler) error {
	ctx, stop := context.WithTimeout(context.Background(), consumeTimeout)
	defer stop()
	var called atomic.Int64
	g.Topics = []string{topicName}
	err := c.Consume(ctx, g, func(ctx context.Context, r partlog.Record) error {
		if called.Add(1) == int64(calls) {
			defer stop()
		}
		return h(ctx, r)
	})
	if err == nil && called.Load() != int64(calls) {
		err = fmt.Errorf("the handler was called %d times, not %d", called.Load(), calls)
	}
	return err
}

// retrying measures thousands of records a second that a new group tries, from joining until its progress is stored.
type retrying int

func (n retrying) prepare(c contender, cfg config, data dataset) (trial, error) {
	e, err := load(c, cfg, data, int(n), appendBy(batchSize*cfg.partitions))
	if err != nil {
		return trial{}, err
	}
	cluster, groups, failing := e.(*partLog).cluster, 0, c.role == subject
	return trial{close: e.Close, round: func() (float64, error) {
		groups++
		g := partlog.GroupConfig{Name: fmt.Sprint("group", groups), Workers: 16, Backoff: func(int, error) time.Duration { return time.Hour }}
		warmHeap()
		if err := warmFiles(cfg.dir); err != nil {
			return 0, err
		}
		var failed atomic.Int64
		start := time.Now()
		err := consumeUntil(cluster, g, int(n), func(_ context.Context, r partlog.Record) error {
			if failing && number(r.Key)%100 == 0 {
				failed.Add(1)
				return errEndpointDown
			}
			return nil
		})
		elapsed := time.Since(start)
		if left := cluster.Stats().Groups[g.Name].Unfinished; err == nil && left != failed.Load() {
			err = fmt.Errorf("%d records failed, and %d are stored as unfinished", failed.Load(), left)
		}
		return float64(n) / elapsed.Seconds() / 1e3, err
	}}, nil
}

// postponing measures the milliseconds from Open until a group in which that many records wait has handled a new one in
// each partition. It needs several, since one in which a million wait is paused.
type postponing int

const (
	mostWaitingHeap = 100 << 20
	idleTime        = time.Second
)

var postponingGroup = partlog.GroupConfig{Name: "group", Topics: []string{topicName}, Workers: 16, DurableRetries: true}

func (n postponing) prepare(c contender, cfg config, data dataset) (trial, error) {
	if c.role != subject {
		return trial{round: func() (float64, error) { return 2000, nil }}, nil
	}
	e, err := load(c, cfg, data, int(n), appendBy(batchSize))
	if err != nil {
		return trial{}, err
	}
	due := time.Now().Add(24 * time.Hour)
	err = consumeUntil(e.(*partLog).cluster, postponingGroup, int(n), func(context.Context, partlog.Record) error { return partlog.Later(due) })
	return trial{round: func() (float64, error) { return n.reopen(cfg) }}, errors.Join(err, e.Close())
}

func (n postponing) reopen(cfg config) (ms float64, err error) {
	before := liveHeap()
	start := time.Now()
	cluster, err := partlog.Open(cfg.dir, partlog.Options{})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ctx, stop := context.WithTimeout(context.Background(), consumeTimeout)
	defer stop()
	if err := addToEachPartition(ctx, cluster); err != nil {
		return 0, err
	}
	handled, ended := make(chan struct{}, cfg.partitions), make(chan error, 1)
	go func() {
		ended <- cluster.Consume(ctx, postponingGroup, func(_ context.Context, r partlog.Record) error {
			if r.Value != nil {
				return partlog.Permanent(errors.New("it came early"))
			}
			handled <- struct{}{}
			return nil
		})
	}()
	for range cfg.partitions {
		select {
		case <-handled:
		case err := <-ended:
			return 0, errors.Join(err, ctx.Err())
		}
	}
	ms = time.Since(start).Seconds() * 1e3
	err = n.checkIdle(cluster, before)
	stop()
	return ms, errors.Join(err, <-ended)
}

func addToEachPartition(ctx context.Context, cluster *partlog.Cluster) error {
	topic, err := cluster.Topic(topicName)
	for n := 0; err == nil && n < topic.Partitions(); n++ {
		var p *partlog.Partition
		if p, err = topic.Partition(n); err == nil {
			_, err = p.Produce(ctx, partlog.Record{})
		}
	}
	return err
}

func (n postponing) checkIdle(cluster *partlog.Cluster, heapBefore int64) error {
	time.Sleep(idleTime) // for the last store
	heap := liveHeap() - heapBefore
	debug.FreeOSMemory() // or the runtime spends its idle time on returning what earlier rounds used
	time.Sleep(idleTime)
	cpu := -cpuTime()
	time.Sleep(idleTime)
	cpu += cpuTime()
	waiting := cluster.Stats().Groups[postponingGroup.Name].Waiting
	figures := fmt.Sprintf("%d records wait in %d MiB of heap, with %v of CPU in %v", waiting, heap>>20, cpu, idleTime)
	if waiting != int64(n) || heap >= mostWaitingHeap || cpu > idleTime/100 {
		return errors.New(figures)
	}
	fmt.Println(" ", figures)
	return nil
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
