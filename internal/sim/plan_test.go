package sim

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/partlog/partlog"
)

// A plan is the cluster, the workload and the faults of one run.
type plan struct {
	seed               uint64
	brokers, clients   int
	maxOpenFiles       int
	maxDiskBytes       int64
	unreliableWire     bool
	slowCalls          float64 // the share of disk calls that take time, so that faults find work half done
	topics             []partlog.TopicConfig
	groups             []group
	operations, faults int // at least
	burst              int // operations that start around each fault
	valueSizes         []int
	operationMix       []operation
	inspections        []operation // of which one starts around each fault
	faultMix           []fault
	bank               *bank // nil: none
}

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

// fork gives dice for another goroutine.
func (d dice) fork() dice { return newDice(d.Uint64(), d.Uint64()) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between makes each order of magnitude equally likely.
func (d dice) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), d.Float64()))
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func failoverPlan(seed uint64) plan {
	return plan{
		seed: seed, brokers: 5, clients: 16, slowCalls: 0.1, faults: 1000, burst: 8, valueSizes: []int{0, 1, 10},
		topics: []partlog.TopicConfig{{Partitions: 4, Replicas: 3, MinISR: 2, SegmentBytes: 64 << 10}},
		groups: []group{polling}, operationMix: []operation{produce}, faultMix: []fault{crash, stall, restart, restart, reassign},
	}
}

func randomPlan(seed uint64) plan {
	d := newDice(seed, 0)
	p := plan{
		seed: seed, brokers: pick(d, 1, 2, 3, 3, 3, 4, 5), clients: 2 + d.IntN(10), maxOpenFiles: pick(d, 0, 0, 0, 2, 5, 16),
		unreliableWire: d.oneIn(4), slowCalls: pick(d, 0.02, 0.2, 0.5), groups: []group{polling, handling},
		operations: 500, faults: 10 + d.IntN(10), burst: 27, valueSizes: []int{0, 1, 10, 30, 100, 300}, operationMix: everyOperation,
	}
	for range 1 + d.IntN(3) {
		p.topics = append(p.topics, randomTopic(d, p.brokers))
	}
	if d.oneIn(6) {
		p.maxDiskBytes = int64(p.brokers+2) << 16
		for _, c := range p.topics {
			p.maxDiskBytes += int64(c.Partitions*c.Replicas*(24+d.IntN(40))) << 10
		}
	}
	// A run with a few kinds of fault goes deeper into each than one with all.
	p.faultMix = []fault{pick(d, crash, powerCut, kill), restart, restart}
	for _, f := range everyFault {
		// A full budget rightly refuses new replicas, for good.
		needsRoom := slices.Contains([]string{reassign.name, shuttle.name, alterTopic.name, recreateTopic.name, wipe.name}, f.name)
		if d.oneIn(3) && (!needsRoom || p.maxDiskBytes == 0) {
			p.faultMix = append(p.faultMix, slices.Repeat([]fault{f}, 1+d.IntN(2))...)
		}
	}
	if d.oneIn(3) {
		p.inspections = []operation{verify, verify, verify, verify, repair, repair, backup, readOnlyBackup}
	}
	p.addBank()
	return p
}

func randomTopic(d dice, brokers int) partlog.TopicConfig {
	c := partlog.TopicConfig{
		Partitions: pick(d, 1, 1, 2, 3), Replicas: min(brokers, pick(d, 1, 2, 3, 3, 3, 4)),
		MaxLagTime: pick(d, 0, 0, time.Second, 100*time.Millisecond), MaxLagRecords: pick[int64](d, 0, 0, 0, 0, 8),
		SegmentBytes: pick[int64](d, 700, 2<<10, 4<<10, 16<<10), TombstoneAge: pick(d, 5*time.Second, time.Minute),
		Sync: randomSync(d), Compact: d.oneIn(3),
	}
	c.MinISR = pick(d, c.Replicas/2+1, c.Replicas/2+1, 1+d.IntN(c.Replicas))
	if d.oneIn(6) {
		c.Compression = pick(d, partlog.Snappy, partlog.Snappy, partlog.LZ4, partlog.Gzip, partlog.Zstd)
	}
	switch d.IntN(8) {
	case 0:
		c.MaxAge = d.between(time.Second, 2*time.Minute)
	case 1:
		c.MaxBytes = c.SegmentBytes * int64(2+d.IntN(4))
	case 2:
		c.UntilConsumedBy = []string{polling.String()}
	}
	return c
}

const syncInterval = 200 * time.Millisecond

func randomSync(d dice) partlog.SyncPolicy {
	return pick(d, partlog.SyncAlways(), partlog.SyncAlways(), partlog.SyncAlways(), partlog.SyncEvery(syncInterval), partlog.SyncNever())
}

// recreates reports whether a name may come to mean another topic.
func (p *plan) recreates(name string) bool {
	return name == topicName(len(p.topics)-1) && slices.ContainsFunc(p.faultMix, func(f fault) bool { return f.name == recreateTopic.name })
}

func topicName(i int) string { return "t" + strconv.Itoa(i) }
