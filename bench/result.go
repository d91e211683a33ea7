package main

import (
	"slices"
	"strings"
)

// A result is what a workload measured.
type result struct {
	workload
	rows []row
}

// A row is one contender's figure in each round.
type row struct {
	contender
	samples []float64
	steady  *steadiness
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// speed is greater for the faster row, whatever the unit.
func (res result) speed(r row) float64 {
	if res.unit.lowerIsBetter {
		return 1 / median(r.samples)
	}
	return median(r.samples)
}

// find gives the row of that name, or the fastest peer's for bestPeer.
func (res result) find(name string) (found row, ok bool) {
	for _, r := range res.rows {
		if (r.name == name || name == bestPeer && r.role == peer) && (!ok || res.speed(r) > res.speed(found)) {
			found, ok = r, true
		}
	}
	return found, ok
}

// A verdict says how many times as fast as a rival partlog was, and had to be.
type verdict struct {
	workload
	ours, rival   row
	ratio, target float64
}

func (v verdict) short() bool { return v.ratio < v.target }

// judgeAll has a verdict for each target both of whose sides ran.
func judgeAll(results []result) []verdict {
	var verdicts []verdict
	for _, res := range results {
		ours, ran := res.find(underTest.name)
		for _, t := range res.targets {
			name, byLatency := strings.CutSuffix(t.against, atP999)
			rival, ok := res.find(name)
			if !ok || !ran {
				continue
			}
			ratio := res.speed(ours) / res.speed(rival)
			if byLatency {
				rival.name, ratio = t.against, float64(rival.steady.p999)/float64(ours.steady.p999)
			}
			verdicts = append(verdicts, verdict{res.workload, ours, rival, ratio, t.factor})
		}
	}
	return verdicts
}
