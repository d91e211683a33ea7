package clustertest

import (
	"runtime"
)

// LiveHeap is the bytes that are still reachable.
func LiveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
