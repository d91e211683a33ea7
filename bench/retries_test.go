package main

import "testing"

func TestEmittingWritesEachRecordOnce(t *testing.T) {
	w := workload{valueSize: 100, config: config{partitions: 4}, prepare: emitting(4000).prepare, contenders: []contender{bySend, underTest}}
	if _, err := measure(w, 1); err != nil {
		t.Error(err)
	}
}

func TestRetryingLeavesExactlyTheFailedRecordsUnfinished(t *testing.T) {
	w := workload{valueSize: 100, config: config{partitions: 4}, prepare: retrying(4000).prepare, contenders: []contender{noneWaiting, underTest}}
	if _, err := measure(w, 1); err != nil {
		t.Error(err)
	}
}
