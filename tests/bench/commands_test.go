package bench_test

import (
	"fmt"
	"os"
	"testing"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

func command(e *Env, uid int, argv ...string) func() float64 {
	return func() float64 {
		cmd := Command(uid, argv...)
		return timed(func() { e.Must(cmd.Run()) })
	}
}

// BenchmarkSandbox misses its target for shmgc run -- true, since three Go processes start in
// turn.
func BenchmarkSandbox(b *testing.B) {
	Measure(b, func(e *Env) {
		e.OpenFuseToAll()
		heading("start to exit", "target", "bwrap", "shmgc run")
		for i, who := range []string{"root", "a plain user"} {
			uid := i * Alice
			results := interleave(10**samples,
				command(e, uid, e.Need("bwrap", "bubblewrap"), "--dev-bind", "/", "/", "--tmpfs", Shm, "--unshare-ipc", "true"),
				command(e, uid, Shmgc, "run", "-q", "--", "true"))
			row("`true`, as "+who, 5, span(median(results[0])), ratio(results[1], results[0]))
		}

		// All but the test itself and the ranks' commands is overhead.
		overhead := func() (bytes int) {
			pids, _ := proc.PIDs()
			for _, pid := range pids {
				if exe, _ := os.Readlink(proc.Path(pid, "exe")); exe == Shmgc {
					bytes += memory(e, pid)
				}
			}
			return bytes
		}
		rank := func() { e.Start(Command(0, Shmgc, "run", "--share", "job", ActorProgram)) }
		rank()
		first := overhead()
		for range 16 {
			rank()
		}
		heading("memory", "target", "measured")
		row("a sandbox with one rank", "under 30 MiB", mib(first))
		row("each further rank", "", mib((overhead()-first)/16))
	})
}

// BenchmarkPlainUser is why run prefers a plain tmpfs to the cached path.
func BenchmarkPlainUser(b *testing.B) {
	Measure(b, func(e *Env) {
		e.OpenFuseToAll()
		job := e.MPIJob()
		e.Setenv("HOME", Scratch)
		e.Setenv("OMPI_MCA_mpi_yield_when_idle", "0")
		heading("a plain user's job", "`shmgc run` (tmpfs)", "`shmgc run --cached`")
		compare := func(title string, argv ...string) {
			under := func(flags string) func() float64 {
				return func() float64 {
					return seconds(e, e.Output(Command(Alice, append([]string{Shmgc, "run", flags, "-q", "--"}, argv...)...)))
				}
			}
			results := interleave(*samples, under("--cached=false"), under("--cached"))
			row(title, span(median(results[0])), ratio(results[1], results[0]))
		}
		compare("MPI ping-pong latency", "mpirun", "-np", "2", job, "latency")
		compare("MPI ping-pong bandwidth", "mpirun", "-np", "2", job, "bandwidth")
		compare("MPI: rewrite a 256 MiB shared window", "mpirun", "-np", "2", job, "window")
		compare("rewrite a 256 MiB mapping", loadProgram, "rewrite", fmt.Sprint(256<<20), "0.5s")
		compare("life of a 4 MiB segment", loadProgram, "life", fmt.Sprint(4<<20), "0.25s")
	})
}

func BenchmarkSweep(b *testing.B) {
	Measure(b, func(e *Env) {
		cmd, _ := holder(e, 100_000, 4096)
		kill(cmd)
		sweep := command(e, 0, Shmgc, "sweep", "--older-than", "0")
		results := interleave(*samples, command(e, 0, "find", Shm), command(e, 0, "find", Shm, "-mmin", "+0"), sweep)
		heading("100,000 files, all old and unused", "target", "find", "`shmgc sweep`")
		row("against `find`, which reads only names", 5, span(median(results[0])), ratio(results[2], results[0]))
		row("against `find -mmin`, which reads ages too", 5, span(median(results[1])), ratio(results[2], results[1]))
	})
}
