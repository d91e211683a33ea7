package main

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// What a round must write to wrap partlog's journal three times. An entry there is a batch behind a header.
const (
	wrapBytes      = 3 * 64 << 20
	entryOverhead  = 68 + 61 // the entry's header and the batch's
	recordOverhead = 7       // the least that a record adds to its key and value
)

// wrapping measures thousands of synced records a second, over enough of them to include the journal's checkpoints.
type wrapping struct {
	callers, perCall int
	scale            float64 // the share of a full round to write
}

// records counts one entry a call. A call that reaches several partitions makes more, and so wraps the journal sooner.
func (w wrapping) records(recordSize int) int {
	callBytes := entryOverhead + w.perCall*(recordSize+recordOverhead)
	return (int(w.scale*wrapBytes)/callBytes + 1) * w.perCall
}

func (w wrapping) prepare(c contender, cfg config, data dataset) (trial, error) {
	// The other rivals have no shared log to wrap, and JetStream would take minutes.
	if c.role != subject && c.name != pebbleDB.name {
		return writing{write: appendFrom(w.callers), unordered: true}.prepare(c, cfg, data)
	}
	want := w.records(cfg.recordSize)
	return onNewLog(c, cfg, func(e engine) (float64, error) {
		start := time.Now()
		latencies, err := w.call(e, data, func(first int) bool { return first < want })
		elapsed := time.Since(start)
		if err != nil {
			return 0, err
		}
		n := len(latencies) * w.perCall
		return float64(n) / elapsed.Seconds() / 1e3, data.verify(e, n, false)
	}), nil
}

// call has the callers append until more refuses a call's first record, and gives each call's latency.
func (w wrapping) call(e engine, data dataset, more func(first int) bool) ([]time.Duration, error) {
	var next atomic.Int64
	var wg sync.WaitGroup
	errs, latencies := make([]error, w.callers), make([][]time.Duration, w.callers)
	for g := range w.callers {
		wg.Go(func() {
			b := batch{make([]byte, w.perCall*data.ring.size), data.ring.size}
			for errs[g] == nil {
				first := next.Load()
				if !more(int(first)) {
					return
				}
				if !next.CompareAndSwap(first, first+int64(w.perCall)) { // a number is taken only to be written
					continue
				}
				for i := range w.perCall {
					data.copyTo(b.at(i), int(first)+i)
				}
				before := time.Now()
				errs[g] = e.Append(b)
				latencies[g] = append(latencies[g], time.Since(before))
			}
		})
	}
	wg.Wait()
	return slices.Concat(latencies...), errors.Join(errs...)
}

// lasting is wrapping for a minute in one round, with each call timed. An engine that has groups runs one meanwhile.
type lasting wrapping

func (l lasting) prepare(c contender, cfg config, data dataset) (trial, error) {
	s := new(steadiness)
	t := onNewLog(c, cfg, func(e engine) (float64, error) {
		catchUp := consumeInBackground(e, data)
		start := time.Now()
		deadline := start.Add(time.Duration(l.scale * float64(time.Minute)))
		latencies, err := wrapping(l).call(e, data, func(first int) bool { return first == 0 || time.Until(deadline) > 0 })
		elapsed := time.Since(start)
		if err != nil {
			return 0, err
		}
		n := len(latencies) * l.perCall
		if err := s.note(latencies, n, cfg); err != nil {
			return 0, err
		}
		return float64(n) / elapsed.Seconds() / 1e3, errors.Join(catchUp(n), data.verify(e, n+1, false))
	})
	t.steady = s
	return t, nil
}

// consumeInBackground starts a group, if e has groups. After n records, catchUp appends one more, which wakes a group
// that is waiting, and checks that the group handles and commits them all.
func consumeInBackground(e engine, data dataset) (catchUp func(n int) error) {
	c, hasGroups := e.(consumer)
	if !hasGroups {
		return func(n int) error { return e.Append(data.batch(n, 1)) }
	}
	var total atomic.Int64
	var got digest
	ended := make(chan error, 1)
	go func() {
		ended <- c.Consume("group", func(key, value []byte) bool {
			got.touch(key, value)
			return int64(got.count) != total.Load()
		})
	}()
	return func(n int) error {
		total.Store(int64(n + 1))
		if err := e.Append(data.batch(n, 1)); err != nil {
			return err
		}
		if err := <-ended; err != nil {
			return err
		}
		return got.check(data.digest(n+1, (*digest).touch))
	}
}
