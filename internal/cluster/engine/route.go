package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Routed stands for the partition of records that the topic's partitioner places.
const Routed = -1

// A Router checks and places the records of one call.
type Router struct {
	*TopicState
	fixed    int
	sequence uint64
}

// Router returns a Router for that many records, which all go to one partition unless that is Routed.
func (t *Topic) Router(number, records int) Router {
	r := Router{TopicState: t.State(), fixed: number}
	if number == Routed {
		r.sequence = t.firstSequence(r.TopicState) + t.sequence.Add(uint64(records)) - uint64(records)
		if len(r.Partitions) == 1 && r.Partitioner == partition.Murmur2() { // the default topic needs no hash
			r.fixed = 0
		}
	}
	return r
}

// Next returns the partition of the call's next record, or why the topic cannot take it.
func (r *Router) Next(key []byte) (int, error) {
	if r.Partitioner == nil {
		return r.fixed, r.errNoPartitioner()
	}
	if key == nil && r.Settings.Compact {
		return r.fixed, fmt.Errorf("topic %q: %w: a compacted topic takes no record with a nil key", r.Name, record.ErrInvalid)
	}
	if r.fixed != Routed {
		return r.fixed, nil
	}
	r.sequence++
	return r.route(key, r.sequence-1)
}

// PartitionFor returns the partition that a record with this key would go to now.
func (t *Topic) PartitionFor(key []byte) (int, error) {
	if err := t.Err(); err != nil {
		return 0, err
	}
	state := t.State()
	return state.route(key, t.firstSequence(state)+t.sequence.Load())
}

// firstSequence is 0 for a custom partitioner, as partition.Route promises.
func (t *Topic) firstSequence(s *TopicState) uint64 {
	if s.builtIn {
		return t.resumeAt
	}
	return 0
}

// resumeRouting keeps a series of short runs from all sending their keyless records to the first partition.
func (t *Topic) resumeRouting() {
	state := t.State()
	for _, p := range state.Partitions {
		t.resumeAt += uint64(p.Replicas.Status().HighWatermark)
	}
	// These two take turns record by record, and just go on. The others stay on a partition for a run, so they start anywhere.
	if name := state.Settings.Partitioner; t.resumeAt > 0 && !strings.Contains(name, "roundrobin") && !strings.Contains(name, "weighted") {
		t.resumeAt = rand.NewPCG(t.resumeAt, uint64(t.ID)).Uint64() >> 1
	}
}

// route asks the topic's partitioner, and checks its answer.
func (s *TopicState) route(key []byte, sequence uint64) (int, error) {
	if s.Partitioner == nil {
		return 0, s.errNoPartitioner()
	}
	n := s.Partitioner.Route(partition.Route{Key: key, Partitions: len(s.Partitions), Seq: sequence})
	if n < 0 || n >= len(s.Partitions) {
		return 0, fmt.Errorf("topic %q: %w: partitioner %q chose partition %d of %d", s.Name, record.ErrInvalid, s.Settings.Partitioner, n, len(s.Partitions))
	}
	return n, nil
}

func (s *TopicState) errNoPartitioner() error {
	return fmt.Errorf("topic %q: %w: give EnsureTopic its custom partitioner %q before writing", s.Name, record.ErrInvalid, s.Settings.Partitioner)
}
