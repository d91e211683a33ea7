package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/storage/sidefile"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

const stateKind = "REGS"

// MaxBrokers bounds a cluster: each broker is a folder and a copy of the data on one machine.
const MaxBrokers = 1000

// MaxPartitions bounds the partitions of a cluster's topics, in all.
const MaxPartitions = 10_000

// encode reuses the bytes of each topic that has not changed.
func encode(v *View) ([]byte, error) {
	state := fmt.Appendf(nil, `{"brokers":%d,"firstID":%d,"nextID":%d,`, v.Brokers, v.FirstID, v.NextID)
	if v.Format2 {
		state = append(state, `"format2":true,`...)
	}
	state = append(state, `"topics":[`...)
	for i, name := range slices.Sorted(maps.Keys(v.Topics)) {
		t := v.Topics[name]
		if t.encoded == nil {
			var err error
			if t.encoded, err = json.Marshal(t); err != nil {
				return nil, err
			}
		}
		if i > 0 {
			state = append(state, ',')
		}
		state = append(state, t.encoded...)
	}
	return sidefile.Encode(stateKind, append(state, "]}"...)), nil
}

func decode(state []byte) (*View, error) {
	payload, err := sidefile.Decode(stateKind, state)
	if err != nil {
		return nil, fmt.Errorf("the cluster's metadata: %w", err)
	}
	var stored struct {
		Brokers         int
		FirstID, NextID int64
		Topics          []*Topic
		Format2         bool
	}
	err = json.Unmarshal(payload, &stored)
	v := &View{Brokers: stored.Brokers, FirstID: stored.FirstID, NextID: stored.NextID, Format2: stored.Format2, Topics: map[string]*Topic{}}
	if err == nil && (v.Brokers < 1 || v.Brokers > MaxBrokers) {
		err = fmt.Errorf("%d brokers", v.Brokers)
	}
	for _, t := range stored.Topics {
		if err == nil {
			err = v.adopt(t)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the cluster's metadata: %w: %s", record.ErrCorrupt, err.Error())
	}
	return v, nil
}

// adopt checks what the rest of the code takes for granted.
func (v *View) adopt(t *Topic) error {
	if t == nil || v.Topics[t.Name] != nil || t.ID < v.FirstID || t.ID >= v.NextID || len(t.Partitions) == 0 {
		return errors.New("a topic is empty, repeated or of another cluster")
	}
	s := t.Settings
	err := errors.Join(CheckName(t.Name), log.Config{SegmentBytes: s.SegmentBytes, Sync: s.Sync, MaxBatchBytes: s.MaxBatchBytes}.Validate())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(t.GrownFrom, func(count int) bool { return count < 1 || count >= len(t.Partitions) }) {
		return fmt.Errorf("%s has grown from impossible sizes", t.Name)
	}
	for n, p := range t.Partitions {
		if p == nil || !v.possible(p) {
			return fmt.Errorf("%s-%d has impossible replicas", t.Name, n)
		}
	}
	t.Partitioner, _ = partition.Parse(s.Partitioner) // a custom one has to be given again
	t.Internal, v.Topics[t.Name] = IsInternal(t.Name), t
	return nil
}

func (v *View) possible(p *election.Partition) bool {
	unknown := func(b int) bool { return v.CheckBroker(b) != nil }
	foreign := func(b int) bool { return !slices.Contains(p.Replicas, b) }
	return len(p.ISR) > 0 && !slices.ContainsFunc(p.Replicas, unknown) && (p.Target == nil || len(p.Target) > 0) &&
		!slices.ContainsFunc(slices.Concat(p.ISR, p.Eligible, p.Target), foreign) &&
		(p.Leader == election.NoLeader || slices.Contains(p.ISR, p.Leader))
}
