package txnstate

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// The first byte of a record's key says what the record is. Numbers are big-endian, and a tombstone forgets an entry.
const (
	kindDecision = 'd' // then the producer id (8 bytes). The value is the epoch (2)
	kindClient   = 't' // then the transactional id. The value is the Entry as JSON
	kindBarrier  = 'b' // nothing more, and an empty value
)

// Barrier is a record that means nothing. Once it is committed, no decision that an earlier run left in doubt can still appear.
func Barrier() record.Record { return record.Record{Key: []byte{kindBarrier}, Value: []byte{}} }

// Key returns the key of the entry's record.
func (e Entry) Key() []byte {
	if e.Name == "" {
		return binary.BigEndian.AppendUint64(append(make([]byte, 0, 16), kindDecision), uint64(e.Producer.ID))
	}
	return append([]byte{kindClient}, e.Name...)
}

// Record returns the entry as it is stored.
func (e Entry) Record() (record.Record, error) {
	r := record.Record{Key: e.Key(), Time: e.Updated}
	if e.Name == "" {
		r.Value = binary.BigEndian.AppendUint16(r.Key[len(r.Key):], uint16(e.Producer.Epoch))
		return r, nil
	}
	var err error
	r.Value, err = json.Marshal(e)
	return r, err
}

// Entries are what the records so far add up to, by their keys.
type Entries map[string]Entry

// Apply takes the next record.
func (all Entries) Apply(r *record.Record) error {
	var e Entry
	switch key := r.Key; {
	case len(key) > 0 && key[0] != kindDecision && key[0] != kindClient && key[0] != kindBarrier:
		return fmt.Errorf("%w: a transaction record of kind %q", errors.ErrUnsupported, key[0])
	case r.Value == nil, len(key) == 1 && key[0] == kindBarrier:
		delete(all, string(key))
		return nil
	case len(key) == 9 && key[0] == kindDecision && len(r.Value) == 2:
		e = Decision(producers.Producer{ID: int64(binary.BigEndian.Uint64(key[1:])), Epoch: int16(binary.BigEndian.Uint16(r.Value))}, r.Time)
	case len(key) > 1 && key[0] == kindClient && json.Unmarshal(r.Value, &e) == nil && (e.Phase == Empty || e.Phase == Ongoing || e.Ending()):
		e.Name, e.Updated = string(key[1:]), r.Time
	default:
		return fmt.Errorf("%w: %.32q with %.32q is no transaction record", record.ErrCorrupt, key, r.Value)
	}
	all[string(r.Key)] = e
	return nil
}

// Of returns a producer's entry, or the zero one.
func (all Entries) Of(id int64) Entry {
	if e, ok := all.decisionOf(id); ok {
		return e
	}
	for _, e := range all {
		if e.Producer.ID == id {
			return e
		}
	}
	return Entry{}
}

func (all Entries) decisionOf(id int64) (Entry, bool) {
	e, ok := all[string(Entry{Producer: producers.Producer{ID: id}}.Key())]
	return e, ok
}

// HasProducer reports whether some entry is that producer's.
func (all Entries) HasProducer(id int64) bool { return all.Of(id).Phase != "" }

// Commits reports whether one of Transact's transactions has its decision.
func (all Entries) Commits(p producers.Producer) bool {
	e, ok := all.decisionOf(p.ID)
	return ok && p.Epoch <= e.Producer.Epoch
}
