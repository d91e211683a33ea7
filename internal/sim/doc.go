// Package sim holds the tests that try hardest to lose data. It has no code but tests.
//
// The simulation runs a whole cluster on the in-memory disk, in virtual time. A seed fixes the cluster, the workload
// and the faults, but not the order in which goroutines run, so a failure may need several runs of its seed. Whatever
// any client sees is checked against a ledger:
//
//  1. An acknowledged record stays at its offset, exactly once, until retention or compaction may remove it.
//  2. Replicas agree below the high watermark.
//  3. The start is never past the high watermark, and readers see nothing at or above it.
//  4. An offset that was ever visible is never reused without its readers being told.
//  5. A record refused with a definite error never appears.
//  6. Once faults stop, every call ends and every group catches up, with no broker restarted for it. Beside one
//     disk that is bad for good, each partition with enough other replicas goes on.
//  7. After Close, no goroutine, descriptor or mapping remains.
//
// A record may be lost in two cases only: an unclean election, and a lazy sync policy when MinISR brokers have lost
// power before it was known to be synced. ErrCorrupt, and whatever Verify finds, must name a replica that was flipped
// or wiped or a side file that the disk refused to write, and only until that is mended. Verify and StartBroker may also
// name a disk that a fault has failed or stalled.
//
// One seed in three has a bank, whose transfers are transactions, and a pipeline that emits a notice for each. The total
// must hold and no notice may be lost or repeated, also in each backup, where the pipeline is run to its end.
//
// Every fourth seed also fills a budget while its handlers fail, and then it must drain with no help.
//
// Plain go test runs a few seconds of each test. For more:
//
//	go test ./internal/sim -run Simulation -v -sim.seeds 2000
//	go test ./internal/sim -run Simulation -v -sim.first 0 -sim.for 8h -timeout 0
//	go test ./internal/sim -run Simulation -sim.first 1234 -sim.seeds 1 -count 100
//	go test ./internal/sim -run PowerCut -v -sim.cuts 2000 -sim.stride 1
package sim
