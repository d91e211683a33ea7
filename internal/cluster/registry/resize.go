package registry

import (
	"cmp"
	"slices"

	"github.com/partlog/partlog/internal/cluster/election"
)

// Holdings returns how many replicas each broker holds.
func (e *Edit) Holdings() []int {
	held := make([]int, e.Brokers)
	for _, t := range e.Topics {
		for _, p := range t.Partitions {
			for _, b := range p.Replicas {
				held[b]++
			}
		}
	}
	return held
}

// Resize starts moving each of a topic's partitions to that many replicas, keeping those that it has.
func (e *Edit) Resize(name string, replicas int) {
	held := e.Holdings()
	for n, p := range e.Topics[name].Partitions {
		e.SetPartition(name, n, election.Move(*p, e.extend(p.Replicas, replicas, held)))
	}
}

// extend cuts or fills brokers to a size, preferring live ones, and among new ones the least loaded.
func (e *Edit) extend(brokers []int, size int, held []int) []int {
	all := slices.Clone(brokers)
	for b := range e.Brokers {
		if !slices.Contains(brokers, b) {
			all = append(all, b)
		}
	}
	down := func(b int) int {
		if e.Live(b) {
			return 0
		}
		return 1
	}
	had := len(brokers)
	slices.SortStableFunc(all[:had], func(a, b int) int { return down(a) - down(b) })
	slices.SortStableFunc(all[had:], func(a, b int) int { return cmp.Or(down(a)-down(b), held[a]-held[b]) })
	for _, b := range all[min(had, size):size] {
		held[b]++
	}
	return all[:size]
}
