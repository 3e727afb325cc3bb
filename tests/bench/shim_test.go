package bench_test

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// stopwatch makes a command print its seconds, which then lack the start and end of shmgc run.
func stopwatch(command string) []string {
	return []string{"bash", "-ec", `start=${EPOCHREALTIME/[.,]}; { ` + command + `; } >output; echo $((${EPOCHREALTIME/[.,]} - start))e-6`}
}

// BenchmarkJob is what the shim and its daemon cost a plain user. A daemon lives
// only for its own round, so nothing listens while the bare tmpfs has its turn.
//
// It misses targets for the same reasons as BenchmarkWatchCalls.
func BenchmarkJob(b *testing.B) {
	Measure(b, func(e *Env) {
		job := e.MPIJob()
		e.Setenv("HOME", Scratch)
		e.Run("install", "-m", "644", Root()+"/tests/programs/actor.c", ".")
		prefixes := [][]string{nil, {Shmgc, "run", "--"}, {Shmgc, "run", "--in-place", "--"}}
		for _, prefix := range prefixes[1:] {
			e.Contains(e.Output(Command(Alice, slices.Concat(prefix, []string{"printenv", "LD_PRELOAD"})...)), Shim)
		}

		heading("a plain user's work", "target", "tmpfs", "`shmgc run`", "`--in-place`")
		compare := func(title, target string, measure func(argv []string) float64, argv ...string) {
			var fns []func() float64
			for _, prefix := range prefixes {
				fns = append(fns, func() float64 { return measure(slices.Concat(prefix, argv)) })
			}
			fns[0]() // to fill the page cache
			field{}.print(title, target, interleave(*samples, fns...))
		}
		printed := func(argv []string) float64 { return seconds(e, e.Output(Command(Alice, argv...))) }
		loadOf := func(kind string, bytes int) []string { return []string{loadProgram, kind, fmt.Sprint(bytes), "0.25s"} }
		compare("rewrite a 256 MiB mapping", "1.03", printed, loadOf("rewrite", 256<<20)...)
		compare("MPI: rewrite a 256 MiB shared window", "1.03", printed, "mpirun", "--mca", "mpi_yield_when_idle", "0", "-np", "2", job, "window")
		compare("life of a 4 MiB segment", "1.03", printed, loadOf("life", 4<<20)...)
		compare("life of a 4 KiB segment", "1.3", printed, loadOf("life", 4096)...)
		compare("open + close", "2.5", printed, loadOf("open", 4096)...)
		compare("a compile", "1.03", printed, stopwatch("cc -O2 -pthread -o actor actor.c")...)
		compare("`find` in `/usr/include`, 10 times", "1.03", printed, stopwatch("for _ in {1..10}; do find /usr/include -name 'shm*'; done")...)
		compare("`grep -r` in `/usr/include`", "1.03", printed, stopwatch("grep -r shm_open /usr/include")...)
		compare("`mpirun` of 8 ranks", "1.03", printed, stopwatch("mpirun -np 8 "+job)...)
		compare("the same, with the start and end of `shmgc run`", "", func(argv []string) float64 { return command(e, Alice, argv...)() }, "mpirun", "-np", "8", job)

		cells := []any{"memory of shmgc's processes, beside 8 ranks", "under 30 MiB", ""}
		for _, prefix := range prefixes[1:] {
			e.Await("the last daemon has ended", func() bool { return len(Daemons()) == 0 })
			ranks := Command(Alice, slices.Concat(prefix, []string{"mpirun", "-np", "8", job, "600"})...)
			e.AwaitText(e.Background(ranks), "ready with 8 ranks")
			cells = append(cells, mib(memory(e, Daemons()...)))
			e.Must(ranks.Process.Signal(unix.SIGINT))
			_ = ranks.Wait()
		}
		row(cells...)
	})
}
