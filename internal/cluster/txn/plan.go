package txn

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/cluster/keylock"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

const (
	mostExpects = 10_000
	mostBytes   = record.MaxBatchBytes
)

// A Tx is a partlog.Tx, and what groups add to one.
type Tx struct {
	If   []Expect
	Then []Write

	Batches  []Batch           // written after Then, in order. They are changed in place
	Past     []record.Position // the records before these are made durable first
	Draining bool              // it may use the room that the budget keeps for consumers that make room
}

// An Expect is a partlog.Expect.
type Expect struct {
	Topic string
	Key   []byte
	Last  record.Location
}

// A Write is a partlog.Write.
type Write struct {
	Topic   string
	Records []record.Record
}

// A Batch is records that are routed and encoded already.
type Batch struct {
	Partition *engine.Partition
	Batch     record.Batch
}

// A plan is a Tx that has been checked, routed and encoded.
type plan struct {
	*Tx
	topics  []routed
	expects []expectation
	guards  []guard
	parts   []*part
	keys    keylock.Set
	partOf  []*part // for each record of Then
	fate    fate

	partIndex  map[*engine.Partition]*part // only for many
	guardIndex map[*engine.Partition]bool
}

// A fate is claimed once: by a plan's writer before it stores the decision, or by a bundled caller that gives up first.
type fate struct{ claimed atomic.Int32 }

const (
	committing = iota + 1
	aborting
)

// claim reports whether the fate is now the one that is wanted.
func (f *fate) claim(want int32) bool {
	f.claimed.CompareAndSwap(0, want)
	return f.claimed.Load() == want
}

// routed is a topic, and how many partitions it had when the plan was made.
type routed struct {
	*engine.Topic
	partitions int
}

// A part is one batch.
type part struct {
	partition *engine.Partition
	builder   record.Builder
	batch     record.Batch
	append    engine.Append
	at        record.Location // of the first record that has not been told its own
	err       error
	written   bool // or may be
	keyed     bool
	markErr   error // why its marker was left to the background
	place     place // if the plan is bundled
}

// fewParts are searched one by one, which for most transactions is cheaper than a map.
const fewParts = 8

func (c *Coordinator) plan(tx *Tx) (*plan, error) {
	if len(tx.If) > mostExpects {
		return nil, fmt.Errorf("transaction: %w: it has %d Expects, and the limit is %d", record.ErrInvalid, len(tx.If), mostExpects)
	}
	p := &plan{Tx: tx, keys: keylock.Set{Table: c.locks}}
	for _, x := range tx.If {
		t, err := p.topic(c.engine, x.Topic)
		if err != nil && x.wantsRecord() && c.engine.Err() == nil {
			err = fmt.Errorf("%w: %w", x.conflict("its topic is gone"), err)
		}
		if err == nil {
			err = p.expect(t, x)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := p.encode(c.engine); err != nil {
		return nil, err
	}
	return p, p.addBatches()
}

func (p *plan) topic(e *engine.Engine, name string) (*engine.Topic, error) {
	if i := slices.IndexFunc(p.topics, func(t routed) bool { return t.Name == name }); i >= 0 {
		return p.topics[i].Topic, nil
	}
	t, err := e.Topic(name)
	if err == nil {
		p.topics = append(p.topics, routed{t, len(t.State().Partitions)})
	}
	return t, err
}

func (p *plan) encode(e *engine.Engine) error {
	now, bytes := time.Now(), 0
	p.partOf = make([]*part, 0, p.records())
	for w, write := range p.Then {
		t, err := p.topic(e, write.Topic)
		if err != nil {
			return err
		}
		router := t.Router(engine.Routed, len(write.Records))
		for i := range write.Records {
			r := &write.Records[i]
			n, err := router.Next(r.Key)
			if err != nil {
				return err
			}
			to := p.partFor(router.Partitions[n])
			if to.builder.Count() > 0 {
				bytes -= to.builder.Len()
			}
			if err := to.builder.Add(r, now, router.Settings.MaxBatchBytes); err != nil {
				return fmt.Errorf("%s: record %d of write %d: %w", to.partition, i, w, err)
			}
			if bytes += to.builder.Len(); bytes > mostBytes {
				return fmt.Errorf("transaction: %w: its batches take more than %d bytes", record.ErrTooLarge, mostBytes)
			}
			p.partOf = append(p.partOf, to)
			p.keys.Add(t.ID, r.Key)
			to.keyed = to.keyed || r.Key != nil
		}
	}
	for _, to := range p.parts {
		if to.keyed && len(p.parts) > 1 { // or another writer could follow one batch, and then precede the next
			p.guard(to.partition)
		}
	}
	return p.finishBatches(e)
}

func (p *plan) finishBatches(e *engine.Engine) (err error) {
	for _, to := range p.parts {
		if to.batch, err = to.builder.Finish(to.partition.Topic.State().Settings.Compression, &e.Codecs); err != nil {
			return err
		}
		p.keys.Pass(to.batch)
	}
	return nil
}

func (tx *Tx) records() (n int) {
	for _, w := range tx.Then {
		n += len(w.Records)
	}
	return n
}

// findPart may return nil.
func (p *plan) findPart(in *engine.Partition) *part {
	for _, to := range p.parts[:min(len(p.parts), fewParts)] {
		if to.partition == in {
			return to
		}
	}
	return p.partIndex[in]
}

func (p *plan) partFor(in *engine.Partition) *part {
	if to := p.findPart(in); to != nil {
		return to
	}
	to := &part{partition: in}
	if p.parts = append(p.parts, to); len(p.parts) > fewParts {
		if p.partIndex == nil {
			p.partIndex = map[*engine.Partition]*part{}
		}
		p.partIndex[in] = to
	}
	return to
}

// addBatches locks the batches' keys only beside other locks, which they must not wait for out of order. By themselves
// they are like any other writer's.
func (p *plan) addBatches() error {
	for _, b := range p.Batches {
		t := b.Partition.Topic
		if err := t.Err(); err != nil {
			return err
		}
		p.parts = append(p.parts, &part{partition: b.Partition, batch: b.Batch})
		if len(p.topics) > 0 && !t.State().Internal {
			if err := p.keys.AddKeysOf(t.ID, b.Batch); err != nil {
				return err
			}
			p.keys.Pass(b.Batch)
		}
	}
	return nil
}

// outdated reports whether a topic has grown or been deleted, so that the keys may belong elsewhere.
func (p *plan) outdated() bool {
	return slices.ContainsFunc(p.topics, func(t routed) bool { return t.Err() != nil || len(t.State().Partitions) != t.partitions })
}

// inOnePartition reports whether the transaction can be one ordinary batch.
func (p *plan) inOnePartition() bool {
	return len(p.parts) == 1 && !slices.ContainsFunc(p.expects, func(x expectation) bool { return x.home != p.parts[0].partition })
}

func (p *plan) locations() []record.Location {
	locations := make([]record.Location, len(p.partOf))
	for i, to := range p.partOf {
		locations[i] = to.at
		to.at.Offset++
	}
	return locations
}

// Unwritten returns the locations that go with an error.
func (tx *Tx) Unwritten() []record.Location {
	locations := make([]record.Location, 0, tx.records())
	for _, w := range tx.Then {
		for range w.Records {
			locations = append(locations, record.Location{Topic: w.Topic, Offset: -1})
		}
	}
	return locations
}

func (x Expect) wantsRecord() bool { return x.Last != record.Location{} && x.Last.Offset >= 0 }

func (x Expect) conflict(why string) error {
	return fmt.Errorf("topic %q: key %.64q: %w: %s", x.Topic, x.Key, log.ErrConflict, why)
}
