package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

const (
	// peerSteadyTime ends a peer's round early, which spares it some stalls. partlog writes every byte.
	peerSteadyTime = 15 * time.Second
	// steadyKeys shares no factor with ringRecords, so a key's successive values differ.
	steadyKeys = 1_000_003
	// dropSteps is how often a peer is told to drop old records while the retained bytes turn over once.
	dropSteps = 8
)

// steadiness is how evenly an engine took a long run of appends.
type steadiness struct {
	p50, p99, p999, longest time.Duration
	written, held           int64 // bytes of records; bytes of files after the last append
}

// sustaining measures thousands of records a second, and each call's latency, while it writes that
// many bytes to a log that keeps only its newest records, or each key's newest.
type sustaining int64

func (total sustaining) prepare(c contender, cfg config, data dataset) (trial, error) {
	s := new(steadiness)
	t := onNewLog(c, cfg, func(e engine) (float64, error) {
		calls := max(1, int(int64(total)/int64(cfg.recordSize*batchSize)))
		latencies := make([]time.Duration, 0, calls)
		grown, stopDropping := dropInBackground(e, cfg)
		start := time.Now()
		var err error
		for len(latencies) < calls && err == nil && (c.role == subject || time.Since(start) < peerSteadyTime) {
			first := len(latencies) * batchSize
			b := data.batch(first, batchSize)
			for i := 0; cfg.compact && i < batchSize; i++ {
				putNumber(b.at(i), (first+i)%steadyKeys)
			}
			before := time.Now()
			err = e.Append(b)
			latencies = append(latencies, time.Since(before))
			grown(first + batchSize)
		}
		elapsed := time.Since(start)
		if err = errors.Join(err, stopDropping()); err != nil {
			return 0, err
		}

		n := len(latencies) * batchSize
		if err := s.note(latencies, n, cfg); err != nil {
			return 0, err
		}
		return float64(n) / elapsed.Seconds() / 1e3, verifySurvivors(e, c, cfg, data, n)
	})
	t.steady = s
	return t, nil
}

// note fills s in after a round that wrote n records.
func (s *steadiness) note(latencies []time.Duration, n int, cfg config) (err error) {
	*s = summarize(latencies)
	s.written = int64(n) * int64(cfg.recordSize)
	s.held, err = folderBytes(cfg.dir)
	return err
}

func summarize(latencies []time.Duration) steadiness {
	slices.Sort(latencies)
	perMille := func(rank int) time.Duration { return latencies[(len(latencies)*rank+999)/1000-1] }
	return steadiness{p50: perMille(500), p99: perMille(990), p999: perMille(999), longest: perMille(1000)}
}

// dropInBackground is the retention of an engine that has none. The writer tells grown how many records there are.
func dropInBackground(e engine, cfg config) (grown func(n int), stop func() error) {
	d, ok := e.(dropper)
	if !ok || cfg.retainBytes == 0 {
		return func(int) {}, func() error { return nil }
	}
	offsets, ended := make(chan int, 1), make(chan error, 1)
	go func() {
		var err error
		for offset := range offsets {
			err = errors.Join(err, d.DropBefore(offset))
		}
		ended <- err
	}()
	keep, dropped := cfg.retainRecords(), 0
	grown = func(n int) {
		if n-keep <= dropped+keep/dropSteps {
			return
		}
		select {
		case offsets <- n - keep:
			dropped = n - keep
		default: // the writer never waits for the dropper
		}
	}
	return grown, func() error {
		close(offsets)
		return <-ended
	}
}

func folderBytes(dir string) (total int64, err error) {
	err = eachFile(dir, func(f *os.File) error {
		info, err := f.Stat()
		if err == nil {
			total += info.Size()
		}
		return err
	})
	return total, err
}

// verifySurvivors checks what is left of n records.
func verifySurvivors(e engine, c contender, cfg config, data dataset, n int) error {
	if cfg.compact {
		return verifyNewestValues(e, data, n)
	}
	// partlog's retention runs by itself, and could delete records from under the scan.
	if s, ok := e.(settler); ok && c.role == subject {
		if err := s.Settle(); err != nil {
			return err
		}
	}
	return verifyTail(e, data, n, cfg.retainRecords())
}

// verifyTail checks that e holds an unbroken run of records up to the nth, of about keep or more.
func verifyTail(e engine, data dataset, n, keep int) error {
	first, next, intact := -1, 0, true
	err := e.Scan(func(key, value []byte) bool {
		if first < 0 {
			first, next = number(key), number(key)
		}
		intact = number(key) == next && bytes.Equal(value, data.value(next))
		next++
		return intact
	})
	switch {
	case err != nil:
		return err
	case !intact:
		return fmt.Errorf("record %d is missing or damaged", next-1)
	case next != n || n-first < min(n, keep/2): // an engine may count its own framing, and drop whole segments
		return fmt.Errorf("records %d to %d are left, want about the last %d of %d", first, next, keep, n)
	}
	return nil
}

// verifyNewestValues checks that replaying e gives each key the last value that n records wrote to it.
func verifyNewestValues(e engine, data dataset, n int) error {
	newest := make([]bool, min(n, steadyKeys))
	stray := false
	err := e.Scan(func(key, value []byte) bool {
		k := number(key)
		if stray = k < 0 || k >= len(newest); !stray {
			newest[k] = bytes.Equal(value, data.value(n-1-(n-1-k)%steadyKeys))
		}
		return !stray
	})
	switch stale := slices.Index(newest, false); {
	case err != nil:
		return err
	case stray:
		return errors.New("a key was never written")
	case stale >= 0:
		return fmt.Errorf("key %d lacks its newest value", stale)
	}
	return nil
}
