// Package runner runs a handler over records from any source. It is all of
// Consume that does not depend on where the records come from: workers, key
// order, retries, dead letters, commits and draining.
//
// [Run] calls its [Source]'s Fetch once. Fetch opens a [Lane] for each
// partition that it is given, and pushes that partition's records into it:
//
//	lane := r.Open(lease, position)
//	for each fetch:
//		if lane.Room() == 0: pause the partition until r.Wake() has a token, and ask again
//		n := lane.Push(records) // keep records[n:] for later
//	when the partition is wanted elsewhere: lane.Revoke(); <-lane.Done(); give it up
//	when it is already lost:                lane.Abandon()
//
// All methods are safe for concurrent use, and none blocks.
//
// A lane holds a window of its partition's records:
//
//	head              scan              tail
//	 │ ▶ ✓ ✓ ▶ ✓ … ▶ ✓ │ · · · · · · · · │      ✓ done   ▶ running   … behind its key   · not looked at
//
// A record that must wait for a retry or for Later's time is parked, and so is each later record of its key. Only its
// offset and a few facts stay in memory, and the source reads it again when it is due. The commit goes up to the oldest
// record that is parked or in the window. What a source can do decides the rest:
//
//	source              a parked record's bytes   its place in the window   stored
//	Kafka               stay                      stays                     the commit
//	Rereads             go                        stays                     the commit
//	Rereads, Remembers  go                        goes                      also which later records are finished
//
// A lane that is revoked, or whose runner stops, drops what lies past its last started record and works off the rest of
// its window, so that a clean hand-over repeats nothing. After Drain it cancels its handlers' context and ignores their
// results.
//
// Memory is bounded in records and bytes, for each lane and for the runner. At
// the runner's bound, an idle worker may still get one record from each empty
// lane, so that stuck partitions never starve the others. Under a
// disk budget, a lane also pauses if its list of unfinished records would not fit.
package runner
