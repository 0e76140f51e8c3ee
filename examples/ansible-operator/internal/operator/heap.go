package operator

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// paceCollector sets GOGC anew after each collection. A large object is decoded several times in a run, so Go's
// default takes too much memory for it. A fixed low value would collect a small heap many times in each run.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(growthPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}

// growthPercent lets the heap grow by 30%, and by at least 10 MiB.
func growthPercent(live uint64) int {
	const leastGrowth, smallestHeap = 10 << 20, 4 << 20 // the runtime counts no heap as smaller
	return int(max(30, 100*leastGrowth/max(live, smallestHeap)))
}
