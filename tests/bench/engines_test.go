package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// The benchmarks here give the same files to a mount and to a watcher.

const (
	mountEngine   = "mount"
	watchEngine   = "watch"
	feedlessWatch = "watch, no feed"
)

// serve has an engine serve a new tmpfs, until the returned function is called.
func serve(e *Env, engine string, options ...string) (s store, stop func()) {
	if engine == mountEngine {
		return mount(e, options...)
	}
	e.Must(unix.Mount("tmpfs", Shm, "tmpfs", 0, "size=8g"))
	root, err := unix.Open(Shm, unix.O_PATH|unix.O_CLOEXEC, 0)
	e.Must(err)
	command := []string{Shmgc, "watch", "-o", strings.Join(append(options, "log="+LogFile), ",")}
	if engine == feedlessWatch { // the kernel gives the feed only to the host's network namespace
		command = append([]string{"unshare", "--net"}, command...)
	}
	e.Run(command...)
	e.Equal("the feed", e.Status().ProcessFeed, engine == watchEngine)
	return store{e, root}, func() {
		e.Run(Shmgc, "watch", "--stop")
		unix.Close(root)
		e.Must(unix.Unmount(Shm, unix.MNT_DETACH))
	}
}

func (s store) files() int {
	var st unix.Statfs_t
	s.e.Must(unix.Fstatfs(s.root, &st))
	return int(st.Files-st.Ffree) - 1
}

// drain waits until the store is empty, or has lost no file for a time of patience. It
// returns the seconds until the last file went, and those of the slowest bystander.
func (s store) drain(patience time.Duration) (took, slowest float64) {
	start := time.Now()
	fewest, lastLoss := s.files(), start
	slowest = bystander(s.e, func() bool {
		if now := s.files(); now < fewest {
			fewest, lastLoss = now, time.Now()
		}
		return fewest == 0 || time.Since(lastLoss) > patience
	})
	return lastLoss.Sub(start).Seconds(), slowest
}

// longPatience outlasts the default grace and the checks of 100,000 files.
const longPatience = 30 * time.Second

func BenchmarkSets(b *testing.B) {
	MeasureWithFeed(b, func(e *Env) {
		heading("sets", "files in each", "on", "to make a file", "daemon memory for each", "all gone in", "slowest bystander", "left")
		for _, c := range []struct{ sets, files int }{{1, 10_000}, {1, 100_000}, {10_000, 10}} {
			for _, engine := range []string{mountEngine, watchEngine} {
				s, stop := serve(e, engine, "grace=0", "collect=dead")
				before := memory(e, daemon(e)...)
				heir, eachSet := lasting(e, "sets", c.sets, c.files)
				perFile := (memory(e, daemon(e)...) - before) / (c.sets * c.files)
				kill(heir)
				took, slowest := s.drain(longPatience)
				row(c.sets, c.files, engine, span(eachSet/float64(c.files)), fmt.Sprint(perFile, " B"), span(took), span(slowest), s.files())
				stop()
			}
		}
		row("target", "", "", "", "under 1024 B", "linear", "under 50 ms", 0)
	})
}

// shortLives kills makers that have lived for so long, and returns how many of their files went.
func shortLives(e *Env, engine, policy, steps string, life time.Duration) (removed int) {
	const makers = 500
	s, stop := serve(e, engine, Quick, policy)
	defer stop()
	var running sync.WaitGroup
	for i := range makers {
		script := fmt.Sprintf("open file%d %s sleep %d die", i, steps, life.Milliseconds())
		maker := Command(0, append([]string{Bin + "/test/play"}, strings.Fields(script)...)...)
		e.Must(maker.Start())
		running.Go(func() { _ = maker.Wait() })
		nap(7 * time.Millisecond)
	}
	running.Wait()
	s.drain(time.Second)
	return makers - s.files()
}

func BenchmarkShortLives(b *testing.B) {
	MeasureWithFeed(b, func(e *Env) {
		heading("a killed maker of", "lives", "target", "the mount removes", watchEngine, feedlessWatch)
		for _, c := range []struct{ title, policy, steps, target string }{
			{"a segment", "collect=crashed", "rwcn size map touch close", "99%"},
			{"a plain file", "collect=dead", "wc write close", ""},
		} {
			for _, life := range []time.Duration{time.Millisecond, 20 * time.Millisecond, 500 * time.Millisecond} {
				all, target := shortLives(e, mountEngine, c.policy, c.steps, life), c.target
				share := func(engine string) string {
					return fmt.Sprintf("%.1f%%", 100*float64(shortLives(e, engine, c.policy, c.steps, life))/float64(all))
				}
				if life < 20*time.Millisecond {
					target = ""
				}
				row(c.title, life, target, all, share(watchEngine), share(feedlessWatch))
			}
		}
	})
}

const manyFiles = 100_000

// BenchmarkCleanup misses its target, since a watcher also renames each file before it unlinks
// it.
func BenchmarkCleanup(b *testing.B) {
	MeasureWithFeed(b, func(e *Env) {
		heading("work", "target", mountEngine, watchEngine)
		left := map[string][]int{}
		leakAndDrain := func(engine string, spinners int) func() float64 {
			return func() float64 {
				s, stop := serve(e, engine, "collect=dead")
				defer stop()
				var busy []*exec.Cmd
				for range spinners {
					busy = append(busy, Command(0, "sh", "-c", "while :; do :; done"))
					e.Must(busy[len(busy)-1].Start())
				}
				maker, _ := holder(e, manyFiles, 4096)
				kill(append(busy, maker)...)
				took, _ := s.drain(longPatience)
				left[engine] = append(left[engine], s.files())
				return took
			}
		}
		times := interleave(3, leakAndDrain(mountEngine, 0), leakAndDrain(watchEngine, 0))
		row("100,000 files of one killed process are gone after", 1.3, span(median(times[0])), ratio(times[1], times[0]))
		row("the most of them that stay", 0, slices.Max(left[mountEngine]), slices.Max(left[watchEngine]))

		clear(left)
		spinners := 2 * runtime.NumCPU()
		interleave(3, leakAndDrain(mountEngine, spinners), leakAndDrain(watchEngine, spinners))
		row("the same, if they were made while every core was busy", 0, slices.Max(left[mountEngine]), slices.Max(left[watchEngine]))
	})
}

// BenchmarkOverflows misses its target, since not all memory is given back after a peak.
func BenchmarkOverflows(b *testing.B) {
	MeasureWithFeed(b, func(e *Env) {
		heading("work", "target", mountEngine, watchEngine)
		row("daemon memory before and after ten overflows, with one file left", "as before", overflows(e, mountEngine), overflows(e, watchEngine))
	})
}

// overflows has ten lots of files made and removed. A watcher is stopped while
// they are removed, so that its queue overflows. A mount has no queue.
func overflows(e *Env, engine string) string {
	_, stop := serve(e, engine, "collect=dead")
	defer stop()
	lone, _ := holder(e, 1, 4096)
	defer kill(lone)
	pids := daemon(e)
	before := memory(e, pids...)
	signal := func(signal unix.Signal) {
		for _, pid := range pids {
			if engine != mountEngine {
				e.Must(unix.Kill(pid, signal))
			}
		}
	}
	for range 10 {
		maker, _ := holder(e, 20_000, 4096)
		e.Status() // it knows them all
		signal(unix.SIGSTOP)
		for _, name := range e.Names() {
			if strings.HasPrefix(name, fmt.Sprint("load-", maker.Process.Pid, "-")) {
				e.Must(os.Remove(Path(name)))
			}
		}
		signal(unix.SIGCONT)
		kill(maker)
		e.Status()
	}
	time.Sleep(10 * time.Second) // for Go to give memory back
	return mib(before) + ", " + mib(memory(e, pids...))
}
