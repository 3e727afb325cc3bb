package worker

import (
	"runtime/debug"
	"runtime/metrics"
)

// trimmer gives memory back once a burst of work is over. Left to itself, an idle
// Go program takes minutes for that.
type trimmer struct {
	// How many bytes had been allocated by the last tick, and by the last trim.
	atTick, atTrim uint64
}

// tick is called every few seconds.
func (t *trimmer) tick() {
	const quiet, burst = 256 << 10, 8 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	// A trim costs in proportion to what is live, and so must the work before it.
	if allocated-t.atTick < quiet && allocated-t.atTrim > max(burst, live/2) {
		t.atTrim = allocated
		go debug.FreeOSMemory()
	}
	t.atTick = allocated
}
