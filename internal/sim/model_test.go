package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/partlog/partlog"
)

// A tick orders events that virtual time cannot.
type tick int64

// ongoing is the end of something that has not ended.
const ongoing tick = math.MaxInt64

// A model is all that clients have sent and been told. Its callers hold its lock, as for its topics and ledgers.
type model struct {
	*history
	sync.Mutex
	clock   tick
	entries []*entry // by id
	cuts    []tick   // by broker: when it last lost what it had not synced

	harms    []*harm
	setAside []string // where brokers have moved the folders of harmed replicas
	diskFull tick     // when the cluster last recovered from a full disk
}

func (m *model) now() tick {
	m.clock++
	return m.clock
}

// begin gives the tick at which a call starts. It takes the lock.
func (m *model) begin() (asked tick) {
	m.locked(func() { asked = m.now() })
	return asked
}

func (m *model) locked(f func()) {
	m.Lock()
	defer m.Unlock()
	f()
}

// A topic lasts from its creation to its deletion. Another may then take its name.
type topic struct {
	*model
	name           string
	id             int64               // 0 until a location shows it
	config         partlog.TopicConfig // the most forgiving of those that it may have had
	doomed         bool                // its deletion has been asked for
	lazyUntil      tick
	mostMinISR     int  // that was ever asked for
	fewestReplicas int  // likewise
	everyOnly      bool // it has never been under SyncNever
	ledgers        map[int]*ledger
	sent           []*entry
	byKey          map[string][]*entry
}

func (m *model) newTopic(name string, c partlog.TopicConfig) *topic {
	t := &topic{model: m, name: name, config: c, everyOnly: true, fewestReplicas: c.Replicas, ledgers: map[int]*ledger{}, byKey: map[string][]*entry{}}
	t.allow(c)
	return t
}

// allow widens what is expected of the topic to cover c. Call it before c may take effect.
func (t *topic) allow(c partlog.TopicConfig) {
	have := &t.config
	t.mostMinISR, t.fewestReplicas = max(t.mostMinISR, c.MinISR), min(t.fewestReplicas, c.Replicas)
	have.MinISR, have.Compact = min(have.MinISR, c.MinISR), have.Compact || c.Compact
	have.MaxAge, have.MaxBytes = leastPositive(have.MaxAge, c.MaxAge), leastPositive(have.MaxBytes, c.MaxBytes)
	have.SegmentBytes = max(have.SegmentBytes, c.SegmentBytes)
	if c.Sync.Lazy() {
		t.lazyUntil, t.everyOnly = ongoing, t.everyOnly && c.Sync != partlog.SyncNever()
	}
}

func leastPositive[T ~int64](a, b T) T {
	if a > 0 && b > 0 {
		return min(a, b)
	}
	return max(a, b, 0)
}

func (t *topic) ledger(partition int) *ledger {
	if t.ledgers[partition] == nil {
		t.ledgers[partition] = &ledger{topic: t, number: partition}
	}
	return t.ledgers[partition]
}

// routed stands for a partition that the partitioner chooses.
const routed = -1

// An entry is a record that was sent.
type entry struct {
	id        int
	topic     *topic
	record    partlog.Record
	partition int // routed until it is known
	sent      tick
	sentAt    time.Time
	refused   error
	answered  tick
	batch     []*entry // those that are written with it or not at all, once known
	places    []*place // more than one only after a loss
}

func (e *entry) tombstone() bool { return e.record.Value == nil }

// send makes up a record that no other is like, and returns a copy that the caller may overwrite.
func (t *topic) send(d dice, partition, size int) (*entry, partlog.Record) {
	e := &entry{id: len(t.entries), topic: t, partition: partition, sent: t.now(), sentAt: time.Now(), answered: ongoing}
	r := partlog.Record{
		Key:     keyOf(d),
		Value:   bytes.Repeat([]byte{byte(e.id)}, size),
		Headers: []partlog.Header{{Key: "id", Value: strconv.AppendInt(nil, int64(e.id), 10)}},
		Time:    e.sentAt.Add(time.Duration(d.IntN(7)-3) * time.Hour).Truncate(time.Millisecond),
	}
	if d.oneIn(5) {
		r.Value = nil
	}
	e.record = r
	r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
	t.entries, t.sent, t.byKey[string(r.Key)] = append(t.entries, e), append(t.sent, e), append(t.byKey[string(r.Key)], e)
	return e, r
}

// keyOf has common keys, which compaction finds, and rare ones, whose tombstones get to expire.
func keyOf(d dice) []byte { return strconv.AppendInt([]byte("k"), int64(d.IntN(pick(d, 4, 100))), 10) }

// answered takes the result of writing entries to one partition as one batch.
func (t *topic) answered(batch []*entry, first partlog.Location, err error) {
	l := t.ledger(first.Partition)
	t.notef("produce %s #%d+%d: offset %d, epoch %d, %v", l, batch[0].id, len(batch), first.Offset, first.Epoch, err)
	for _, e := range batch {
		e.batch, e.answered = batch, t.now()
		if err != nil && !errors.Is(err, partlog.ErrUnknownOutcome) {
			e.refused = err
		} else {
			l.takes(e)
		}
	}
	switch {
	case (err == nil) != (first.Offset >= 0):
		t.failf("%s: #%d has offset %d and error %v", l, batch[0].id, first.Offset, err)
	case err == nil:
		t.count("records acknowledged", len(batch))
		t.identify(first)
		l.checkEnd(first.Offset, batch[0].sent)
		l.place(batch[0], first.Offset, first.Epoch)
	case batch[0].refused == nil:
		t.count("records of unknown outcome", len(batch))
	default:
		t.count("records refused", len(batch))
	}
	for _, e := range batch {
		for _, p := range e.places { // a reader may have been quicker than the answer
			l.place(e, p.offset, p.epoch)
		}
	}
}

func (t *topic) identify(at partlog.Location) {
	if t.id = cmp.Or(t.id, at.TopicID); t.id != at.TopicID || t.name != at.Topic {
		t.failf("a record of topic %s with id %d is at %+v", t.name, t.id, at)
	}
}

// seen takes a record that was read. It gives nil for one that was never sent.
func (m *model) seen(r partlog.Record) *place {
	id := -1
	if len(r.Headers) == 1 {
		id, _ = strconv.Atoi(string(r.Headers[0].Value)) // a wrong id fails below
	}
	if id < 0 || id >= len(m.entries) || !sameRecord(r, m.entries[id].record) || r.Offset < 0 {
		m.failf("read a record that was never sent: %+v", r)
		return nil
	}
	e := m.entries[id]
	e.topic.identify(r.Location)
	l := e.topic.ledger(r.Partition)
	l.takes(e)
	return l.place(e, r.Offset, r.Epoch)
}

func sameRecord(a, b partlog.Record) bool {
	return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) && (a.Value == nil) == (b.Value == nil) && a.Time.Equal(b.Time)
}

// A place is where an entry was acknowledged or read.
type place struct {
	*entry
	ledger  *ledger
	offset  int64
	epoch   int32
	known   tick
	present tick // only a later fault can have lost it
	synced  bool
	after   *place // what readers get just before it
	handled [groups]bool
	told    *result // what a handler last said of it, unless that was a failure
}

func (p *place) String() string {
	return fmt.Sprintf("#%d (key %s, tombstone %t) at %s offset %d, epoch %d", p.id, p.record.Key, p.tombstone(), p.ledger, p.offset, p.epoch)
}

// mayBeLost reports whether something has happened that ends the promise to keep it.
func (p *place) mayBeLost() bool { return p.ledger.lossSince(p.present, p.synced) }

// later yields the entries of its key that are, or may be, after it in the log.
func (p *place) later(yield func(*entry) bool) {
	for _, e := range p.topic.byKey[string(p.record.Key)] {
		if e != p.entry && p.mayPrecede(e) && !yield(e) {
			return
		}
	}
}

func (p *place) mayPrecede(e *entry) bool {
	return e.refused == nil && (e.partition == routed || e.partition == p.ledger.number) &&
		(len(e.places) == 0 || slices.ContainsFunc(e.places, func(q *place) bool { return q.offset >= p.offset || q.mayBeLost() }))
}

func (e *entry) expiredTombstone() bool {
	return e.tombstone() && time.Since(e.sentAt) >= e.topic.config.TombstoneAge
}

func (p *place) mayBeCompacted() bool {
	if !p.topic.config.Compact {
		return false
	}
	for range p.later {
		return true
	}
	return p.expiredTombstone()
}

// mayBeErased reports whether its key may have no value, from it or from a later record.
func (p *place) mayBeErased() bool {
	for e := range p.later {
		if e.tombstone() || slices.ContainsFunc(e.places, func(q *place) bool { return q.offset > p.offset && q.mayBeDeleted() }) {
			return true
		}
	}
	return p.tombstone() || p.offset < p.ledger.justified || p.mayBeDeleted()
}

// mayBeDeleted reports whether the log's start may have passed it.
func (p *place) mayBeDeleted() bool {
	c := &p.topic.config
	switch {
	case p.offset < p.ledger.deleteAsked, c.MaxAge > 0 && time.Since(p.sentAt) >= c.MaxAge:
		return true
	case c.UntilConsumedBy != nil && p.handled[polling]:
		return true
	case c.MaxBytes == 0:
		return false
	}
	const mostOverhead = 61 + 40 // of a record alone in its batch
	size := c.SegmentBytes
	for _, e := range p.topic.sent {
		if p.mayPrecede(e) || e.refused == nil && e.answered > p.sent { // those sent together may share a write, and so a segment
			size += int64(len(e.record.Value)) + mostOverhead
		}
	}
	return size > c.MaxBytes
}
