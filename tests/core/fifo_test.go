package core_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestFIFOGoesWithAKilledMakersDirectory(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		e.Run("mkdir", Path("lasting"))
		maker := e.Actor()
		maker.Do("mkdir", Path("job"), 0o777)
		for _, name := range []string{"top", "lasting/fifo", "job/unused", "job/closed", "job/awaited", "job/inherited"} {
			maker.Do("mkfifo", Path(name))
		}
		e.Run("mkfifo", Path("job/exited"))
		closer, waiter, parent := e.Actor(), e.Actor(), e.Actor()
		closer.Do("close", closer.Do("open", Path("job/closed"), unix.O_RDWR))
		waiter.Say("open", Path("job/awaited"), unix.O_RDONLY)
		e.Await("the open has begun", func() bool { return e.Entry("job/awaited").Holding > 1 })
		parent.Do("open", Path("job/inherited"), unix.O_RDWR)
		child := parent.Fork()
		parent.Kill()
		e.KillWorker()
		maker.Kill()

		awaitGone := func(name string) {
			e.Await(name+" has gone", func() bool { return e.Sh("ls /dev/shm/job | grep -x "+name+" || true") == "" })
		}
		awaitGone("unused")
		e.Kept()
		e.Equal("left", e.Sh("ls /dev/shm/job"), "awaited\nclosed\nexited\ninherited\n")
		closer.Kill()
		waiter.Kill()
		child.Kill()
		e.Run("rm", Path("job/exited"))
		e.Collected("job")
		e.Kept("top", "lasting/fifo")
	})
}
