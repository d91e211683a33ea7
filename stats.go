package partlog

import (
	"context"
	"slices"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/engine"
	"github.com/partlog/partlog/internal/groups/runner"
	"github.com/partlog/partlog/internal/topicpart"
)

// Stats is a cluster's state, and its counts since Open. It is plain data for expvar or any other metrics.
type Stats struct {
	Brokers, RunningBrokers int
	Controller              int // -1: none

	// TopicStats is the sum of Topics. Only its Bytes, UnderReplicated and Offline count the groups' commits too.
	TopicStats
	Topics map[string]TopicStats

	Syncs                 int64
	SyncTime, LongestSync time.Duration

	Elections, ISRShrinks, ISRExpands int64

	OffsetsExpired               int64 // that retention has dropped
	Compactions, CleanupFailures int64 // jobs, on any replica
	BudgetRefusals               int64 // batches that MaxDiskBytes had no room for

	// GroupLag is how many offsets each group has yet to commit, over all its partitions.
	GroupLag map[string]int64
	Groups   map[string]GroupStats
}

// GroupStats is one group's part of Stats.
type GroupStats struct {
	Members    int
	Unfinished int64     // offsets that are neither committed nor known to be finished
	Waiting    int64     // of those, the records that members hold for a retry or for Later's time; not those behind them
	Oldest     time.Time // the Time of the oldest unfinished record that a member holds; zero: none

	Retries, DeadLetters int64 // failed attempts that are to be repeated, and letters written, since Open
}

// TopicStats is one topic's part of Stats. Bytes are those of batches as they are stored.
type TopicStats struct {
	Partitions      int
	UnderReplicated int   // partitions with a replica outside the ISR
	Offline         int   // partitions with no leader, or whose leader has stopped taking writes
	Bytes           int64 // on disk, in all the replicas that are open

	RecordsIn, BytesIn   int64 // committed
	RecordsOut, BytesOut int64 // fetched for readers and consumers
}

func (s *TopicStats) add(t TopicStats) {
	s.Partitions += t.Partitions
	s.UnderReplicated += t.UnderReplicated
	s.Offline += t.Offline
	s.Bytes += t.Bytes
	s.RecordsIn += t.RecordsIn
	s.BytesIn += t.BytesIn
	s.RecordsOut += t.RecordsOut
	s.BytesOut += t.BytesOut
}

// Stats waits for nothing, and takes time in proportion to the partitions. Unless the cluster is read-only it makes
// no disk call.
func (c *Cluster) Stats() Stats {
	_ = c.engine.Registry.Refresh() // without it, the figures are the last known
	brokers, cleanup := c.engine.Brokers, c.engine.Cleanup
	s := Stats{
		Brokers: c.engine.Registry.View().Brokers, RunningBrokers: len(brokers.Running()), Controller: c.ControllerID(),
		Syncs: c.syncs.Syncs.Load(), SyncTime: time.Duration(c.syncs.Total.Load()), LongestSync: time.Duration(c.syncs.Longest.Load()),
		Elections: brokers.Elections.Load(), ISRShrinks: brokers.ISRShrinks.Load(), ISRExpands: brokers.ISRExpands.Load(),
		OffsetsExpired: cleanup.OffsetsExpired.Load(), Compactions: cleanup.Compactions.Load(),
		CleanupFailures: cleanup.Failures.Load(),
		Topics:          map[string]TopicStats{}, GroupLag: map[string]int64{}, Groups: map[string]GroupStats{},
	}
	if budget := c.engine.Budget; budget != nil {
		s.BudgetRefusals = budget.Refusals.Load()
	}
	statuses := map[int64][]broker.Status{}
	for name, t := range c.engine.Topics() {
		var stats TopicStats
		if stats, statuses[t.ID] = topicStats(t); t.State().Visible() {
			s.Topics[name] = stats
		} else {
			stats = TopicStats{Bytes: stats.Bytes, UnderReplicated: stats.UnderReplicated, Offline: stats.Offline}
		}
		s.add(stats)
	}
	for group, commits := range c.groups.known() {
		s.GroupLag[group], s.Groups[group] = c.groups.stats(group, commits, statuses)
	}
	return s
}

func topicStats(t *engine.Topic) (stats TopicStats, statuses []broker.Status) {
	for _, p := range t.State().Partitions {
		status, err := p.Status()
		statuses = append(statuses, status)
		traffic := p.Reader.Traffic()
		part := TopicStats{
			Partitions: 1, Bytes: status.Bytes,
			RecordsIn: traffic.RecordsIn, BytesIn: traffic.BytesIn, RecordsOut: traffic.RecordsOut, BytesOut: traffic.BytesOut,
		}
		if len(status.ISR) < len(status.Replicas) {
			part.UnderReplicated = 1
		}
		if err != nil || status.Leader < 0 || p.Replicas.LeaderStopped() {
			part.Offline = 1
		}
		stats.add(part)
	}
	return stats, statuses
}

// stats adds up every partition of the topics in which a group has commits. Those come sorted by topic.
func (g *groups) stats(name string, commits []Position, statuses map[int64][]broker.Status) (lag int64, s GroupStats) {
	var lanes []runner.LaneStats
	lanes, s.Retries, s.DeadLetters = g.monitor.Stats(name)
	s.Members = g.Members(name)
	held := make(map[topicpart.Key]runner.LaneStats, len(lanes))
	for _, l := range lanes {
		held[topicpart.Of(l.End)] = l
		if s.Waiting += l.Waiting; !l.Oldest.IsZero() && (s.Oldest.IsZero() || l.Oldest.Before(s.Oldest)) {
			s.Oldest = l.Oldest
		}
	}
	for _, topic := range slices.CompactFunc(commits, func(a, b Position) bool { return a.TopicID == b.TopicID }) {
		for n, status := range statuses[topic.TopicID] {
			at := topicpart.Key{Topic: topic.Topic, TopicID: topic.TopicID, Partition: n}
			commit, _ := g.Offsets.Committed(name, at.Topic, at.TopicID, n)
			after := func(offset int64) int64 { return max(0, status.HighWatermark-max(offset, status.First)) }
			frontier, listed := g.Offsets.Frontier(name, at)
			unfinished := after(frontier) + int64(listed)
			if l, ok := held[at]; ok {
				unfinished = after(l.End.Offset) + l.Unfinished
			}
			lag += after(commit.Offset)
			s.Unfinished += min(unfinished, after(commit.Offset))
		}
	}
	return lag, s
}

func (g *groups) known() map[string][]Position {
	known := map[string][]Position{}
	for _, name := range g.Groups() {
		known[name], _ = g.Offsets.Commits(context.Background(), name) // it fails only once closed
	}
	return known
}
