// Package draft turns one produce call into a batch for each partition, and appends them side by side.
package draft

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const (
	mostWorkers = 64      // partitions that one call waits for at a time
	mostKept    = 4 << 20 // bytes that a Draft keeps for its next use
)

// A Draft is reused, so that a call allocates nothing. It is for one call at a time.
type Draft struct {
	parts []*part // in use, then spare beyond len
	index []*part // by partition; nil where it has no records

	ctx     context.Context
	topic   *broker.TopicState
	codecs  *record.Codecs
	target  partition.Target
	next    atomic.Int32
	workers sync.WaitGroup
	worker  func() // made once: a go statement with a receiver would allocate
}

type part struct {
	builder record.Builder
	number  int
	at      record.Location // of the first record that has not been told its own
	err     error
}

// New returns an empty Draft.
func New() *Draft {
	d := &Draft{}
	d.worker = func() {
		defer d.workers.Done()
		d.work()
	}
	return d
}

// Produce writes each record to the partition in its location, and completes the location. It returns nil, or one
// error for each record.
func (d *Draft) Produce(ctx context.Context, t *broker.TopicState, codecs *record.Codecs, to partition.Target, rs []record.Record, locations []record.Location) []error {
	d.ctx, d.topic, d.codecs, d.target = ctx, t, codecs, to
	defer d.reset()
	d.encode(rs, locations)
	d.append()

	var errs []error
	for from := 0; from < len(locations); {
		run := firstRun(locations[from:])
		p := d.index[run[0].Partition]
		if p.err == nil {
			locate(run, &p.at)
		} else {
			if errs == nil {
				errs = make([]error, len(rs))
			}
			for i := range run {
				errs[from+i], run[i] = p.err, record.Location{Topic: t.Name, TopicID: t.ID, Partition: p.number, Offset: -1}
			}
		}
		from += len(run)
	}
	return errs
}

// firstRun returns the leading locations that share a partition.
func firstRun(locations []record.Location) []record.Location {
	n, number := 1, locations[0].Partition
	for n < len(locations) && locations[n].Partition == number {
		n++
	}
	return locations[:n]
}

// locate completes a run of locations from next, which it moves past them.
func locate(run []record.Location, next *record.Location) {
	topic, id, first, epoch := next.Topic, next.TopicID, next.Offset, next.Epoch
	for i := range run {
		l := &run[i]
		l.Topic, l.TopicID, l.Offset, l.Epoch = topic, id, first+int64(i), epoch
	}
	next.Offset += int64(len(run))
}

func (d *Draft) encode(rs []record.Record, locations []record.Location) {
	if missing := len(d.topic.Slots) - len(d.index); missing > 0 {
		d.index = append(d.index, make([]*part, missing)...)
	}
	now, limit := time.Now(), d.topic.Settings.MaxBatchBytes
	for from, to := 0, 0; to < len(rs); from = to {
		to += len(firstRun(locations[from:]))
		p := d.index[locations[from].Partition]
		if p == nil {
			p = d.begin(locations[from].Partition)
		}
		if p.err != nil {
			continue
		}
		for i := from; i < to; i++ {
			if err := p.builder.Add(&rs[i], now, limit); err != nil {
				p.err = fmt.Errorf("%s: record %d: %w", d.topic.Slots[p.number], i, err)
				break
			}
		}
	}
}

func (d *Draft) begin(number int) *part {
	n := len(d.parts)
	if n == cap(d.parts) {
		d.parts = append(d.parts, nil)
	}
	if d.parts = d.parts[:n+1]; d.parts[n] == nil {
		d.parts[n] = &part{}
	}
	p := d.parts[n]
	p.number, d.index[number] = number, p
	return p
}

func (d *Draft) append() {
	if len(d.parts) > 1 && d.waits() {
		for range min(len(d.parts), mostWorkers) - 1 {
			d.workers.Add(1)
			go d.worker()
		}
		defer d.workers.Wait()
	}
	d.work()
}

// waits reports whether an append would wait for a sync, a follower or a leader. If not, it costs less than a goroutine.
func (d *Draft) waits() bool {
	if s := &d.topic.Settings; !s.Sync.Lazy() || s.Replicas > 1 {
		return true
	}
	return slices.ContainsFunc(d.parts, func(p *part) bool {
		leader, _ := d.topic.Slots[p.number].Config().Leader() // the append meets the error again
		return leader == nil
	})
}

func (d *Draft) work() {
	for i := d.next.Add(1) - 1; int(i) < len(d.parts); i = d.next.Add(1) - 1 {
		p := d.parts[i]
		if p.err != nil {
			continue
		}
		var batch record.Batch
		if batch, p.err = p.builder.Finish(d.topic.Settings.Compression, d.codecs); p.err == nil {
			p.at, p.err = d.topic.Slots[p.number].Produce(d.ctx, batch, d.target)
		}
	}
}

func (d *Draft) reset() {
	kept := 0
	for _, p := range d.parts {
		d.index[p.number], p.err = nil, nil
		p.builder.Reset()
		if kept += p.builder.Cap(); kept > mostKept {
			p.builder = record.Builder{}
		}
	}
	d.parts, d.ctx, d.topic = d.parts[:0], nil, nil
	d.next.Store(0)
}
