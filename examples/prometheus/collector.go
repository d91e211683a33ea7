package main

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/partlog/partlog"
)

// A collector turns Cluster.Stats into metrics at each scrape. Copy it into a service as it is.
type collector struct{ cluster *partlog.Cluster }

// Describe announces nothing, which lets topics and groups come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	var labels prometheus.Labels
	emit := func(name, help string, value float64) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		desc := prometheus.NewDesc("partlog_"+name, help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		metrics <- metric
	}

	s := c.cluster.Stats()
	emit("brokers", "Brokers in the cluster.", float64(s.Brokers))
	emit("running_brokers", "Brokers that are up.", float64(s.RunningBrokers))
	emit("controller", "The broker that is the active controller, or -1.", float64(s.Controller))
	emit("stored_bytes", "Bytes in all replicas, the groups' commits included.", float64(s.Bytes))
	emit("under_replicated_partitions", "Partitions with a replica outside the ISR.", float64(s.UnderReplicated))
	emit("offline_partitions", "Partitions with no leader.", float64(s.Offline))
	emit("syncs_total", "Syncs to disk.", float64(s.Syncs))
	emit("sync_seconds_total", "Time spent in syncs.", s.SyncTime.Seconds())
	emit("longest_sync_seconds", "The longest sync since the start.", s.LongestSync.Seconds())
	emit("elections_total", "Leader elections.", float64(s.Elections))
	emit("isr_shrinks_total", "Times that an ISR shrank.", float64(s.ISRShrinks))
	emit("isr_expands_total", "Times that an ISR grew.", float64(s.ISRExpands))
	emit("expired_offsets_total", "Offsets that retention has dropped.", float64(s.OffsetsExpired))
	emit("compactions_total", "Compaction jobs, on any replica.", float64(s.Compactions))
	emit("cleanup_failures_total", "Retention and compaction jobs that failed.", float64(s.CleanupFailures))
	emit("budget_refusals_total", "Batches that the disk budget had no room for.", float64(s.BudgetRefusals))
	for name, t := range s.Topics {
		labels = prometheus.Labels{"topic": name}
		emit("topic_partitions", "Partitions in the topic.", float64(t.Partitions))
		emit("topic_stored_bytes", "Bytes in all of the topic's replicas.", float64(t.Bytes))
		emit("topic_in_records_total", "Records committed.", float64(t.RecordsIn))
		emit("topic_in_bytes_total", "Bytes committed.", float64(t.BytesIn))
		emit("topic_out_records_total", "Records fetched for readers.", float64(t.RecordsOut))
		emit("topic_out_bytes_total", "Bytes fetched for readers.", float64(t.BytesOut))
	}
	for name, g := range s.Groups {
		labels = prometheus.Labels{"group": name}
		emit("group_lag", "Offsets that the group has yet to commit.", float64(s.GroupLag[name]))
		emit("group_members", "Members of the group.", float64(g.Members))
		emit("group_unfinished", "Offsets that are neither committed nor known to be finished.", float64(g.Unfinished))
		emit("group_waiting", "Records that wait for a retry or for their time.", float64(g.Waiting))
		emit("group_retries_total", "Failed attempts that are to be repeated.", float64(g.Retries))
		emit("group_dead_letters_total", "Dead letters written.", float64(g.DeadLetters))
		if !g.Oldest.IsZero() {
			emit("group_oldest_timestamp_seconds", "The time of the oldest unfinished record that a member holds.", float64(g.Oldest.UnixMilli())/1e3)
		}
	}
}
