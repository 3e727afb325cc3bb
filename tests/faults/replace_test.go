//go:build released

package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// firstWatcher is the release whose supervisor listens for no newcomer.
const firstWatcher = Bin + "/released/d5d1f40/shmgc"

const watchOptions = Quick + ",collect=dead,log=" + LogFile

// feedOf names a supervisor's one netlink socket. /proc/net/netlink would not do: it
// repeats lines while other tests make sockets.
func feedOf(pid int) string {
	paths, _ := filepath.Glob(proc.Path(pid, "fd/*"))
	for _, path := range paths {
		protocol := make([]byte, 32)
		_, err := unix.Getxattr(path, "system.sockprotoname", protocol)
		if err == nil && unix.ByteSliceToString(protocol) == "NETLINK" {
			name, _ := os.Readlink(path)
			return name
		}
	}
	return ""
}

func TestReleasedWatcherIsReplacedWithItsFeed(t *testing.T) {
	Watched(t, func(e *Env) {
		old := Command(0, firstWatcher, "watch", "-f", "-o", watchOptions)
		e.Background(old)
		e.AwaitText(e.Log, "msg=started")
		a := e.Actor()
		makeAlone(e, a, "held")
		a.Make("pinned", 4096)
		e.Run(Shmgc, "pin", Path("pinned"))
		feed := feedOf(old.Process.Pid)
		e.Contains(feed, "socket:")

		e.Fails(Command(0, "unshare", "--pid", "--fork", "--mount-proc", Shmgc, "watch", "--replace"), 1, "cannot be taken over", "--stop")
		e.Run(Shmgc, "watch", "--replace", "-o", watchOptions)
		e.Must(old.Wait())
		supervisor := e.Status().SupervisorPID
		e.Await("the new supervisor has "+feed, func() bool { return feedOf(supervisor) == feed })
		e.Equal("warnings", e.Status().Warnings, []string{})
		e.Kept("held")
		a.Kill()
		e.Collected("held")
		e.Kept("pinned")
	})
}

func TestReleasedWatcherOfAllIsReplacedWithEachQueue(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Run(firstWatcher, "watch", "--all", "-o", watchOptions+",metrics=9477")
		e.Way = Watch
		var containers, makers []*Actor
		enter := func(c *Actor) *Actor {
			return e.Start(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), ActorProgram))
		}
		for range 5 {
			c := e.Start(Command(0, "unshare", "--mount", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec "+ActorProgram))
			e.Await("it is watched", func() bool { return control.Ping(proc.Path(c.PID, "root/dev/shm")) == nil })
			maker := enter(c)
			maker.Make("before", 4096)
			containers, makers = append(containers, c), append(makers, maker)
		}
		e.KillWorker() // whose successor gets the queues in no order
		e.Run(Shmgc, "watch", "--all", "--replace", "-o", watchOptions+",metrics=9477")
		e.Equal("warnings", e.Status().Warnings, []string{})
		for i, c := range containers {
			makers[i].Make("after", 4096)
			c.Do("munmap", c.Attach("after"), 4096)
			makers[i].Kill()
			shm := proc.Path(c.PID, "root/dev/shm/")
			e.Await("the earlier file is collected", func() bool { return unix.Access(shm+"before", unix.F_OK) != nil })
			e.Kept()
			e.Must(unix.Access(shm+"after", unix.F_OK))
		}
	})
}
