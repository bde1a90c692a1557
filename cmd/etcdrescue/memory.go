package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The heap may grow by this much between collections: a fixed amount or a share of what is in use, whichever is more.
const (
	headroomBytes   = 64 << 20
	headroomPercent = 20
)

// paceCollector replaces Go's rule that the heap may double. That collects a small heap, as while
// printing objects, far too often, and lets a large index take twice its size from the node.
// With GOGC=100 an undo of 420 MB of values takes over 1 GB, and GOGC=50 makes a scan of custom resources a quarter slower.
func paceCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		setHeadroom([]metrics.Sample{{Name: "/gc/heap/live:bytes"}})
	}
}

// setHeadroom runs again after each collection.
func setHeadroom(live []metrics.Sample) {
	// The percentage takes effect a collection late. One that suited a tiny heap would let a heap that has grown since multiply.
	const smallestHeap = 32 << 20
	metrics.Read(live)
	debug.SetGCPercent(max(headroomPercent, int(100*headroomBytes/max(live[0].Value.Uint64(), smallestHeap))))
	runtime.AddCleanup(new(*byte), setHeadroom, live)
}
