package offsets

import (
	"context"

	"github.com/partlog/partlog/internal/cluster/feed"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/record"
)

// replayed is the newest value of each key in the offsets topic.
type replayed struct {
	commits map[commitKey]entry
	pages   map[commitKey]map[int64]unfinished.Page
	pending map[commitKey][]pendingCommit // in Kafka clients' open transactions, and not overtaken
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
	past := map[commitKey]*unfinished.Stored{}
	metadata, pending := map[commitKey]string{}, map[string][]pendingCommit{}
	var orphans []entry
	for key, open := range newest.pending {
		pending[key.group] = append(pending[key.group], open...)
		if written[key.group] == nil {
			written[key.group] = partitionSet{}
		}
		written[key.group][topicpart.Of(open[0].next)] = struct{}{}
	}
	for key, e := range newest.commits {
		if !s.Exists(e.next.Topic, e.topicID) {
			continue
		}
		if written[key.group] == nil {
			written[key.group] = partitionSet{}
		}
		written[key.group][topicpart.Of(e.next)] = struct{}{}
		commits[key.group] = append(commits[key.group], e.next)
		if e.metadata != "" {
			metadata[key] = e.metadata
		}
		if e.frontier.Offset > 0 || len(newest.pages[key]) > 0 {
			past[key], err = unfinished.Load(e.next.Offset, e.frontier, e.checksum, newest.pages[key])
			if err != nil && s.Logger != nil {
				s.Logger.Warn("a group has forgotten which records past its commit are finished, and will repeat them",
					"group", key.group, "topic", e.next.Topic, "partition", key.partition, "error", err)
			}
		}
		delete(newest.commits, key)
		delete(newest.pages, key)
	}
	for key, pages := range newest.pages {
		if _, inDeletedTopic := newest.commits[key]; !inDeletedTopic && len(pages) > 0 {
			// Damage has taken their commit. The partition's next one deletes them.
			past[key], _ = unfinished.Load(0, record.Position{}, 0, pages)
			continue
		}
		for number := range pages {
			orphans = append(orphans, entry{commitKey: key, number: number})
		}
	}
	for key := range newest.commits {
		orphans = append(orphans, entry{commitKey: key, number: noPage})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written, s.past, s.orphans = written, past, orphans
	s.metadata, s.pending = metadata, pending
	for key, stored := range past {
		s.setPast(key, stored)
	}
	return commits, nil
}

// replay reads to the high watermark as of the call, or fails. After a partial read a group would seem to have no commit.
func replay(ctx context.Context, p *partition.Partition) (replayed, error) {
	newest := replayed{map[commitKey]entry{}, map[commitKey]map[int64]unfinished.Page{}, map[commitKey][]pendingCommit{}}
	return newest, feed.Replay(ctx, p, func(r *record.Record, open int64) error {
		e, err := decode(r.Key, r.Value)
		if err == nil && open < 0 {
			newest.put(e)
		} else if err == nil && e.next.Topic != "" {
			newest.pending[e.commitKey] = append(newest.pending[e.commitKey], pendingCommit{open, change{next: e.next, metadata: e.metadata}})
		}
		return err
	})
}

func (r replayed) put(e entry) {
	if e.number == noPage {
		delete(r.pending, e.commitKey)
	}
	switch {
	case e.number == noPage && e.isTombstone():
		delete(r.commits, e.commitKey)
	case e.number == noPage:
		r.commits[e.commitKey] = e
	case e.isTombstone():
		delete(r.pages[e.commitKey], e.number)
	case r.pages[e.commitKey] == nil:
		r.pages[e.commitKey] = map[int64]unfinished.Page{e.number: e.page}
	default:
		r.pages[e.commitKey][e.number] = e.page
	}
}
