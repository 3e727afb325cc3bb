//go:build platforms

package platforms_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// tenant is one process of tests/programs/tenant.c, which exits at its first error.
type tenant struct {
	name string // of its segment
	pid  int
}

// round returns how far the tenant has got, or 0 if it has not started or has ended.
func (t tenant) round() (n int) {
	if proc.Alive(t.pid) {
		_, _ = fmt.Sscanf(readText(proc.Path(t.pid, "comm")), "round %d", &n)
	}
	return n
}

// shm returns the tenant's /dev/shm.
func (t tenant) shm() string { return proc.Path(t.pid, "root/dev/shm") }

// awaitTenant waits until a tenant of that name works.
func awaitTenant(e *Env, name string) (found tenant) {
	e.Helper()
	e.Await("the tenant "+name+" works", func() bool {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, _ := strconv.Atoi(entry.Name())
			found = tenant{name, pid}
			if found.round() > 0 && strings.Contains(readText(proc.Path(pid, "cmdline")), "\x00"+name+"\x00") {
				return true
			}
		}
		return false
	})
	return found
}

// unharmed shows that each tenant has seen no error, and gets through a whole round from now on.
func unharmed(e *Env, tenants ...tenant) {
	e.Helper()
	var before []int
	for _, t := range tenants {
		before = append(before, t.round())
	}
	for i, t := range tenants {
		e.Await("the tenant "+t.name+" goes on", func() bool { return t.round() > before[i]+1 || !proc.Alive(t.pid) })
		if !proc.Alive(t.pid) {
			e.Fatalf("the tenant %s has ended", t.name)
		}
	}
}

func kill(e *Env, pids ...int) {
	e.Helper()
	for _, pid := range pids {
		if pid <= 1 {
			e.Fatalf("cannot kill process %d", pid)
		}
		e.Must(unix.Kill(pid, unix.SIGKILL))
	}
	for _, pid := range pids {
		e.Dead(pid)
	}
}

func status(e *Env, dir string) control.Status {
	e.Helper()
	s, err := control.GetStatus(dir)
	e.Must(err)
	return s
}

// entry returns what the daemon of dir lists under a name, or nothing.
func entry(dir, name string) control.Entry {
	entries, _ := control.List(dir)
	for _, entry := range entries {
		if entry.Exact() == name {
			return entry
		}
	}
	return control.Entry{}
}

// awaitWatched waits until watch --all has the /dev/shm of a process. Without
// the process feed that takes a moment, and what is made before then is kept.
func awaitWatched(e *Env, pid int) {
	e.Helper()
	e.Await("the new /dev/shm is watched", func() bool { return control.Ping(proc.Path(pid, "root/dev/shm")) == nil })
}

// awaitHeld waits until the daemon knows that the tenant holds its segment.
func awaitHeld(e *Env, t tenant) {
	e.Helper()
	e.Await(t.name+" is held", func() bool { return entry(t.shm(), t.name).State == "held" })
}

// awaitSegment waits until a watcher has seen that a file is a segment, which takes a look at its living maker.
func awaitSegment(e *Env, dir, name string) {
	e.Helper()
	e.Await(name+" is seen to be a segment", func() bool { return entry(dir, name).Class == control.ClassSegment })
}

func exists(path string) bool { return unix.Lstat(path, new(unix.Stat_t)) == nil }

func awaitCollected(e *Env, path string) {
	e.Helper()
	e.Await(path+" is collected", func() bool { return unix.Lstat(path, new(unix.Stat_t)) == unix.ENOENT })
}

// awaitNoDaemon waits until even the stand-ins have left.
func awaitNoDaemon(e *Env) {
	e.Helper()
	e.Await("no shmgc process is left", func() bool {
		return e.Try(Command(0, "pgrep", "shmgc")).Code == 1
	})
}
