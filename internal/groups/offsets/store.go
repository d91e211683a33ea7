package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// maxTombstones keeps a batch within the default size limit, even beside a commit for every partition.
const maxTombstones = 10_000

// A Store is a group.OffsetStore. Saves for different groups run side by side, and share the log's syncs.
type Store struct {
	// Append writes a batch to the offsets topic, which it creates if need be, and waits until the batch is committed.
	Append func(ctx context.Context, b record.Batch) error
	// Partition returns the offsets topic's partition, for reading. It is nil if there is no such topic.
	Partition func(ctx context.Context) (*partition.Partition, error)
	// Exists reports whether a topic still has this id. Commits for others are dropped. It must not block.
	Exists func(topic string, id int64) bool

	mu      sync.Mutex
	written map[string]partitionSet // where each group may have a commit
	orphans []commitKey             // commits in deleted topics, which the next saves delete
}

type partitionSet map[topicpart.Key]struct{}

// A commitKey names one group's commit in one partition.
type commitKey struct {
	group string
	topicpart.Key
}

// Load replays the partition.
func (s *Store) Load(ctx context.Context) (map[string][]record.Position, error) {
	p, err := s.Partition(ctx)
	if p == nil || err != nil {
		return nil, err
	}
	newest, err := replay(ctx, p)
	if err != nil {
		return nil, err
	}
	commits := map[string][]record.Position{}
	written := map[string]partitionSet{}
	var orphans []commitKey
	for group, positions := range newest {
		written[group] = make(partitionSet, len(positions))
		for _, next := range positions {
			at := topicpart.Of(next)
			if s.Exists(next.Topic, next.TopicID) {
				commits[group] = append(commits[group], next)
				written[group][at] = struct{}{}
			} else {
				orphans = append(orphans, commitKey{group, at})
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written, s.orphans = written, orphans
	return commits, nil
}

// replay reads to the high watermark as of the call, or fails. After a partial read a group would seem to have no commit.
func replay(ctx context.Context, p *partition.Partition) (map[string]map[topicpart.Key]record.Position, error) {
	first, end, err := feed.Bounds(ctx, p)
	if err != nil {
		return nil, err
	}
	newest := map[string]map[topicpart.Key]record.Position{}
	cursor := feed.NewCursor(p, first)
	var r record.Record
	return newest, cursor.ReadTo(ctx, end, func() (bool, error) {
		ok, err := cursor.Fill()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
		for cursor.Next(&r) {
			group, next, err := decode(r.Key, r.Value)
			if err != nil {
				return false, fmt.Errorf("%s: offset %d: %w", p, r.Offset, err)
			}
			at := topicpart.Key{TopicID: next.TopicID, Partition: next.Partition} // a tombstone has no topic name
			switch {
			case next.Topic == "":
				delete(newest[group], at)
			case newest[group] == nil:
				newest[group] = map[topicpart.Key]record.Position{at: next}
			default:
				newest[group][at] = next
			}
		}
		return ok, nil
	})
}

// Save writes one batch, so a crash leaves all of the commits or none.
func (s *Store) Save(ctx context.Context, group string, next []record.Position) error {
	if len(next) == 0 {
		return nil
	}
	return s.write(ctx, group, next, s.remember(group, next)) // if this fails, the next Load finds the orphans again
}

// remember notes the partitions before their commits are written, since a write that fails may still reach the log.
// It returns orphans for the caller to delete.
func (s *Store) remember(group string, next []record.Position) []commitKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == nil {
		s.written = map[string]partitionSet{}
	}
	if s.written[group] == nil {
		s.written[group] = partitionSet{}
	}
	written := s.written[group]
	before := len(written)
	for _, position := range next {
		written[topicpart.Of(position)] = struct{}{}
	}
	if sweepDue(before, len(written)) {
		for at := range written {
			if !s.Exists(at.Topic, at.TopicID) {
				delete(written, at)
				s.orphans = append(s.orphans, commitKey{group, at})
			}
		}
	}
	n := min(len(s.orphans), maxTombstones)
	orphans := s.orphans[:n]
	s.orphans = s.orphans[n:]
	return orphans
}

// Delete writes a tombstone for each of a group's commits. They take several
// batches only if deleted topics have left the group more than a cluster has partitions.
func (s *Store) Delete(ctx context.Context, group string) error {
	var all []commitKey
	s.mu.Lock()
	for at := range s.written[group] {
		all = append(all, commitKey{group, at})
	}
	s.mu.Unlock()
	for chunk := range slices.Chunk(all, maxTombstones) {
		if err := s.write(ctx, group, nil, chunk); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.written, group)
	return nil
}

// write appends one batch, with a group's commits and with tombstones.
func (s *Store) write(ctx context.Context, group string, next []record.Position, deleted []commitKey) (err error) {
	var batch record.Builder
	var r record.Record
	now := time.Now()
	for _, at := range next {
		r.Key, r.Value = appendKey(r.Key[:0], group, topicpart.Of(at)), appendValue(r.Value[:0], at)
		err = cmp.Or(err, batch.Add(&r, now, record.MaxBatchBytes))
	}
	for _, k := range deleted {
		r.Key, r.Value = appendKey(r.Key[:0], k.group, k.Key), nil
		err = cmp.Or(err, batch.Add(&r, now, record.MaxBatchBytes))
	}
	encoded, finishErr := batch.Finish(record.None, nil)
	if err = cmp.Or(err, finishErr); err != nil {
		return err
	}
	return s.Append(ctx, encoded)
}
