package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/partlog/partlog/internal/cluster/lookup"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// Lookup returns a key's newest committed value.
func (t *Topic) Lookup(ctx context.Context, key []byte) (record.Record, error) {
	r, found, err := t.Newest(ctx, key, lookup.ToRead)
	if err == nil && found && r.Value != nil {
		return r, nil
	}
	if err == nil {
		err = fmt.Errorf("topic %q: key %.64q: %w", t.Name, key, log.ErrNotFound)
	}
	return record.Record{Location: record.Location{Topic: t.Name, TopicID: t.ID, Offset: -1}}, err
}

// Newest returns the record that Lookup goes by, which may be a tombstone.
func (t *Topic) Newest(ctx context.Context, key []byte, purpose lookup.Purpose) (newest record.Record, found bool, err error) {
	if err := cmp.Or(t.Err(), t.engine.Registry.Refresh()); err != nil {
		return newest, false, err
	}
	if key == nil {
		return newest, false, fmt.Errorf("topic %q: %w: a nil key has no value to look up", t.Name, record.ErrInvalid)
	}
	state, home := t.State(), -1
	if state.routesByKey() {
		if home, err = state.route(key, 0); err == nil {
			newest, found, err = state.Partitions[home].keys.Find(ctx, key, purpose)
		}
		if found && err == nil {
			newest, err = state.latestWhileAway(ctx, key, newest, purpose)
		}
		if found || err != nil {
			return newest, found, err
		}
	}
	// It may have been written before partitions were added, or to a partition of the writer's choice.
	for n, s := range state.Partitions {
		if n == home {
			continue
		}
		r, ok, err := s.keys.Find(ctx, key, purpose)
		if err != nil {
			return newest, false, err
		}
		// Partitions have no common order. On equal times this is the one in which round robin writes.
		if ok && (!found || cmp.Or(r.Time.Compare(newest.Time), cmp.Compare(r.Offset, newest.Offset)) >= 0) {
			newest, found = r, true
		}
	}
	return newest, found, nil
}

// latestWhileAway is for a key that adding partitions has moved away from its own and back: what it finds at home may
// then be older than what was written meanwhile.
func (s *TopicState) latestWhileAway(ctx context.Context, key []byte, newest record.Record, purpose lookup.Purpose) (record.Record, error) {
	home, wasHome := newest.Partition, false
	for _, count := range s.GrownFrom {
		n := s.Partitioner.Route(partition.Route{Key: key, Partitions: count})
		if wasHome = wasHome || n == home; !wasHome || n == home || n < 0 {
			continue
		}
		if r, found, err := s.Partitions[n].keys.Find(ctx, key, purpose); err != nil {
			return newest, err
		} else if found && (r.Time.After(newest.Time) || r.Time.Equal(newest.Time) && newest.Partition != home) {
			newest = r
		}
	}
	return newest, nil
}

// HomesOf returns the key's own partition, and then those that it had before the topic grew.
func (s *TopicState) HomesOf(key []byte) ([]*Partition, error) {
	if !s.routesByKey() {
		return nil, fmt.Errorf("topic %q: %w: its partitioner %q is not a built-in one that routes by key", s.Name, record.ErrInvalid, s.Settings.Partitioner)
	}
	home, err := s.route(key, 0)
	if err != nil {
		return nil, err
	}
	homes := s.Partitions[home : home+1 : home+1]
	for _, count := range s.GrownFrom {
		if n := s.Partitioner.Route(partition.Route{Key: key, Partitions: count}); n >= 0 && !slices.Contains(homes, s.Partitions[n]) {
			homes = append(homes, s.Partitions[n])
		}
	}
	return homes, nil
}

// routesByKey reports whether the partitioner is known to send a key to the same partition every time.
func (s *TopicState) routesByKey() bool {
	return s.Partitioner != nil && s.builtIn && !strings.Contains(s.Settings.Partitioner, "roundrobin")
}
