package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/partlog/partlog"
)

const (
	keyHeapLimit  = 64 << 20
	lookupsARound = 100_000
	historyLength = 20
)

var (
	byGet       = contender{"Get", reference, openPartlog}
	byScan      = contender{"a scan", reference, openPartlog}
	tenthSecond = contender{name: "the limit", role: reference} // 100 ms
)

func keyWorkloads() []workload {
	const keys = lookingUp(10_000_000)
	return []workload{
		{"K1", "Lookup among 10M keys", microseconds, 100, config{}, keys.hits, []contender{byGet, underTest}, []target{{0.333, byGet.name}}},
		{"K1m", "K1 for keys that are not there", microseconds, 100, config{}, keys.misses, []contender{byGet, underTest}, []target{{0.333, byGet.name}}},
		{"K1r", "the first Lookup of K1 after a reopen", milliseconds, 100, config{}, keys.reopened, []contender{tenthSecond, underTest}, []target{{1, tenthSecond.name}}},
		{"K2", "ReadKey of 20 records among 2M", microseconds, 100, config{}, readingKey(2_000_000).prepare, []contender{byScan, underTest}, []target{{500, byScan.name}}},
	}
}

// lookingUp measures Lookup among that many keys, each written once.
type lookingUp int

func (n lookingUp) hits(c contender, cfg config, data dataset) (trial, error) {
	return n.prepare(c, cfg, data, 0)
}

func (n lookingUp) misses(c contender, cfg config, data dataset) (trial, error) {
	return n.prepare(c, cfg, data, int(n))
}

// prepare asks for the n keys from first on. Get, as the reference, always finds its record.
func (n lookingUp) prepare(c contender, cfg config, data dataset, first int) (trial, error) {
	e, err := load(c, cfg, data, int(n), appendBy(batchSize))
	if err != nil {
		return trial{}, err
	}
	l, key := e.(*partLog), bytes.Clone(data.batch(0, 1).at(0)[:keySize])
	ask := func(i int) error { return n.lookUp(l.topic, data, key, first+i) }
	if c.role != subject {
		ask = func(i int) error { _, err := l.partition.Get(context.Background(), int64(i)); return err }
	}
	before := liveHeap()
	err = ask(0)
	if after := liveHeap(); err == nil && after > before+keyHeapLimit {
		err = fmt.Errorf("the index takes %d MiB of heap", (after-before)>>20)
	}
	if err != nil {
		return trial{}, errors.Join(err, e.Close())
	}
	return trial{close: e.Close, round: func() (float64, error) {
		calls, start := min(lookupsARound, int(n)), time.Now()
		for range calls {
			if err := ask(rand.IntN(int(n))); err != nil {
				return 0, err
			}
		}
		return time.Since(start).Seconds() * 1e6 / float64(calls), nil
	}}, nil
}

// lookUp checks the answer for record i, whose key it builds in key.
func (n lookingUp) lookUp(topic *partlog.Topic, data dataset, key []byte, i int) error {
	data.copyTo(key, i)
	r, err := topic.Lookup(context.Background(), key)
	if i < int(n) && err == nil && r.Offset == int64(i) || i >= int(n) && errors.Is(err, partlog.ErrNotFound) {
		return nil
	}
	return errors.Join(fmt.Errorf("key %d gave offset %d", i, r.Offset), err)
}

func (n lookingUp) reopened(c contender, cfg config, data dataset) (trial, error) {
	if c.role != subject {
		return trial{round: func() (float64, error) { return 100, nil }}, nil
	}
	indexed, err := n.hits(c, cfg, data)
	if err != nil {
		return trial{}, err
	}
	return trial{round: func() (float64, error) {
		e, err := c.open(cfg)
		if err != nil {
			return 0, err
		}
		start := time.Now()
		err = n.lookUp(e.(*partLog).topic, data, make([]byte, keySize), 0)
		return time.Since(start).Seconds() * 1e3, errors.Join(err, e.Close())
	}}, indexed.close()
}

// readingKey measures the reading of one key's history among that many records.
type readingKey int

func (n readingKey) prepare(c contender, cfg config, data dataset) (trial, error) {
	e, err := c.open(cfg)
	if err != nil {
		return trial{}, err
	}
	ctx, topic, keys := context.Background(), e.(*partLog).topic, int(n)/historyLength
	keyOf := func(i int) []byte { return fmt.Append(nil, "account-", i%keys) }
	records := make([]partlog.Record, batchSize)
	for first := 0; first < int(n) && err == nil; first += batchSize {
		for i := range records {
			records[i] = partlog.Record{Key: keyOf(first + i), Value: data.value(first + i)}
		}
		_, err = topic.Produce(ctx, records...)
	}
	history := func() error {
		key, found := keyOf(rand.IntN(keys)), 0
		read := topic.ReadKey(ctx, key, partlog.Earliest())
		if c.role != subject {
			read = topic.Read(ctx, partlog.Earliest())
		}
		for r, err := range read {
			if err != nil {
				return err
			} else if bytes.Equal(r.Key, key) {
				found++
			}
		}
		if found != historyLength {
			return fmt.Errorf("%s has %d records, want %d", key, found, historyLength)
		}
		return nil
	}
	if err = errors.Join(err, history(), syncFiles(cfg.dir)); err != nil {
		return trial{}, errors.Join(err, e.Close())
	}
	calls := 1
	if c.role == subject {
		calls = min(1000, keys)
	}
	return trial{close: e.Close, round: func() (float64, error) {
		start := time.Now()
		for range calls {
			if err := history(); err != nil {
				return 0, err
			}
		}
		return time.Since(start).Seconds() * 1e6 / float64(calls), nil
	}}, nil
}
