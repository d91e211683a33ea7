package offsets_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/groups/offsets"
	"github.com/partlog/partlog/internal/groups/unfinished"
	"github.com/partlog/partlog/internal/hidden"
	"github.com/partlog/partlog/partition"
	"github.com/partlog/partlog/partlogtest"
	"github.com/partlog/partlog/record"
)

// open loads a store from the topic "commits". Topics exist if their id is at least oldest.
func open(t *testing.T, c *partlogtest.Cluster, oldest int64) (*offsets.Store, map[string][]record.Position, error) {
	find := func(context.Context) (*partition.Partition, error) {
		if topic := (*hidden.Of(c.Cluster)).Topics()["commits"]; topic != nil {
			return topic.State().Partitions[0].Reader, nil
		}
		return nil, nil
	}
	s := &offsets.Store{
		Exists:    func(_ string, id int64) bool { return id >= oldest },
		Partition: find,
		Append: func(ctx context.Context, b offsets.Batch) error {
			if _, err := c.EnsureTopic(ctx, "commits", partlog.TopicConfig{}); err != nil {
				return err
			}
			p, _ := find(ctx)
			_, err := p.Append(ctx, b.Commits, partition.Target{})
			return err
		},
	}
	commits, err := s.Load(t.Context())
	return s, commits, err
}

func at(topicID int64, partition int, offset int64) record.Position {
	return record.Position{Topic: "jobs", TopicID: topicID, Partition: partition, Offset: offset, Epoch: 1}
}

func TestLoadGivesEachGroupsNewestCommits(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	s, _, err := open(t, c, 0)
	require.NoError(t, err)
	require.NoError(t, s.Delete(t.Context(), "nobody"))
	require.Empty(t, c.Topics(), "only a save makes the topic")

	var saves sync.WaitGroup
	for g := range 8 {
		saves.Go(func() {
			assert.NoError(t, s.Save(t.Context(), fmt.Sprint(g), []record.Position{at(1, 0, 9), at(1, 1, 9)}))
			assert.NoError(t, s.Save(t.Context(), fmt.Sprint(g), []record.Position{at(1, 1, int64(g))}))
		})
	}
	saves.Wait()
	require.NoError(t, s.Delete(t.Context(), "7"))

	_, commits, err := open(t, c.PowerCut(), 0)
	require.NoError(t, err)
	require.Len(t, commits, 7)
	for g := range 7 {
		require.ElementsMatch(t, []record.Position{at(1, 0, 9), at(1, 1, int64(g))}, commits[fmt.Sprint(g)])
	}
}

func TestCommitsOfDeletedTopicsGoWithTheNextSave(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	s, _, err := open(t, c, 0)
	require.NoError(t, err)
	require.NoError(t, s.Save(t.Context(), "old", []record.Position{at(1, 0, 5)}))

	s, commits, err := open(t, c, 2)
	require.NoError(t, err)
	require.Empty(t, commits)
	require.NoError(t, s.Save(t.Context(), "new", []record.Position{at(2, 0, 1)}))

	_, commits, err = open(t, c, 0)
	require.NoError(t, err)
	require.Equal(t, map[string][]record.Position{"new": {at(2, 0, 1)}}, commits)
}

// storeUnfinished stores a commit at 0, a frontier at 100, and some pages.
func storeUnfinished(t *testing.T, table *offsets.Table, pages map[int64]unfinished.Page) error {
	extras := offsets.Extras{Updates: []*unfinished.Update{{Frontier: at(1, 0, 100), Pages: pages}}}
	return table.Await(t.Context(), table.EnqueueWith("g", offsets.Advance, []record.Position{at(1, 0, 0)}, extras, func() {}))
}

func pagesOf(listed ...int64) map[int64]unfinished.Page {
	var list unfinished.List
	for _, offset := range listed {
		list.Put(unfinished.Record{Offset: offset})
	}
	return list.Changes()
}

func TestWriteThatFailsButReachesTheLogSpoilsNoLaterOne(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	s, _, err := open(t, c, 0)
	require.NoError(t, err)
	table := offsets.NewTable(t.Context(), s, func(string) (offsets.Topic, bool) { return offsets.Topic{ID: 1}, true })
	write := s.Append
	s.Append = func(ctx context.Context, b offsets.Batch) error {
		return errors.Join(write(ctx, b), partlog.ErrUnknownOutcome)
	}
	require.Error(t, storeUnfinished(t, table, pagesOf(0, 50)))
	s.Append = write
	require.NoError(t, storeUnfinished(t, table, pagesOf(0, 70)))

	s, _, err = open(t, c, 0)
	require.NoError(t, err)
	var listed []int64
	for _, r := range s.Unfinished("g") {
		listed = append(listed, r.Offset)
	}
	require.Equal(t, []int64{0, 70}, listed)
}

func TestUnreadableCommitFailsTheLoad(t *testing.T) {
	c := partlogtest.New(t, partlog.Options{})
	topic, err := c.EnsureTopic(t.Context(), "commits", partlog.TopicConfig{})
	require.NoError(t, err)
	_, err = topic.Produce(t.Context(), partlog.Record{Key: []byte{3}})
	require.NoError(t, err)
	_, _, err = open(t, c, 0)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "commits-0: offset 0")
}
