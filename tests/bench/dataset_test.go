package bench_test

import (
	"fmt"
	"os"
	"testing"

	. "shmgc/tests/harness"
)

// packDataSet makes set.tar, with 10,000 files of 8 KiB in 100 directories.
func packDataSet(e *Env) {
	for dir := range 100 {
		e.Must(os.MkdirAll(fmt.Sprint("set/class", dir), 0o755))
		for file := range 100 {
			e.Must(os.WriteFile(fmt.Sprint("set/class", dir, "/sample", file), make([]byte, 8<<10), 0o644))
		}
	}
	e.Sh("tar cf set.tar set; rm -r set")
}

// BenchmarkDataSet has the daemon in the host's pid namespace.
func BenchmarkDataSet(b *testing.B) { MeasureWithFeed(b, dataSet) }

// BenchmarkDataSetInAContainer has it in a pid namespace of its own, where the kernel
// may not cache the attributes of a directory whose maker lives.
func BenchmarkDataSetInAContainer(b *testing.B) { Measure(b, dataSet) }

// dataSet stages a data set, reads it and removes it. The benchmark holds the
// files meanwhile, as the script that staged them would.
//
// It misses its targets. For a file tar takes eight requests, and cat three. In a container
// tar takes three more, since the daemon must hear of each outsider in a directory. For rm -r,
// perf record -ag shows 29 of a file's 70 µs in reading and answering the device, and 22 in
// the unlink. Most of the rest is in LOOKUP and in freeing the pages. bindfs caches names for
// longer, which here could show a collected one.
func dataSet(e *Env) {
	packDataSet(e)
	steps := []struct{ title, target, command string }{
		{"`tar x`", "bindfs x 0.7", "tar xf set.tar -C /dev/shm"},
		{"`cat` of each", "bindfs x 0.9", "find /dev/shm/set -type f -exec cat {} + > /dev/null"},
		{"`rm -r`", "bindfs", "rm -r /dev/shm/set"},
	}
	f := newField(e, "shmgc", "floor", "bindfs", "loopback")
	times := make([][][]float64, len(steps)) // by step, filesystem and round
	for i := range times {
		times[i] = make([][]float64, len(f.names))
	}
	var runs []func() float64
	for on, name := range f.names {
		runs = append(runs, f.on(name, func() float64 {
			for i, step := range steps {
				times[i][on] = append(times[i][on], timed(func() { e.Sh(step.command) }))
			}
			return 0
		}))
	}
	interleave(min(*samples, 5), runs...)
	for i, step := range steps {
		f.print(step.title, step.target, times[i])
	}
}
