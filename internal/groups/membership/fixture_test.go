package membership

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog/group"
	"github.com/partlog/partlog/internal/topicpart"
	"github.com/partlog/partlog/record"
)

// fixture is a host and its store.
type fixture struct {
	t testing.TB
	*Session
	coordinator *group.Coordinator

	mu         sync.Mutex
	catalog    map[string]Topic
	stored     map[string]map[topicpart.Key]record.Position
	saves      int
	beforeSave func() error
	loadErr    error
}

// store is the fixture as an OffsetStore.
type store struct{ *fixture }

func (s store) Load(context.Context) (map[string][]record.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[string][]record.Position{}
	for group, c := range s.stored {
		all[group] = slices.Collect(maps.Values(c))
	}
	return all, s.loadErr
}

func (s store) Save(_ context.Context, group string, next []record.Position) error {
	s.mu.Lock()
	before := s.beforeSave
	s.mu.Unlock()
	if before != nil {
		if err := before(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saves++
	if s.stored[group] == nil {
		s.stored[group] = map[topicpart.Key]record.Position{}
	}
	for _, p := range next {
		s.stored[group][topicpart.Of(p)] = p
	}
	return nil
}

func (s store) Delete(_ context.Context, group string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.stored, group)
	return nil
}

// newFixture serves one topic, "a", whose id is 1.
func newFixture(t testing.TB, partitions int, assignor group.Assignor) *fixture {
	f := &fixture{t: t, catalog: map[string]Topic{"a": {Name: "a", ID: 1, Partitions: partitions}}, stored: map[string]map[topicpart.Key]record.Position{}}
	var err error
	f.coordinator, err = group.NewCoordinator(group.Config{Assignor: assignor, Offsets: store{f}})
	require.NoError(t, err)
	f.open()
	return f
}

func (f *fixture) host() Host {
	return Host{Topic: func(name string) (Topic, bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		t, ok := f.catalog[name]
		return t, ok
	}}
}

func (f *fixture) open() {
	var err error
	f.Session, err = Open(f.t.Context(), f.coordinator, f.host())
	require.NoError(f.t, err)
	f.t.Cleanup(f.Close)
}

func (f *fixture) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fixture) holdSaves() (release func()) {
	gate := make(chan struct{})
	f.set(func() { f.beforeSave = func() error { <-gate; return nil } })
	return func() { close(gate) }
}

var inG = MemberConfig{Group: "g", Topics: []string{"a"}}

func (f *fixture) join() *Member {
	m, err := f.Join(f.t.Context(), inG)
	require.NoError(f.t, err)
	return m
}

// committed is group g's commit in partition 0, or -1.
func (f *fixture) committed() int64 {
	if p, ok := f.Offsets.Committed("g", "a", 1, 0); ok {
		return p.Offset
	}
	return -1
}

func upTo(l Lease, offset int64) Commit {
	l.Next.Offset = offset
	return Commit{Lease: l.ID, Next: l.Next}
}

func releaseRevoked(m *Member) (kept int) {
	leases := m.Leases()
	revoked := slices.DeleteFunc(slices.Clone(leases), func(l Lease) bool { return !l.Revoked })
	m.Release(revoked...)
	return len(leases) - len(revoked)
}
