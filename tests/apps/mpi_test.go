//go:build apps

package apps_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// launched is a job that has said "ready", or has ended without.
type launched struct {
	cmd     *exec.Cmd
	printed func() string
	last    int // the pid of its last rank; 0 if it never got ready
}

func launch(e *Env, cmd *exec.Cmd) launched {
	e.Helper()
	job := launched{cmd: cmd, printed: e.Background(cmd)}
	e.Await("the job is ready or has ended", func() bool {
		if m := regexp.MustCompile(`ready with .* pid (\d+)\n`).FindStringSubmatch(job.printed()); m != nil {
			job.last, _ = strconv.Atoi(m[1])
		}
		return job.last != 0 || !proc.Alive(cmd.Process.Pid)
	})
	return job
}

// interrupt is Ctrl-C, without mpirun's pause between its signals to the ranks.
func (job launched) interrupt(e *Env) {
	e.Must(job.cmd.Process.Signal(os.Interrupt))
	_ = job.cmd.Wait()
}

// interruptedRuns returns how many of 18 runs started.
func interruptedRuns(e *Env, program string) (started int, complaint string) {
	for ; started < 18; started++ {
		job := launch(e, Command(0, "mpirun", "-np", "8", program, "60"))
		if job.last == 0 {
			return started, job.printed()
		}
		job.interrupt(e)
	}
	return started, ""
}

func TestInterruptedMPIRunsExhaustTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		started, complaint := interruptedRuns(e, e.MPIJob())
		e.Equal("runs that started", started, 15)
		e.Contains(complaint, "max attempts exceeded")
	})
}

func TestInterruptedMPIRunsLeaveNothing(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount()
		started, complaint := interruptedRuns(e, e.MPIJob())
		e.Equal("runs that started"+complaint, started, 18)
		e.Empty()
		e.Equal("files collected", e.Status().Totals.CollectedFiles.Count, 18*8)
	}, Passthrough, Cached)
}

func TestInterruptedMPIRunsLeaveNothingUnderAnyPolicy(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		program := e.MPIJob()
		s.start(e)
		job := launch(e, Command(0, "mpirun", "-np", "8", program, "60"))
		e.Contains(job.printed(), "ready with 8 ranks")
		s.keeps(e, e.Names()...)
		job.interrupt(e)
		s.leavesNothing(e, "open_mpi.*")
	})
}

// Open MPI removes each segment right after attaching it, so only a kill in
// between leaks one. What matters here is that the ranks still find them by id.
func TestInterruptedMPIRunsOverSysV(t *testing.T) {
	Isolated(t, func(e *Env) {
		program := e.MPIJob()
		e.Mount(Quick)
		for range 3 {
			job := launch(e, Command(0, "mpirun", "--mca", "shmem", "sysv", "-x", "LD_PRELOAD="+Shim, "-x", "SHMGC_DEBUG=1", "-np", "8", program, "60"))
			e.Contains(job.printed(), "ready with 8 ranks", "libshmgc: 1.a.")
			e.Kept()
			if n := strings.Count(e.Run("cat", "/proc/sysvipc/shm"), "\n") - 1; n < 8 {
				e.Fatalf("8 ranks have %d segments", n)
			}
			job.interrupt(e)
			e.Await("no segment is left", func() bool { return e.Sh("wc -l < /proc/sysvipc/shm") == "1\n" })
		}
	})
}

func TestSandboxAroundAndInsideMPIRun(t *testing.T) {
	for name, user := range map[string]int{"root": 0, "user": Alice} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				program := e.MPIJob()
				e.OpenFuseToAll()
				e.Setenv("HOME", Scratch)
				mpirun, run := []string{"mpirun", "-np", "4"}, []string{Shmgc, "run", "--cached", "--"}
				for _, prefix := range [][]string{slices.Concat(run, mpirun), slices.Concat(mpirun, run)} {
					e.Contains(e.Output(Command(user, append(prefix, program, "peek")...)), "ready with 4 ranks")

					job := launch(e, Command(user, append(prefix, program, "60")...))
					e.Contains(job.printed(), "ready with 4 ranks")
					entries, err := control.List(proc.Path(job.last, "root/dev/shm"))
					if user == 0 { // a user's mount is closed to those outside its namespace
						e.Must(err)
						e.Equal("files in the sandbox", len(entries), 4)
					}
					e.Equal("files outside", e.Names(), []string{})
					job.interrupt(e)
					sandboxGone(e)
				}
			})
		})
	}
}

func sandboxGone(e *Env) {
	e.Helper()
	e.Await("no shmgc process is left", func() bool { return len(Daemons()) == 0 })
	e.Equal("left outside", []any{e.Names(), len(e.Segments())}, []any{[]string{}, 0})
}

func TestUCXSurvivesAnEagerCleaner(t *testing.T) {
	EachPath(t, func(e *Env) {
		perftest := e.Need("ucx_perftest", "ucx-utils")
		cleaner := e.Compile("cc", "cleaner.so", "tests/programs/eager_cleaner.c", "-shared", "-fPIC")
		e.Setenv("UCX_TLS", "posix,self") // or it hides a failure by changing transport
		port := 13336
		exchange := func(preload string) int {
			port++
			server := Command(0, perftest, "-p", strconv.Itoa(port))
			e.Background(server)
			defer func() { _, _ = server.Process.Kill(), server.Wait() }()
			e.Await("the server listens", func() bool {
				return strings.Contains(e.Sh("cat /proc/net/tcp"), ":"+strings.ToUpper(strconv.FormatInt(int64(port), 16))+" ")
			})
			return e.Try(Command(0, "env", "LD_PRELOAD="+preload, perftest, "127.0.0.1", "-p", strconv.Itoa(port),
				"-t", "tag_bw", "-s", "64", "-n", "200", "-w", "10", "-f")).Code
		}
		e.Equal("exit codes on tmpfs", []int{exchange(""), exchange(cleaner)}, []int{0, 255})
		e.Sh("rm -f /dev/shm/*")
		e.Mount(Quick)
		e.Equal("exit codes on shmgc", []int{exchange(""), exchange(cleaner)}, []int{0, 0})
		e.Equal("unlinks were forgiven", e.Status().Totals.Forgiven > 0, true)
		e.Empty()
	}, Passthrough, Cached)
}
