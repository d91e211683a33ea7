package broker

import (
	"fmt"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Sequence reserves the numbers of n records for routing, and returns the first.
func (t *Topic) Sequence(n int) uint64 { return t.sequence.Add(uint64(n)) - uint64(n) }

// Route asks the topic's partitioner, and checks its answer.
func (s *TopicState) Route(key []byte, sequence uint64) (int, error) {
	if s.Router == nil {
		return 0, s.errNoRouter()
	}
	n := s.Router.Route(partition.Route{Key: key, Partitions: len(s.Slots), Seq: sequence})
	if n < 0 || n >= len(s.Slots) {
		return 0, fmt.Errorf("topic %q: %w: partitioner %q chose partition %d of %d", s.Name, record.ErrInvalid, s.Settings.Partitioner, n, len(s.Slots))
	}
	return n, nil
}

// Accepts refuses a record that the topic cannot take, wherever it goes.
func (s *TopicState) Accepts(r *record.Record) error {
	if s.Router != nil && (r.Key != nil || !s.Settings.Compact) {
		return nil
	}
	return s.refusal()
}

func (s *TopicState) refusal() error {
	if s.Router == nil {
		return s.errNoRouter()
	}
	return fmt.Errorf("topic %q: %w: a compacted topic takes no record with a nil key", s.Name, record.ErrInvalid)
}

func (s *TopicState) errNoRouter() error {
	return fmt.Errorf("topic %q: %w: give EnsureTopic its custom partitioner %q before writing", s.Name, record.ErrInvalid, s.Settings.Partitioner)
}
