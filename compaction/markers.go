package compaction

import (
	"maps"
	"time"

	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/record"
)

// survivors says which producers' transactions have kept a record, as a pass goes through the log in order.
type survivors struct {
	producers map[int64]bool // since each one's last marker
	unknown   bool           // the pass has not read all that came before
}

func (s survivors) clone() survivors { return survivors{maps.Clone(s.producers), s.unknown} }

func (s *survivors) add(b record.Batch) {
	if s.producers == nil {
		s.producers = map[int64]bool{}
	}
	s.producers[b.ProducerID()] = true
}

// filterMarker keeps a marker for as long as a replica may have its transaction's records without it. An abort's then
// stays as a tombstone does, for the Kafka clients that are reading past its records.
func (p *pass) filterMarker(b record.Batch, m producers.Marker) (record.Batch, error) {
	hasRecords := p.survivors.producers[m.ID] || p.survivors.unknown
	delete(p.survivors.producers, m.ID)
	horizon, stamped := b.DeleteHorizon()
	switch {
	case m.Commit && !hasRecords && b.Next() <= min(p.cleaned, p.LeastCleaned), p.mayDrop(horizon, b.Next()):
		if !p.isAnchor(b) {
			return nil, nil
		}
		return record.Filter(b, p.Codecs, time.Time{}, func(*record.Record) bool { return false })
	case !m.Commit && !stamped && p.mayStamp(b):
		expiring := m.Batch(time.UnixMilli(b.MaxTime()), p.newHorizon())
		expiring.Stamp(b.Base(), b.Epoch())
		return expiring, nil
	}
	return b, nil
}
