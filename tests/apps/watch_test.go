//go:build apps

package apps_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestWatchAllCollectsInAnUnchangedContainer(t *testing.T) {
	eachEngine(t, func(e *Env, en engine) {
		e.Watch("--all", Quick, "collect=dead", "holders=opener")
		tmpfses := func() int {
			status, err := control.GetStatus(control.Everywhere)
			e.Must(err)
			return len(status.Watched)
		}
		en.ownShm = true
		c := en.start("app", Alice)
		e.Await("its /dev/shm is watched", func() bool { return tmpfses() == 2 })
		c.Make("held", 4096)
		worker := c.Fork()
		worker.Make("leaked", 4096)
		tmpfses()
		c.exec("kill", "-9", fmt.Sprint(worker.PID))
		e.Await("the leak is collected", func() bool { return c.exec("ls", "-A", Shm) == "held\n" })
		c.kill()
		e.Await("it is forgotten", func() bool { return tmpfses() == 1 })
	})
}

// musl's shm_open has O_NONBLOCK, and a lease makes that fail.
func TestMuslNeverFailsToOpenAFileThatStays(t *testing.T) {
	Watched(t, func(e *Env) {
		musl := e.Compile(e.Need("musl-gcc", "musl-tools"), "musl-actor", "tests/programs/actor.c")
		e.Mount("grace=0")
		for round := range 100 {
			maker, opener := e.Actor(), e.Start(Command(0, musl))
			maker.Make("contested", 4096)
			e.Must(maker.Cmd.Process.Kill())
			for start := time.Now(); time.Since(start) < time.Duration(round)*10*time.Microsecond; {
			}
			_, errno := opener.Try("shm_open", "/contested", unix.O_RDWR)
			_ = maker.Cmd.Wait()
			if errno == 0 {
				e.Kept("contested")
				opener.Kill()
			}
			e.Collected("contested")
		}
	})
}
