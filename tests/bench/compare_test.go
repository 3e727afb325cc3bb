package bench_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// contenders are shell commands that mount on $dir, which is a tmpfs, as is $store.
var contenders = map[string]string{
	"tmpfs":    "true",
	"shmgc":    "shmgc mount $dir",
	"spin=0":   "shmgc mount $dir -o spin=0",
	"cached":   "shmgc mount $dir -o passthrough=off",
	"watch":    "shmgc watch $dir -o sysv=off",
	"listener": "$self listener $store $dir",
	"floor":    "$self floor $store $dir",
	"bindfs":   "bindfs $store $dir",
	"loopback": "$self loopback $store $dir",
}

// field is the filesystems that one table compares with tmpfs.
type field struct {
	e     *Env
	names []string
}

func newField(e *Env, names ...string) field {
	e.Need("bindfs", "bindfs")
	f, columns := field{e, append([]string{"tmpfs"}, names...)}, []any{"work", "target"}
	for _, name := range f.names {
		dir, store := "/run/on-"+name, "/run/store-"+name
		e.Sh(fmt.Sprintf("for d in %s %s; do mkdir $d; mount -t tmpfs -o size=4g tmpfs $d; done", dir, store))
		cmd := Command(0, "sh", "-c", contenders[name])
		cmd.Env = append(os.Environ(), "dir="+dir, "store="+store, fmt.Sprintf("self=/proc/%d/exe", os.Getpid()))
		e.Background(cmd)
		e.Await(name+" is ready", func() bool {
			listens := unix.Access(store+"/listening", unix.F_OK) == nil
			return name == "tmpfs" || e.FSType(dir) != "tmpfs" || listens || control.Ping(dir) == nil
		})
		columns = append(columns, name)
	}
	heading(columns...)
	return f
}

// on returns work with one filesystem as /dev/shm.
func (f field) on(name string, work func() float64) func() float64 {
	return func() float64 {
		f.e.Must(unix.Mount("/run/on-"+name, Shm, "", unix.MS_BIND, ""))
		defer func() { f.e.Must(unix.Unmount(Shm, unix.MNT_DETACH)) }()
		return work()
	}
}

// compare prints a row: the time that work takes on tmpfs, and its ratio on each of the others.
func (f field) compare(title, target string, rounds int, work func() float64) {
	var fns []func() float64
	for _, name := range f.names {
		fns = append(fns, f.on(name, work))
	}
	f.print(title, target, interleave(rounds, fns...))
}

func (f field) print(title, target string, results [][]float64) {
	cells := []any{title, target, span(median(results[0]))}
	for _, values := range results[1:] {
		cells = append(cells, ratio(values, results[0]))
	}
	row(cells...)
}

func (f field) load(title, target, kind string, bytes int) {
	f.compare(title, target, *samples, func() float64 { return load(f.e, kind, bytes, "0.25s") })
}

// together returns the seconds for each life when several clients are at work.
// That is the inverse of their joint throughput.
func together(e *Env, clients int) float64 {
	var all sync.WaitGroup
	times := make([]float64, clients)
	for i := range times {
		all.Go(func() { times[i] = load(e, "life", 4096, "0.5s") })
	}
	all.Wait()
	perSecond := 0.0
	for _, s := range times {
		perSecond += 1 / s
	}
	return 1 / perSecond
}

// BenchmarkCalls misses its target for a 4 KiB life, which takes five round trips to the
// floor's four, since that lacks a GETXATTR. Two thirds of the time is in reading and
// answering the device, and a fifth in handlers.
func BenchmarkCalls(b *testing.B) {
	Measure(b, func(e *Env) {
		f := newField(e, "shmgc", "floor", "cached", "bindfs", "loopback")
		f.load("rewrite a 256 MiB mapping", "1.05", "rewrite", 256<<20)
		f.load("life of a 4 MiB segment", "1.15", "life", 4<<20)
		f.load("life of a 4 KiB segment", "the floor x 1.35", "life", 4096)
		f.load("the same, under one name", "", "relife", 4096)
		f.load("open + close", "8", "open", 4096)
		for _, clients := range []int{2, 16} {
			f.compare(fmt.Sprintf("4 KiB lives, %d clients", clients), "", *samples, func() float64 { return together(e, clients) })
		}
	})
}

// BenchmarkApplications misses its target for the Python pipeline: a batch takes 7 round
// trips, on busy cores, and a /proc read for each new file of a fork without exec.
func BenchmarkApplications(b *testing.B) {
	Measure(b, func(e *Env) {
		job, python := e.MPIJob(), e.Need("/usr/bin/python3", "python3")
		f := newField(e, "shmgc", "cached", "bindfs", "loopback")
		for _, mode := range []string{"latency", "bandwidth"} {
			f.compare("MPI ping-pong "+mode, "1.03", 2**samples+1, func() float64 {
				return seconds(e, e.Run("mpirun", "--mca", "mpi_yield_when_idle", "0", "-np", "2", job, mode))
			})
		}
		f.compare("`mpirun` of 8 ranks", "1.05", 2**samples+1, func() float64 { return timed(func() { e.Run("mpirun", "-np", "8", job) }) })
		f.compare("Python pipeline, a 1 MiB batch", "1.25", *samples, func() float64 {
			return seconds(e, e.Run(python, Root()+"/tests/programs/pipeline.py", "400"))
		})
	})
}

// BenchmarkPolling shows what spin= buys and costs.
func BenchmarkPolling(b *testing.B) {
	Measure(b, func(e *Env) {
		f := newField(e, "shmgc", "spin=0")
		f.load("life of a 4 KiB segment", "", "life", 4096)
		f.load("open + close", "", "open", 4096)
		processors := strings.TrimSpace(e.Run("nproc"))
		hogs := Command(0, "sh", "-c", "for i in $(seq "+processors+"); do while :; do :; done & done; wait")
		hogs.SysProcAttr.Setpgid = true
		e.Background(hogs)
		f.load("life of a 4 KiB segment, every core busy", "", "life", 4096)
		f.load("open + close, every core busy", "", "open", 4096)
		e.Must(unix.Kill(-hogs.Process.Pid, unix.SIGKILL))

		heading("the worker's processor time", "shmgc", "spin=0")
		for _, work := range []struct {
			title  string
			rounds int
			do     func(rounds int)
		}{
			{"for a 4 KiB life, back to back", 20000, func(n int) { load(e, "life", 4096, n) }},
			{"for a 4 MiB life, back to back", 300, func(n int) { load(e, "life", 4<<20, n) }},
		} {
			cells := []any{work.title}
			for _, name := range f.names[1:] {
				cells = append(cells, span(f.on(name, func() float64 {
					worker := e.Status().WorkerPID
					before := sum(e, "task/*/schedstat", "", worker)
					work.do(work.rounds)
					return float64(sum(e, "task/*/schedstat", "", worker)-before) / 1e9 / float64(work.rounds)
				})()))
			}
			row(cells...)
		}
	})
}

func BenchmarkShim(b *testing.B) {
	Measure(b, func(e *Env) {
		e.Mount()
		heading("call", "bare", "with the shim")
		for _, call := range [][2]string{{"`shmget` + `IPC_RMID`", "shmget"}, {"`shmat` + `shmdt`", "shmat"}} {
			with := func(preload string) func() float64 {
				return func() float64 {
					return seconds(e, e.Run("env", "LD_PRELOAD="+preload, loadProgram, call[1], "4096", "0.25s"))
				}
			}
			results := interleave(*samples, with(""), with(Shim))
			row(call[0], span(median(results[0])), ratio(results[1], results[0]))
		}
		starts := func(preload string) func() float64 {
			cmd := func() { e.Sh("export LD_PRELOAD=" + preload + "; for i in $(seq 200); do /bin/true; done") }
			return func() float64 { return timed(cmd) / 200 }
		}
		e.Sh("cc -shared -o empty.so -x c /dev/null")
		results := interleave(*samples, starts(Scratch+"/empty.so"), starts(Shim))
		row("starting `true`, against an empty preload", span(median(results[0])), ratio(results[1], results[0]))
	})
}
