package main

import "time"

type unit struct {
	name          string
	lowerIsBetter bool
}

var (
	thousandsASecond = unit{"k/s", false}
	millionsASecond  = unit{"M/s", false}
	microseconds     = unit{"µs", true}
	milliseconds     = unit{"ms", true}
)

// A target asks partlog to be at least factor times as fast as a row of the results, or as bestPeer.
type target struct {
	factor  float64
	against string
}

const (
	bestPeer  = "the best peer"
	tenthName = "partlog/10" // partlog on a tenth of the data
	atP999    = " p99.9"     // after a row's name: compare the calls' latencies, not the rates
)

type workload struct {
	name, about string
	unit        unit
	valueSize   int
	config      config
	prepare     func(contender, config, dataset) (trial, error)
	contenders  []contender
	targets     []target
}

// workloads lists them all. The steady state writes steadyBytes, and the W10 family scale times its full rounds.
func workloads(steadyBytes int64, scale float64) []workload {
	with := func(cs ...contender) []contender { return append(cs, underTest) }
	all := with(raw, tidwall, raftWAL, pebbleDB, jetStream)
	batchers := with(raw, rawZeroed, tidwall, raftWAL, pebbleDB, jetStream)
	concurrent := with(withGroupCommit(raw, raw.name), tidwall, raftWAL, withGroupCommit(raftWAL, "raft-wal+group"), pebbleDB, jetStream)
	readers := with(raw, tidwall, asReference(withBigCache(tidwall)), raftWAL, withBigCache(pebbleDB), jetStream)
	cachedPebble := withBigCache(pebbleDB)
	scanners := []contender{raw, cachedPebble, {"partlog+read", reference, underTest.open}, lending}
	reopened := []contender{raw, pebbleDB, underTest, {tenthName, reference, underTest.open}}
	grouped := with(jetStream, asReference(withBatchedAcks(jetStream)))
	spread := with(withPartitions(withGroupCommit(raw, raw.name), raw.name), pebbleDB, jetStream, asReference(withPartitions(jetStream, "jetstream+shards")))
	unsynced, synced, replicated := config{}, config{sync: true}, config{replicas: 3}

	single := writing{write: appendBy(1)}.prepare
	sent := writing{write: sendAndFlush, peerWrite: appendBy(1)}.prepare
	batched := writing{write: appendBy(batchSize)}.prepare
	shared := writing{write: appendFrom(64), unordered: true}.prepare
	acked := writing{write: sendAndFlush, time: time.Second}.prepare
	batchedAcked := writing{write: appendBy(batchSize), peerWrite: sendAndFlush, time: time.Second}.prepare
	crowd := wrapping{callers: 64, perCall: 1, scale: scale}
	loner := wrapping{callers: 1, perCall: batchSize, scale: scale}
	sixteen := config{sync: true, partitions: 16}
	beatPebble := []target{{1, pebbleDB.name}}
	beatAll := []target{{1, bestPeer}}

	return append([]workload{
		{"W1", "one record a call, no sync", thousandsASecond, 100, unsynced, single, all,
			[]target{{0.55, raw.name}}},
		{"W1a", "one record a Send, flushed; peers run W1", thousandsASecond, 100, unsynced, sent, all,
			[]target{{4, bestPeer}}},
		{"W2", "100 records a call, no sync", thousandsASecond, 100, unsynced, batched, batchers,
			[]target{{2.5, bestPeer}, {0.6, raw.name}}},
		{"W2r", "W2 with 3 replicas; JetStream runs W8", thousandsASecond, 100, replicated, batchedAcked, with(raw, jetStream),
			[]target{{5, jetStream.name}}},
		{"W3", "synced, 1 goroutine", thousandsASecond, 100, synced, single, all,
			[]target{{0.85, raw.name}}},
		{"W3x", "synced, 64 goroutines", thousandsASecond, 100, synced, shared, concurrent,
			[]target{{1.3, bestPeer}}},
		{"W4", "scan 1M cached records", millionsASecond, 100, unsynced, scanning(1_000_000).prepare, readers,
			[]target{{1.5, bestPeer}}},
		{"W4s", "W4 by Scan, on one core with a cold heap", millionsASecond, 100, unsynced, scanning(1_000_000).prepareCold, scanners,
			[]target{{2, cachedPebble.name}}},
		{"W5", "random read of 1M records, written one a call", microseconds, 100, unsynced, getting(1_000_000).prepare, readers,
			[]target{{1, bestPeer}}},
		{"W6", "reopen 1 GiB", milliseconds, 1024, unsynced, reopening(1_048_500).prepare, reopened,
			[]target{{1, pebbleDB.name}, {0.5, tenthName}}},
		{"W6p", "W6 for the other peers, which take too long to load beside it", milliseconds, 1024, unsynced,
			reopening(1_048_500).prepare, []contender{tidwall, raftWAL, jetStream}, nil},
		{"W7", "append to a tailing reader, no sync, p50", microseconds, 100, unsynced, prepareTail, with(raw, jetStream),
			[]target{{3, jetStream.name}}},
		{"W8", "3 replicas, acked, asynchronous, no sync", thousandsASecond, 100, replicated, acked, with(raw, jetStream),
			[]target{{10, jetStream.name}}},
		{"W9", "a group consumes 1M records in 4 partitions", thousandsASecond, 100, config{sync: true, partitions: 4},
			consuming(1_000_000).prepare, grouped, []target{{5, jetStream.name}}},
		{"W10", "W3x over 16 partitions", thousandsASecond, 100, sixteen, crowd.prepare, spread,
			[]target{{1.3, pebbleDB.name}, {0.7, raw.name}, {5, jetStream.name}}},
		{"W10m", "W10 over 1,000 partitions in 50 topics", thousandsASecond, 100, config{sync: true, partitions: 1000, topics: 50},
			crowd.prepare, with(pebbleDB), beatPebble},
		{"W10c", "synced, 1 goroutine, 100 records a call over 16 partitions", thousandsASecond, 100, sixteen,
			loner.prepare, with(pebbleDB), beatPebble},
		{"W10r", "W10 with 3 replicas, beside one Pebble", thousandsASecond, 100, config{sync: true, partitions: 16, replicas: 3},
			crowd.prepare, with(pebbleDB), []target{{0.4, pebbleDB.name}}},
		{"W10s", "W10 for a minute beside a group; Pebble only writes", thousandsASecond, 100, sixteen,
			lasting(crowd).prepare, with(pebbleDB), []target{{1, pebbleDB.name}, {1, pebbleDB.name + atP999}}},
		{"W11", "W2 sustained, with retention running", thousandsASecond, 100, config{retainBytes: steadyBytes / 10},
			sustaining(steadyBytes).prepare, with(tidwall, pebbleDB), beatAll},
		{"W11c", "W2 sustained, with compaction running", thousandsASecond, 100, config{compact: true},
			sustaining(steadyBytes * 2 / 5).prepare, with(pebbleDB), beatAll},

		{"T2", "W9 with one Emit a record", thousandsASecond, 100, config{sync: true, partitions: 4},
			emitting(1_000_000).prepare, with(bySend), []target{{0.5, bySend.name}}},
		{"R1", "W9 with 16 workers, and 1% of the records waiting an hour", thousandsASecond, 100, config{sync: true, partitions: 4},
			retrying(1_000_000).prepare, with(noneWaiting), []target{{0.7, noneWaiting.name}}},
		{"R2", "from Open until a group with 1M records waiting for Later runs again", milliseconds, 1024, config{sync: true, partitions: 2},
			postponing(1_000_000).prepare, with(twoSeconds), []target{{1, twoSeconds.name}}},
		transferWorkload(),

		{"W2k", "W2 with large values", thousandsASecond, 1024, unsynced, batched, all, beatAll},
		{"W3xk", "W3x with large values", thousandsASecond, 1024, synced, shared, concurrent, beatAll},
		{"W4k", "W4 with 128k large values", millionsASecond, 1024, unsynced, scanning(128_000).prepare, readers,
			[]target{{0.7, bestPeer}}},
		{"W4sk", "W4s with 128k large values", millionsASecond, 1024, unsynced, scanning(128_000).prepareCold, scanners,
			[]target{{1.2, cachedPebble.name}}},
		{"W8k", "W8 with large values", thousandsASecond, 1024, replicated, acked, with(raw, jetStream), beatAll},
	}, append(keyWorkloads(), listenerWorkloads(2_000_000)...)...)
}
