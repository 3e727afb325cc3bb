package core_test

import (
	"os"
	"slices"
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

		left := func() (names []string) { // without a lookup, which would make the test a holder
			entries, err := os.ReadDir(Path("job"))
			e.Must(err)
			for _, entry := range entries {
				names = append(names, entry.Name())
			}
			return names
		}
		e.Await("the unused one has gone", func() bool { return !slices.Contains(left(), "unused") })
		e.Kept()
		e.Equal("left", left(), []string{"awaited", "closed", "exited", "inherited"})
		closer.Kill()
		waiter.Kill()
		child.Kill()
		e.Run("rm", Path("job/exited"))
		e.Collected("job")
		e.Kept("top", "lasting/fifo")
	})
}
