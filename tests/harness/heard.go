package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
)

// A watcher keeps what a process leaves if that ends before it was seen. So an actor
// lives until the watcher has got round to it. Nothing here makes that happen sooner.

// AwaitHeard waits until the watchers in this test's namespace have read their queues.
func (e *Env) AwaitHeard() {
	if e.Helper(); e.Way != Watch || e.Unhurried {
		return
	}
	ours := proc.Namespace(os.Getpid(), "mnt")
	e.Await("the watcher has read its events", func() bool {
		return !slices.ContainsFunc(Daemons(), func(pid int) bool { return proc.Namespace(pid, "mnt") == ours && hasEvents(pid) })
	})
	_ = control.Ping(Shm) // which waits for those in hand, and takes in no others; the watcher may have ended
}

func hasEvents(pid int) bool {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pidfd)
	links, _ := filepath.Glob(proc.Path(pid, "fd/*"))
	return slices.ContainsFunc(links, func(link string) bool {
		if target, _ := os.Readlink(link); target != "anon_inode:[fanotify]" {
			return false
		}
		number, _ := strconv.Atoi(filepath.Base(link))
		fd, err := unix.PidfdGetfd(pidfd, number, 0)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
		queued, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
		return queued > 0
	})
}

// AwaitSegment waits until a watcher has seen that a file of the actor's, in its /dev/shm, is a segment.
func (a *Actor) AwaitSegment(name string) {
	if a.e.Helper(); a.e.Way != Watch || a.e.Unhurried || gc.IsDataName(name) {
		return
	}
	dir := Shm
	if a.Cmd.Process != nil && proc.Namespace(a.Cmd.Process.Pid, "mnt") != proc.Namespace(os.Getpid(), "mnt") {
		dir = proc.Path(a.Cmd.Process.Pid, "root"+Shm)
	} else if a.Cmd.Process != nil && proc.Namespace(a.PID, "mnt") != proc.Namespace(os.Getpid(), "mnt") { // below a monitor
		dir = proc.Path(a.PID, "root"+Shm)
	}
	a.e.Await(name+" is seen to be a segment", func() bool {
		entries, _ := control.List(dir) // it may not be watched
		return !slices.ContainsFunc(entries, func(e control.Entry) bool { return e.Exact() == name && e.Class == control.ClassPlain })
	})
}
