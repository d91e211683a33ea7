package partlog

import (
	"context"
	"time"

	"github.com/partlog/partlog/internal/cluster/broker"
	"github.com/partlog/partlog/internal/cluster/engine"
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
}

// TopicStats is one topic's part of Stats. Bytes are those of batches as they are stored.
type TopicStats struct {
	Partitions      int
	UnderReplicated int   // partitions with a replica outside the ISR
	Offline         int   // partitions with no leader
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
		Topics:          map[string]TopicStats{}, GroupLag: map[string]int64{},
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
		s.GroupLag[group] = 0
		for _, at := range commits {
			if in := statuses[at.TopicID]; at.Partition < len(in) {
				s.GroupLag[group] += max(0, in[at.Partition].HighWatermark-max(at.Offset, in[at.Partition].First))
			}
		}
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
		if err != nil || status.Leader < 0 {
			part.Offline = 1
		}
		stats.add(part)
	}
	return stats, statuses
}

func (g *groups) known() map[string][]Position {
	known := map[string][]Position{}
	for _, name := range g.Groups() {
		known[name], _ = g.Offsets.Commits(context.Background(), name) // it fails only once closed
	}
	return known
}
