package clustertest

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/group"
)

// MapOffsets is an application's own offset store.
type MapOffsets struct {
	mu         sync.Mutex
	Groups     map[string]map[group.Partition]partlog.Position
	beforeSave func()
}

func (m *MapOffsets) Options(t *testing.T) partlog.Options {
	m.Groups = map[string]map[group.Partition]partlog.Position{}
	coordinator, err := group.NewCoordinator(group.Config{Offsets: m})
	require.NoError(t, err)
	return partlog.Options{Coordinator: coordinator}
}

func (m *MapOffsets) OnSave(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.beforeSave = f
}

func (m *MapOffsets) Load(context.Context) (map[string][]partlog.Position, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string][]partlog.Position{}
	for name, positions := range m.Groups {
		all[name] = slices.Collect(maps.Values(positions))
	}
	return all, nil
}

func (m *MapOffsets) Save(_ context.Context, name string, next []partlog.Position) error {
	m.mu.Lock()
	before := m.beforeSave
	m.mu.Unlock()
	if before != nil {
		before()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Groups[name] == nil {
		m.Groups[name] = map[group.Partition]partlog.Position{}
	}
	for _, p := range next {
		m.Groups[name][group.Partition{Topic: p.Topic, Partition: p.Partition}] = p
	}
	return nil
}

func (m *MapOffsets) Delete(_ context.Context, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.Groups, name)
	return nil
}
