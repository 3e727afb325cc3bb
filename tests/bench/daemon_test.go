package bench_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// store is the covered tmpfs, to watch without asking the daemon.
type store struct {
	e    *Env
	root int
}

// mount mounts shmgc on a new tmpfs, until the returned function is called.
func mount(e *Env, options ...string) (s store, unmount func()) {
	e.Must(unix.Mount("tmpfs", Shm, "tmpfs", 0, "size=8g"))
	root, err := unix.Open(Shm, unix.O_PATH|unix.O_CLOEXEC, 0)
	e.Must(err)
	e.Mount(options...)
	return store{e, root}, func() {
		pids := daemon(e)
		e.Must(unix.Unmount(Shm, unix.MNT_DETACH))
		e.Dead(pids[0])
	}
}

func (s store) empty() bool {
	var st unix.Statfs_t
	s.e.Must(unix.Fstatfs(s.root, &st))
	return st.Bfree == st.Blocks && st.Files-st.Ffree == 1
}

func nap(d time.Duration) {
	ts := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&ts, nil) // time.Sleep is too coarse
}

// holder starts a process that makes files and lives on, and returns the seconds that each took.
func holder(e *Env, files, bytes int) (*exec.Cmd, float64) { return lasting(e, "hold", files, bytes) }

// lasting is holder for any kind of load that lives on. It leads a session, or a
// watcher could pass its files to the benchmark.
func lasting(e *Env, kind string, rounds, bytes int) (*exec.Cmd, float64) {
	cmd := Session(Command(0, loadProgram, kind, strconv.Itoa(bytes), strconv.Itoa(rounds)))
	out, err := cmd.StdoutPipe()
	e.Must(err)
	defer out.Close()
	e.Must(cmd.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	return cmd, seconds(e, line)
}

func kill(cmds ...*exec.Cmd) {
	for _, cmd := range cmds {
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
}

// roundTrip returns the seconds that one request takes.
func roundTrip() float64 { return timed(func() { Exists("no-such-name") }) }

func BenchmarkCollection(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("from SIGKILL until a 1 MiB file's memory is free", "target", "median", "p99")
		for _, c := range []struct {
			grace  time.Duration
			kills  int
			target string
		}{{0, 1000, "p99 under 10 ms"}, {100 * time.Millisecond, 100, "under 150 ms"}} {
			s, unmount := mount(e, "grace="+c.grace.String())
			times := interleave(c.kills, func() float64 {
				cmd, _ := holder(e, 1, 1<<20)
				return timed(func() {
					for kill(cmd); !s.empty(); {
						nap(20 * time.Microsecond)
					}
				})
			})[0]
			row("`grace="+c.grace.String()+"`", c.target, span(median(times)), span(quantile(times, 0.99)))
			unmount()
		}
	})
}

func BenchmarkIdle(b *testing.B) {
	Measure(b, func(e *Env) {
		e.Mount()
		pids := daemon(e)
		load(e, "life", 4096, 100)
		time.Sleep(2 * time.Second)
		switches := func() int { return sum(e, "task/*/status", "voluntary_ctxt_switches:", pids...) }
		before := switches()
		time.Sleep(20 * time.Second)
		heading("idle supervisor and worker", "target", "measured")
		row("memory", "under 20 MiB", mib(memory(e, pids...)))
		row("thread wake-ups for each watchdog ping, every 2 s", "no others", float64(switches()-before)/10)
	})
}

// BenchmarkFiles misses its target for a handover, since the successor replays the whole
// journal first: 45% of that is in the maps of nodes and names, 30% in the collector, and 20%
// in decoding. It misses that for collecting, since each file is checked twice and unlinked.
func BenchmarkFiles(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("files", "to make one", "daemon memory for each", "handover", "all gone after grace +", "slowest other request meanwhile")
		for _, files := range []int{100, 10_000, 100_000, 1_000_000} {
			const grace = 2 // seconds, as by default
			s, unmount := mount(e, fmt.Sprint("grace=", grace))
			before := memory(e, daemon(e)...)
			cmd, each := holder(e, files, 4096)
			perFile := "-"
			if files > 1000 {
				perFile = fmt.Sprint((memory(e, daemon(e)...)-before)/files, " B")
			}
			handovers := interleave(*samples, func() float64 {
				time.Sleep(300 * time.Millisecond)
				worker := e.Status().WorkerPID
				e.Must(unix.Kill(worker, unix.SIGKILL))
				return roundTrip() + roundTrip() // the dying worker may still answer one
			})[0]
			var others []float64
			gone := timed(func() {
				for kill(cmd); !s.empty(); nap(time.Millisecond) {
					others = append(others, roundTrip())
				}
			})
			row(files, span(each), perFile, span(median(handovers)), span(gone-grace), span(slices.Max(others)))
			unmount()
		}
		row("target", "under 1.5x growth", "under 1024 B", "under 100 ms at 100000", "3 s at 100000", "under 20 ms")
	})
}

func BenchmarkPlainFiles(b *testing.B) {
	Measure(b, func(e *Env) {
		const files = 100_000
		e.Mount()
		before := memory(e, daemon(e)...)
		script := e.Script("cd /dev/shm; seq " + fmt.Sprint(files) + " | xargs touch; " + Pause)
		heading("plain files that one script has inherited", "target", "daemon memory for each")
		row(files, "under 1024 B", fmt.Sprint((memory(e, daemon(e)...)-before)/files, " B"))
		script.Finish()
	})
}

func descriptors(e *Env, pid int) int {
	fds, err := os.ReadDir(proc.Path(pid, "fd"))
	e.Must(err)
	return len(fds)
}

func BenchmarkProcesses(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("processes", "open + close", "daemon memory", "worker's descriptors", "goroutines")
		report := func(title string) {
			s := e.Status()
			used := memory(e, daemon(e)...)
			row(title, span(load(e, "open", 4096, "0.5s")), mib(used), descriptors(e, s.WorkerPID), s.Goroutines)
		}
		s, unmount := mount(e, "grace=0")
		var living []*exec.Cmd
		for _, count := range []int{0, 500, 5000} {
			for len(living) < count {
				cmd, _ := holder(e, 1, 4096)
				living = append(living, cmd)
			}
			report(fmt.Sprint(count, " living, a file each"))
		}
		kill(living...)
		e.Await("their files are gone", s.empty)
		unmount()

		mount(e)
		visitors := 0
		for _, count := range []int{10_000, 100_000} {
			load(e, "visit", 4096, count-visitors)
			visitors = count
			report(fmt.Sprint(count, " gone, each having opened a file"))
		}
	})
}
