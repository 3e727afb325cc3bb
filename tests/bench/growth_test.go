package bench_test

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// The benchmarks here each run at two sizes, ten times apart.

// bystander returns the seconds that the slowest small life of a file took, until done.
//
// It misses its targets where work keeps the lock for many files: 0.6 to 2 µs each, mostly in
// cache misses and page faults. Interrupting that could split a set.
func bystander(e *Env, done func() bool) float64 {
	times := []float64{0}
	for ; !done(); nap(time.Millisecond) {
		times = append(times, timed(func() {
			e.Must(os.WriteFile(Path("bystander"), []byte("x"), 0o600))
			e.Must(os.Remove(Path("bystander")))
		}))
	}
	return slices.Max(times)
}

// meanwhile is bystander until work is done.
func meanwhile(e *Env, work func()) (took, slowest float64) {
	result := make(chan float64, 1)
	go func() { result <- timed(work) }()
	slowest = bystander(e, func() bool { return len(result) > 0 })
	return <-result, slowest
}

func BenchmarkLinks(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("hard links to one file", "`status`", "collected in", "slowest bystander")
		for _, links := range []int{300, 3000, 10_000, 100_000, 1_000_000} {
			s, unmount := mount(e, "grace=0")
			cmd, _ := lasting(e, "links", links, 4096)
			status := median(interleave(3, func() float64 { return timed(func() { e.Status() }) })[0])
			var slowest float64
			took := timed(func() {
				kill(cmd)
				slowest = bystander(e, s.empty)
			})
			row(links, span(status), span(took), span(slowest))
			unmount()
		}
		row("target", "linear", "linear", "under 50 ms")
	})
}

func processorTime(e *Env, pid int) float64 {
	var used unix.Timespec
	e.Must(unix.ClockGettime(int32(^pid<<3|2), &used)) // as clock_getcpuclockid; it counts threads that have ended
	return float64(used.Nano()) / 1e9
}

func BenchmarkMappedOrphans(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("files that only a forked child has mapped", "idle share of a core", "`statfs`", "all gone after its death")
		for _, files := range []int{1, 5000, 50_000} {
			s, unmount := mount(e, "grace=0")
			cmd := Command(0, loadProgram, "inherit", "4096", strconv.Itoa(files))
			out, err := cmd.StdoutPipe()
			e.Must(err)
			e.Must(cmd.Start())
			lines := bufio.NewScanner(out)
			lines.Scan()
			lines.Scan()
			child, err := strconv.Atoi(lines.Text())
			e.Must(err)
			e.Must(cmd.Wait())

			const idle = 20
			worker := e.Status().WorkerPID
			time.Sleep(5 * time.Second)
			before := processorTime(e, worker)
			time.Sleep(idle * time.Second)
			share := (processorTime(e, worker) - before) / idle
			statfs := interleave(100, func() float64 {
				nap(5 * time.Millisecond)
				return timed(func() { e.Must(unix.Statfs(Shm, new(unix.Statfs_t))) })
			})[0]
			gone := timed(func() {
				for e.Must(unix.Kill(child, unix.SIGKILL)); !s.empty(); {
					nap(time.Millisecond)
				}
			})
			row(files, fmt.Sprintf("%.2f%%", 100*share), span(median(statfs)), span(gone))
			unmount()
		}
		row("target", "under 1%", "", "seconds")
	})
}

func BenchmarkLargeFiles(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("size", "on", "slowest bystander of its `unlink`", "from SIGKILL in its `fallocate` until death")
		for _, bytes := range []int{200 << 20, 2 << 30} {
			e.Must(unix.Mount("tmpfs", Shm, "tmpfs", 0, "size=4g"))
			largeFile(e, "tmpfs", bytes)
			_, unmount := mount(e)
			largeFile(e, "shmgc", bytes)
			unmount()
		}
		row("target", "", "under 50 ms", "under 200 ms")
	})
}

func largeFile(e *Env, on string, bytes int) {
	awaitFreed := func() { e.Must(unix.Statfs(Shm, new(unix.Statfs_t))) }
	results := interleave(3, func() float64 {
		cmd, _ := holder(e, 1, bytes)
		defer kill(cmd)
		name := e.Names()[0]
		_, slowest := meanwhile(e, func() {
			nap(5 * time.Millisecond)
			e.Must(os.Remove(Path(name)))
			awaitFreed()
		})
		return slowest
	}, func() float64 {
		a := e.Actor()
		a.Say("fallocate", a.Do("shm_open", "large", Exclusive, 0o600), bytes)
		nap(30 * time.Millisecond)
		took := timed(a.Kill)
		e.Must(os.Remove(Path("large")))
		awaitFreed()
		return took
	})
	row(mib(bytes), on, span(median(results[0])), span(median(results[1])))
}

// BenchmarkManyNames misses its target for symlinks on a mount, which take six round trips
// each.
func BenchmarkManyNames(b *testing.B) {
	Measure(b, func(e *Env) {
		f := newField(e, "shmgc", "floor")
		for _, links := range []int{10_000, 100_000} {
			f.compare(fmt.Sprint(links, " symlinks made, read and removed"), "6", 3, func() float64 { return load(e, "symlinks", links, 1) })
		}
		for _, racers := range []int{100, 1000} {
			title := fmt.Sprint(racers, " processes racing `O_EXCL` on 1000 names")
			f.compare(title, "the floor x 1.3", 1, func() float64 { return load(e, "race", racers, 1) })
		}
	})
}

// BenchmarkDeepTree can miss its target, since each file's path is worked out from the root.
func BenchmarkDeepTree(b *testing.B) {
	Measure(b, func(e *Env) {
		heading("depth, with a file at each level", "`status`", "`ls --json`", "files that each shows", "all gone in")
		for _, depth := range []int{220, 2200} {
			s, unmount := mount(e, "grace=0")
			cmd, _ := lasting(e, "deep", depth, 0)
			var counted int64
			var listing string
			status := timed(func() { counted = e.Status().Files.Held.Count })
			list := timed(func() { listing = e.Sh(`shmgc ls --json | tr , '\n' | grep -c '"regular"'`) })
			gone := timed(func() {
				for kill(cmd); !s.empty(); {
					nap(time.Millisecond)
				}
			})
			row(depth, span(status), span(list), fmt.Sprint(counted, ", ", strings.TrimSpace(listing)), span(gone))
			unmount()
		}
	})
}
