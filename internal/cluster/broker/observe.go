package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
	"github.com/partlog/partlog/internal/storage/datadir"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

// A read-only fleet runs no broker. Each partition opens the folders that it needs, and looks at them again at each call.

// Refresh has a read-only fleet catch up with the writer's metadata.
func (f *Fleet) Refresh() error {
	if !f.Registry.ReadOnly() {
		return nil
	}
	return f.Registry.Reload(context.Background())
}

// peek opens a replica read-only. It is [log.ErrNotFound] unless the broker's folder holds this partition.
func (s *Slot) peek(broker int) (*replica.Replica, error) {
	f := s.topic.fleet
	dir := s.dirOn(broker)
	m, err := readMarker(f.FS, dir)
	if err == nil && m != nil && m.TopicID != s.key.TopicID {
		err = fmt.Errorf("%s: %w: the folder is another topic's", dir, log.ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	return replica.Open(dir, replica.Config{
		Topic: s.key.Topic, TopicID: s.key.TopicID, Partition: s.key.Number, Broker: broker,
		Log: log.Config{ReadOnly: true, FS: f.FS, Codecs: &f.Codecs},
	})
}

func (s *Slot) dirOn(broker int) string {
	return filepath.Join(datadir.Broker(s.topic.fleet.Dir, broker), s.String())
}

// observe returns a broker's replica as its folder is now.
func (s *Slot) observe(broker int) (*replica.Replica, error) {
	f := s.topic.fleet
	f.mu.Lock()
	r := s.observed[broker]
	f.mu.Unlock()
	if r != nil {
		err := r.Log().Refresh()
		if err == nil {
			return r, nil
		}
		s.forget(func(_ int, other *replica.Replica) bool { return other == r }) // it may have been moved or rebuilt
	}
	r, err := s.peek(broker)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	other, err := s.observed[broker], s.topic.Err()
	if other == nil && err == nil {
		s.observed[broker] = r
	}
	f.mu.Unlock()
	if other != nil || err != nil {
		return other, errors.Join(err, r.Close())
	}
	return r, nil
}

func (s *Slot) forget(which func(broker int, r *replica.Replica) bool) {
	f := s.topic.fleet
	var gone []*replica.Replica
	f.mu.Lock()
	maps.DeleteFunc(s.observed, func(broker int, r *replica.Replica) bool {
		drop := which(broker, r)
		if drop {
			gone = append(gone, r)
		}
		return drop
	})
	f.mu.Unlock()
	for _, r := range gone {
		_ = r.Close() // it has written nothing
	}
}

func everyReplica(int, *replica.Replica) bool { return true }

// A sight is the replica that a read-only partition reads, or why there is none.
type sight struct {
	replica *replica.Replica
	err     error
	damaged bool // as it was when it was chosen
}

func (v *sight) isDamaged() bool { return v.replica != nil && v.replica.Log().Health().Damage != nil }

// poll looks at the metadata and the folders, and again for as long as a move may be what is wrong with them.
func (s *Slot) poll() {
	err := s.topic.fleet.Refresh()
	for {
		p := s.state.Load()
		seen := s.look(p, err)
		if seen.damaged = seen.isDamaged(); err == nil && (seen.err != nil || seen.damaged) {
			if err = s.topic.fleet.Refresh(); err == nil && s.state.Load().Version != p.Version {
				continue
			}
		}
		s.sight.Store(&seen)
		return
	}
}

// look chooses the leader's folder, or failing that another in-sync one. err is the metadata's.
func (s *Slot) look(p *election.Partition, err error) (seen sight) {
	s.forget(func(broker int, _ *replica.Replica) bool { return !slices.Contains(p.Replicas, broker) })
	switch {
	case err != nil:
		seen.err = err
	case p.Epoch == 0:
		seen.err = fmt.Errorf("%s: %w: it has had no leader yet", s, replica.ErrNotEnoughReplicas)
	default:
		seen.err = fmt.Errorf("%s: %w", s, errWiped)
		for _, broker := range slices.Concat([]int{p.Leader}, p.ISR) {
			if broker == election.NoLeader {
				continue
			}
			r, err := s.observe(broker)
			if r != nil && (seen.replica == nil || r.Log().Health().Damage == nil) {
				if seen = (sight{replica: r}); r.Log().Health().Damage == nil {
					break
				}
			} else if err != nil && seen.replica == nil && !errors.Is(err, log.ErrNotFound) {
				seen.err = err
			}
		}
	}
	return seen
}

func (s *Slot) observedLeader() (*replica.Replica, error) {
	if seen := s.sight.Load(); seen == nil || seen.isDamaged() && !seen.damaged { // its files may have been moved away
		s.poll()
	}
	seen := s.sight.Load()
	if err := s.topic.Err(); err != nil {
		return nil, err
	}
	return seen.replica, seen.err
}

// observedStatus takes the least end in the ISR for the high watermark.
func (s *Slot) observedStatus() (Status, error) {
	if err := errors.Join(s.topic.fleet.Refresh(), s.topic.Err()); err != nil {
		return Status{}, err
	}
	p := s.state.Load()
	status := newStatus(p)
	var ends []int64
	for _, broker := range p.Replicas {
		status.Ends[broker] = 0
		r, err := s.observe(broker)
		if errors.Is(err, log.ErrNotFound) {
			continue
		} else if err != nil {
			return Status{}, err
		}
		first, end := r.Log().Offsets()
		status.Ends[broker] = end
		status.Bytes += r.Log().Bytes()
		if slices.Contains(p.ISR, broker) {
			status.First, ends = max(status.First, first), append(ends, end)
		}
	}
	if ends != nil {
		status.HighWatermark = max(status.First, slices.Min(ends))
	}
	return status, nil
}

var errReadOnly = fmt.Errorf("%w: the cluster is open read-only", record.ErrInvalid)
