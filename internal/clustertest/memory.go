package clustertest

import (
	"runtime"
)

// LiveHeap is the bytes that are still reachable. The runtime may let go of an earlier test's memory at any moment, as
// when it drops a stopped timer. So bound growth only from above, and shrinking only from below.
func LiveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
