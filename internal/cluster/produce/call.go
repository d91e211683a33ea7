// Package produce routes records and makes batches of them: at once for a Produce call (call.go), or in the
// background for a Producer (sender.go). The batches go to the engine.
package produce

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const (
	mostWorkers = 64      // partitions that one call waits for at a time
	mostKept    = 4 << 20 // bytes that a call keeps for its next use
)

// Calls makes Produce calls, and reuses their memory so that one allocates only its locations. The zero value is ready.
type Calls struct{ pool sync.Pool }

// A call is the records of one Produce, as a batch for each partition.
type call struct {
	parts []*part // in use, then spare beyond len
	index []*part // by partition; nil where it has no records

	ctx    context.Context
	topic  *engine.TopicState
	target partition.Target

	todo    []*part // that the workers share
	next    atomic.Int32
	workers sync.WaitGroup
	worker  func() // made once: a go statement with a receiver would allocate
}

// A part is a call's batch for one partition.
type part struct {
	partition *engine.Partition
	builder   record.Builder
	append    engine.Append
	started   bool
	at        record.Location // of the first record that has not been told its own
	err       error
}

// Produce writes records to one partition, or to those that they are routed to if number is engine.Routed. It returns
// a location for each record, and nil or an error for each.
func (cs *Calls) Produce(ctx context.Context, t *engine.Topic, number int, to partition.Target, rs []record.Record) ([]record.Location, []error) {
	locations := make([]record.Location, len(rs))
	router, err := t.Router(number, len(rs)), t.Err()
	for i := 0; i < len(rs) && err == nil; i++ {
		locations[i].Partition, err = router.Next(rs[i].Key)
	}
	if err != nil {
		return Refuse(t.Name, locations, err)
	}
	c, _ := cs.pool.Get().(*call)
	if c == nil {
		c = new(call)
		c.worker = func() {
			defer c.workers.Done()
			c.work()
		}
	}
	c.ctx, c.topic, c.target = ctx, router.TopicState, to
	c.encode(rs, locations)
	c.write()
	errs := c.locate(locations)
	c.reset()
	cs.pool.Put(c)
	return locations, errs
}

// Refuse fails a whole call before anything is written.
func Refuse(topic string, locations []record.Location, err error) ([]record.Location, []error) {
	for i := range locations {
		locations[i].Topic, locations[i].Offset = topic, -1
	}
	return locations, slices.Repeat([]error{err}, max(len(locations), 1))
}

// firstRun returns the leading locations that share a partition.
func firstRun(locations []record.Location) []record.Location {
	n, number := 1, locations[0].Partition
	for n < len(locations) && locations[n].Partition == number {
		n++
	}
	return locations[:n]
}

func (c *call) encode(rs []record.Record, locations []record.Location) {
	if missing := len(c.topic.Partitions) - len(c.index); missing > 0 {
		c.index = append(c.index, make([]*part, missing)...)
	}
	now, limit := time.Now(), c.topic.Settings.MaxBatchBytes
	for from, to := 0, 0; to < len(rs); from = to {
		to += len(firstRun(locations[from:]))
		p := c.partFor(locations[from].Partition)
		for i := from; i < to && p.err == nil; i++ {
			if err := p.builder.Add(&rs[i], now, limit); err != nil {
				p.err = fmt.Errorf("%s: record %d: %w", p.partition, i, err)
			}
		}
	}
}

func (c *call) partFor(number int) *part {
	if p := c.index[number]; p != nil {
		return p
	}
	n := len(c.parts)
	if n == cap(c.parts) {
		c.parts = append(c.parts, nil)
	}
	if c.parts = c.parts[:n+1]; c.parts[n] == nil {
		c.parts[n] = &part{}
	}
	p := c.parts[n]
	p.partition, c.index[number] = c.topic.Partitions[number], p
	return p
}

// write starts every part and then awaits them, on the caller's goroutine. Only parts that wait for a sync of their
// own or for a new leader get goroutines, so that those waits overlap.
func (c *call) write() {
	if len(c.parts) == 1 {
		c.start(c.parts[0])
		c.finish(c.parts[0])
		return
	}
	lazy := c.topic.Settings.Sync.Lazy()
	for _, p := range c.parts {
		if lazy || p.partition.Replicas.SharesSync(p.builder.Len()) {
			c.start(p)
		}
	}
	for _, p := range c.parts {
		if p.started && !lazy {
			p.append.Flush()
		}
	}
	for _, p := range c.parts {
		if p.started && p.append.AwaitLeader(c.ctx) {
			c.finish(p)
		} else {
			c.todo = append(c.todo, p)
		}
	}
	for range min(len(c.todo), mostWorkers) - 1 {
		c.workers.Add(1)
		go c.worker()
	}
	c.work()
	c.workers.Wait()
}

func (c *call) work() {
	for i := c.next.Add(1) - 1; int(i) < len(c.todo); i = c.next.Add(1) - 1 {
		c.start(c.todo[i])
		c.finish(c.todo[i])
	}
}

func (c *call) start(p *part) {
	if p.started || p.err != nil {
		return
	}
	var batch record.Batch
	if batch, p.err = p.builder.Finish(c.topic.Settings.Compression, &p.partition.Topic.Engine().Codecs); p.err == nil {
		p.started = true
		p.append.Start(c.ctx, p.partition, batch, c.target)
	}
}

func (c *call) finish(p *part) {
	if p.started {
		p.at, p.err = p.append.Await(c.ctx)
	}
}

// locate completes each record's location from its part's outcome.
func (c *call) locate(locations []record.Location) (errs []error) {
	for from := 0; from < len(locations); {
		run := firstRun(locations[from:])
		if p := c.index[run[0].Partition]; p.err == nil {
			topic, id, first, epoch := p.at.Topic, p.at.TopicID, p.at.Offset, p.at.Epoch
			for i := range run {
				l := &run[i]
				l.Topic, l.TopicID, l.Offset, l.Epoch = topic, id, first+int64(i), epoch
			}
			p.at.Offset += int64(len(run))
		} else {
			if errs == nil {
				errs = make([]error, len(locations))
			}
			for i := range run {
				errs[from+i], run[i] = p.err, p.partition.Key.Unwritten()
			}
		}
		from += len(run)
	}
	return errs
}

func (c *call) reset() {
	kept := 0
	for _, p := range c.parts {
		c.index[p.partition.Key.Partition] = nil
		p.partition, p.append, p.started, p.err = nil, engine.Append{}, false, nil
		p.builder.Reset()
		if kept += p.builder.Cap(); kept > mostKept {
			p.builder = record.Builder{}
		}
	}
	c.parts, c.todo, c.ctx, c.topic = c.parts[:0], c.todo[:0], nil, nil
	c.next.Store(0)
}
