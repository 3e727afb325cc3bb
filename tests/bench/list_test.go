package bench_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	. "shmgc/tests/harness"
)

// peak runs a command, and returns the most memory that it had, and its seconds.
func peak(e *Env, argv ...string) (bytes int, took float64) {
	cmd := Command(0, argv...)
	took = timed(func() { e.Must(cmd.Run()) })
	return int(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) << 10, took
}

func BenchmarkList(b *testing.B) {
	Measure(b, func(e *Env) {
		const files = 100_000
		heading("100,000 names of 255 bytes", "target", "peak memory", "time", "the worker's peak grows by")
		for _, engine := range []string{"mount", "watch"} {
			e.Run(Shmgc, engine, "-o", "log="+LogFile)
			for i := range files {
				e.Must(os.WriteFile(Path(fmt.Sprintf("%06d%s", i, strings.Repeat("n", 249))), nil, 0o600))
			}
			worker := e.Status().WorkerPID
			for _, command := range []string{"ls", "ls --json"} {
				before := sum(e, "status", "VmHWM:", worker)
				bytes, took := peak(e, append([]string{Shmgc}, strings.Fields(command)...)...)
				row("`"+command+"` of a "+engine, "under 100 MiB", mib(bytes), span(took), mib((sum(e, "status", "VmHWM:", worker)-before)<<10))
			}
			if engine == "mount" {
				e.Sh("find /dev/shm -type f -delete; umount /dev/shm")
				e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
			}
		}
	})
}
