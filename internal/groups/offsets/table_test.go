package offsets

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
)

// fakeStore records its saves. Each waits for a token in gate, if there is one.
type fakeStore struct {
	loaded map[string][]record.Position
	saves  [][]record.Position
	gate   chan struct{}
}

func (s *fakeStore) Load(context.Context) (map[string][]record.Position, error) { return s.loaded, nil }
func (s *fakeStore) Delete(context.Context, string) error                       { return nil }

func (s *fakeStore) Save(_ context.Context, _ string, next []record.Position) error {
	if s.gate != nil {
		<-s.gate
	}
	s.saves = append(s.saves, next)
	return nil
}

func onlyA(name string) (Topic, bool) { return Topic{name, 1, 1}, name == "a" }

func inA(offset int64) []record.Position {
	return []record.Position{{Topic: "a", TopicID: 1, Offset: offset}}
}

func write(t *testing.T, table *Table, kind Kind, next []record.Position) {
	require.NoError(t, table.Await(t.Context(), table.Enqueue("g", kind, next, func() {})))
}

func offsetInA(table *Table) int64 {
	p, _ := table.Committed("g", "a", 1, 0)
	return p.Offset
}

func TestWritesResolveInOrderAndOnlyAdvancesShareASave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{gate: make(chan struct{})}
		table := NewTable(t.Context(), store, onlyA)
		var seen []int64
		for _, w := range []struct {
			kind   Kind
			offset int64
		}{{Advance, 3}, {Advance, 9}, {Advance, 4}, {Rewind, 12}, {Rewind, 2}, {Advance, 1}, {Overwrite, 1}, {Advance, 5}} {
			table.Enqueue("g", w.kind, inA(w.offset), func() { seen = append(seen, offsetInA(table)) })
			synctest.Wait()
		}
		require.False(t, table.Has("g"), "memory follows the store")
		close(store.gate)
		table.AwaitAll()
		require.Equal(t, []int64{3, 9, 9, 9, 2, 2, 1, 5}, seen)
		require.Equal(t, [][]record.Position{inA(3), inA(9), inA(2), inA(1), inA(5)}, store.saves)
		require.Empty(t, table.queues)

		write(t, table, Delete, nil)
		require.Empty(t, table.Groups())
	})
}

func TestClosingFailsQueuedWritesButResolvesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		store, closed, resolved := &fakeStore{gate: make(chan struct{})}, errors.New("closed"), 0
		table := NewTable(ctx, store, onlyA)
		first := table.Enqueue("g", Advance, inA(1), func() { resolved++ })
		synctest.Wait()
		second := table.Enqueue("g", Advance, inA(2), func() { resolved++ })
		cancel(closed)
		require.ErrorIs(t, table.Await(t.Context(), first), log.ErrUnknownOutcome)
		require.ErrorIs(t, table.Load(t.Context()), closed)
		close(store.gate)
		table.AwaitAll()
		require.ErrorIs(t, second.err, closed)
		require.Equal(t, 2, resolved)
		require.EqualValues(t, 1, offsetInA(table))
	})
}

func TestLoadTellsWatchersOfGroupsThatCameAndWent(t *testing.T) {
	store := &fakeStore{loaded: map[string][]record.Position{"old": inA(1)}}
	table := NewTable(t.Context(), store, onlyA)
	require.NoError(t, table.EnsureLoaded(t.Context()))
	var told []string
	table.Watch(func(group string) { told = append(told, group) })
	store.loaded = map[string][]record.Position{"g": inA(7), "empty": nil}
	require.NoError(t, table.EnsureLoaded(t.Context()))
	require.Empty(t, told)
	require.NoError(t, table.Load(t.Context()))
	require.ElementsMatch(t, []string{"old", "g"}, told)
	require.Equal(t, []string{"g"}, table.Groups())

	store.loaded["g"] = inA(-1)
	require.ErrorIs(t, table.Load(t.Context()), record.ErrInvalid)
	require.EqualValues(t, 7, offsetInA(table))
}

func TestCommitsInDeletedTopicsDoNotPileUp(t *testing.T) {
	ids := map[string]int64{"a": 1}
	table := NewTable(t.Context(), &fakeStore{}, func(name string) (Topic, bool) { return Topic{name, ids[name], 1}, true })
	write(t, table, Overwrite, inA(4))
	for ids["b"] = 2; ids["b"] < 100; ids["b"]++ {
		write(t, table, Overwrite, []record.Position{{Topic: "b", TopicID: ids["b"]}})
	}
	require.Less(t, len(table.groups["g"]), 5)
	require.EqualValues(t, 4, offsetInA(table))
}
