//go:build vm

package watch_test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control/presence"
	. "shmgc/tests/harness"
)

// Only the machine's own pid namespace has the process feed, and there watch --all
// sees every process. So this test runs alone, in a virtual machine.
func TestWholeMachineWithTheFeed(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Watch("--all", Quick)
		e.Equal("the feed", e.Status().ProcessFeed, true)
		c := startContainer(e, "app", ownShm)
		e.Await("it is watched", func() bool { return slices.Contains(watched(e), "app") })
		crashing, clean := c.enter(), c.enter()
		watched(e) // so that their opens cannot have come before their execs
		whileStopped(e, func() {
			clean.Make("state", 4096)
			// A size without a page is all that shows a segment once its maker is gone.
			crashing.Do("ftruncate", crashing.Do("open", Path("leak"), Exclusive|unix.O_NOFOLLOW, 0o600), 4096)
			clean.Exit()
			crashing.Kill()
		})
		c.collected("leak")
		c.leak("canary")
		c.collected("canary")
		e.Equal("what a clean exit left", c.has("state"), true)
	})
}

// A mapping keeps a lock that no descriptor shows. Who sees every process need not believe that.
func TestWholeMachineBelievesNoHiddenLock(t *testing.T) {
	Watched(t, func(e *Env) {
		fd, err := unix.Open(Path("locked"), Create|unix.O_CLOEXEC, 0o600)
		e.Must(err)
		e.Must(presence.Announcer(fd).Serve())
		_, err = unix.Mmap(fd, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
		e.Must(err)
		e.Must(unix.Close(fd))
		e.Contains(e.Run("cat", "/proc/locks"), "OFDLCK")
		e.Watch(Shm)
		e.Fails(Command(0, Shmgc, "mount"), 1, "shmgc watch serves this tmpfs")
	})
}

// This one is for Linux 5.10, where fanotify starts, but takes no tmpfs.
func TestKernelThatIsTooOld(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Fails(Command(0, Shmgc, "watch", "--all"), 1, "Linux 5.14")
		e.Fails(Command(0, Shmgc, "watch"), 1, "Linux 5.14")
		e.Contains(e.Run(Shmgc, "doctor"), "only shmgc mount works here", "too old for shmgc watch")
	})
}
