package bench_test

import (
	"fmt"
	"testing"

	. "shmgc/tests/harness"
)

// A job's watcher must keep each of these files, since a process has opened it past the shim.
func BenchmarkUnreportedOpens(b *testing.B) {
	Measure(b, func(e *Env) {
		const files = 1000
		rough := e.Compile("cc", "rough", "tests/programs/rough.c", "-pthread")
		heading("a shimmed process opens the file at the same instant", "unreported opens missed")
		for _, opens := range []int{0, 1, 2, 10, 1000} {
			e.Output(Command(Alice, Shmgc, "run", "--in-place", rough, "race", fmt.Sprint(files), fmt.Sprint(opens)))
			row(fmt.Sprint(opens, " times"), fmt.Sprint(files-len(e.Names()), " of ", files))
			e.Sh("rm -f /dev/shm/raced*")
		}
	})
}
