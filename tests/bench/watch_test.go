package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fanotify"
	. "shmgc/tests/harness"
)

// listen is the floor for shmgc watch: it reads the same events as often, and throws them away.
func listen(store, dir string) error {
	group, err := fanotify.NewGroup()
	if err != nil {
		return err
	}
	root, err := unix.Open(dir, unix.O_RDONLY, 0)
	if err == nil {
		err = group.Watch(root)
	}
	if err == nil {
		err = os.WriteFile(store+"/listening", nil, 0o600)
	}
	for buffer := make([]byte, 64<<10); err == nil; {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(group), Events: unix.POLLIN}}, -1)
		time.Sleep(2 * time.Millisecond)
		for group.Read(buffer) > 0 {
		}
	}
	return err
}

// BenchmarkWatchCalls misses targets by the kernel's making of each notification, which is a
// seventh of a 4 KiB life, and by the daemon's own work.
func BenchmarkWatchCalls(b *testing.B) {
	Measure(b, func(e *Env) {
		job, python := e.MPIJob(), e.Need("/usr/bin/python3", "python3")
		f := newField(e, "watch", "listener", "shmgc")
		f.load("life of a 4 KiB segment", "1.3", "life", 4096)
		f.load("open + close", "1.5", "open", 4096)
		f.load("life of a 4 MiB segment", "1.03", "life", 4<<20)
		f.load("rewrite a 256 MiB mapping", "1.03", "rewrite", 256<<20)
		f.compare("10,000 symlinks made and removed", "1.3", *samples, func() float64 { return 10_000 * load(e, "symlink", 0, 10_000) })
		f.compare("`mpirun` of 8 ranks", "1.03", *samples, func() float64 { return timed(func() { e.Run("mpirun", "-np", "8", job) }) })
		f.compare("Python pipeline, a 1 MiB batch", "1.03", *samples, func() float64 {
			return seconds(e, e.Run(python, Root()+"/tests/programs/pipeline.py", "400"))
		})
	})
}

func BenchmarkWatchCollection(b *testing.B) {
	Measure(b, func(e *Env) {
		root, err := unix.Open(Shm, unix.O_PATH|unix.O_CLOEXEC, 0)
		e.Must(err)
		e.Watch(Shm, "grace=0", "collect=dead")
		times := interleave(300, func() float64 {
			cmd, _ := holder(e, 1, 1<<20)
			e.Status() // there is no process feed in these namespaces
			return timed(func() {
				for kill(cmd); !(store{e, root}).empty(); {
					nap(20 * time.Microsecond)
				}
			})
		})[0]
		heading("under watch, from SIGKILL until a 1 MiB file's memory is free", "target", "median", "p99")
		row("`grace=0s`", "p99 under 20 ms", span(median(times)), span(quantile(times, 0.99)))
	})
}

// BenchmarkWatchContainers misses its target for the first scrape, which copies the mount of
// each tmpfs. Later ones do so only for one that has changed, has over 64 files, or has no
// size or no process.
func BenchmarkWatchContainers(b *testing.B) {
	Measure(b, func(e *Env) {
		e.Watch("--all", "metrics=9478")
		pids := daemon(e)
		heading("idle containers", "a new one is watched after", "daemon memory", "share of a core",
			"first scrape", "later scrapes", "memory when scraped", "share of a core when scraped")
		var containers []*exec.Cmd
		start := func() {
			cmd := Command(0, "unshare", "--mount", "--ipc", "sh", "-c", "mount -t tmpfs shm /dev/shm; echo data >/dev/shm/file; exec sleep 1000")
			e.Must(cmd.Start())
			containers = append(containers, cmd)
		}
		awaitAll := func() {
			e.Await("all are watched", func() bool { return strings.Count(e.Log(), "msg=watching") == 1+len(containers) })
		}
		shareDuring := func(fn func()) string {
			used := func() float64 { return processorTime(e, pids[0]) + processorTime(e, pids[1]) }
			before := used()
			took := timed(fn)
			return fmt.Sprintf("%.2f%%", 100*(used()-before)/took)
		}
		const scrapeEvery = 30 * time.Second
		// In each period the watcher looks at all processes once.
		for _, c := range []struct {
			count  int
			period time.Duration
		}{{50, 30 * time.Second}, {500, 90 * time.Second}} {
			count, period := c.count, c.period
			for len(containers) < count-1 {
				start()
			}
			awaitAll()
			found := timed(func() {
				start()
				awaitAll()
			})
			time.Sleep(12 * time.Second) // until they count as quiet
			idleShare := shareDuring(func() { time.Sleep(period) })
			idleMemory := memory(e, pids...)
			first := timed(func() {
				e.Equal("tmpfs in a scrape", strings.Count(e.Scrape("9478"), "\nshmgc_tmpfs_used_bytes{"), 1+count)
			})
			peak := memory(e, pids...)
			scrapedShare := shareDuring(func() {
				for range period / scrapeEvery {
					time.Sleep(scrapeEvery)
					e.Scrape("9478")
				}
			})
			scrapes := interleave(*samples, func() float64 {
				time.Sleep(time.Second) // until it has let go of every tmpfs
				took := timed(func() { e.Scrape("9478") })
				peak = max(peak, memory(e, pids...))
				return took
			})[0]
			row(count, span(found), mib(idleMemory), idleShare, span(first), span(median(scrapes)), mib(peak), scrapedShare)
		}
		row("target", "1 s", "under 60 MiB", "under 1%", "", "under 100 ms", "under 60 MiB", "under 1%")
		kill(containers...)
	})
}
