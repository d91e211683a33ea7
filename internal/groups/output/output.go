// Package output holds what handlers emit until their group stores its progress. Records are checked and routed when they
// are emitted, so that a bad one is its own attempt's error, and encoded only when many can share a batch.
package output

import (
	"fmt"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/record"
)

// mostKept bounds the memory that a worker keeps from one attempt for the next.
const mostKept = 64 << 10

// A Router makes outputs for one cluster. It is safe for concurrent use. Its pools leave an idle group's memory to the collector.
type Router struct {
	Engine                 *engine.Engine
	calls, lists, builders sync.Pool
}

// A call is the memory for one Route.
type call struct {
	outputs List
	trial   record.Builder
}

func get[T any](pool *sync.Pool) *T {
	if used, ok := pool.Get().(*T); ok {
		return used
	}
	return new(T)
}

// Route checks and copies records, and lends them to keep, whose error it returns.
func (r *Router) Route(topic string, records []record.Record, keep func(*List) error) error {
	t, err := r.Engine.Topic(topic)
	if err != nil {
		return err
	}
	r.Engine.Budget.ExpectDraining(topic)
	c := get[call](&r.calls)
	if err = c.route(t, records); err == nil {
		err = keep(&c.outputs)
	}
	c.outputs.Reset()
	r.calls.Put(c)
	return err
}

func (c *call) route(t *engine.Topic, records []record.Record) error {
	router := t.Router(engine.Routed, len(records))
	for i := range records {
		n, err := router.Next(records[i].Key)
		if err != nil {
			return err
		}
		to, limit := router.Partitions[n], router.Settings.MaxBatchBytes
		c.trial.Reset()
		if err := c.trial.Add(&records[i], time.Unix(0, 0), limit); err != nil { // alone, it has one size at any time
			return fmt.Errorf("%s: record %d: %w", to, i, err)
		}
		c.outputs.add(to, &records[i], c.trial.Len()-record.HeaderSize, limit)
	}
	return nil
}

// NewList returns an empty list, for Reuse to take back.
func (r *Router) NewList() *List { return get[List](&r.lists) }

// Reuse takes a list that nothing reads any more.
func (r *Router) Reuse(l *List) {
	l.Reset()
	r.lists.Put(l)
}
