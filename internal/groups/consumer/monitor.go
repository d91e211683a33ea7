package consumer

import (
	"maps"
	"slices"
	"sync"

	"github.com/partlog/partlog/internal/groups/runner"
)

// A Monitor knows the runners of a cluster's groups, for its statistics. The zero value is ready.
type Monitor struct {
	mu     sync.Mutex
	groups map[string]*monitored
}

type monitored struct {
	counts  runner.Counts
	runners map[*runner.Runner]struct{}
}

// Counts returns those that all of a group's runners share.
func (m *Monitor) Counts(group string) *runner.Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &m.group(group).counts
}

// Stats returns a group's lanes as they are now, and its counts.
func (m *Monitor) Stats(group string) (lanes []runner.LaneStats, retries, deadLetters int64) {
	m.mu.Lock()
	g := m.groups[group]
	if g == nil {
		m.mu.Unlock()
		return nil, 0, 0
	}
	runners := slices.Collect(maps.Keys(g.runners))
	m.mu.Unlock()
	for _, r := range runners {
		lanes = append(lanes, r.Stats()...)
	}
	return lanes, g.counts.Retries.Load(), g.counts.DeadLetters.Load()
}

func (m *Monitor) add(group string, r *runner.Runner) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.group(group).runners[r] = struct{}{}
}

func (m *Monitor) remove(group string, r *runner.Runner) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.group(group).runners, r)
}

func (m *Monitor) group(name string) *monitored {
	if m.groups == nil {
		m.groups = map[string]*monitored{}
	}
	if m.groups[name] == nil {
		m.groups[name] = &monitored{runners: map[*runner.Runner]struct{}{}}
	}
	return m.groups[name]
}
