package main

import "context"

// An engine is one open log. Offsets count from 0.
type engine interface {
	// Append returns once the batch is as durable as the config asks. It is safe for concurrent use.
	Append(b batch) error
	// Scan visits records from the first until the last, or until visit returns false.
	Scan(visit visitor) error
	// Get visits one record.
	Get(offset int, visit visitor) error
	Close() error
}

// A visitor may use its arguments only until it returns, so no engine is made to copy.
type visitor func(key, value []byte) (more bool)

// A sender also appends asynchronously. Flush returns once every record is acknowledged.
type sender interface {
	Send(record []byte) error
	Flush() error
}

// A tailer also follows a log that starts empty. Tail returns nil when ctx ends.
type tailer interface {
	Tail(ctx context.Context, visit visitor) error
}

// A consumer also reads as a new group, from the first record until visit returns false, and
// returns once that much is committed. It may visit a few records more.
type consumer interface {
	Consume(group string, visit visitor) error
}

// A dropper has no retention of its own, and must be told to drop old records. It does so beside Append.
type dropper interface {
	DropBefore(offset int) error
}

// A settler has background work to finish between loading and reading.
type settler interface {
	Settle() error
}

type config struct {
	dir         string
	recordSize  int
	sync        bool
	replicas    int   // 0: 1
	partitions  int   // in all the topics together; 0: 1
	topics      int   // 0: 1
	retainBytes int64 // older records may go; 0: none may
	compact     bool  // a key's older values may go
	bigCache    bool  // let the engine's own cache hold the whole log
	lend        bool  // partlog reads by Scan
	ackBatches  bool  // a consumer acknowledges many records at once
}

func (c config) retainRecords() int { return max(1, int(c.retainBytes/int64(c.recordSize))) }

type role int

const (
	peer      role = iota // counts towards "the best peer"
	reference             // printed only
	subject               // partlog
)

// A contender is an engine under a name: one row of the results.
type contender struct {
	name string
	role role
	open func(config) (engine, error)
}

var (
	raw       = contender{"raw", reference, openRaw}
	rawZeroed = contender{"raw+zeros", reference, openRawWithZeros}
	tidwall   = contender{"tidwall", peer, openTidwall}
	raftWAL   = contender{"raft-wal", peer, openRaftWAL}
	pebbleDB  = contender{"pebble", peer, openPebble}
	jetStream = contender{"jetstream", peer, openJetStream}
	underTest = contender{"partlog", subject, openPartlog}
)

// asReference is c, printed but not counted as a peer.
func asReference(c contender) contender {
	c.role = reference
	return c
}

// withBigCache is c with its own cache sized to the data, as a user who reads much would set it.
func withBigCache(c contender) contender {
	return contender{c.name + "+cache", c.role, func(cfg config) (engine, error) {
		cfg.bigCache = true
		return c.open(cfg)
	}}
}

// lending is partlog read by Scan.
var lending = contender{underTest.name, subject, func(cfg config) (engine, error) {
	cfg.lend = true
	return openPartlog(cfg)
}}

// withBatchedAcks is c with a consumer that acknowledges many records at once.
func withBatchedAcks(c contender) contender {
	return contender{c.name + "+ackall", c.role, func(cfg config) (engine, error) {
		cfg.ackBatches = true
		return c.open(cfg)
	}}
}
