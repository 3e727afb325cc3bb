package core_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestGuardRefusesStrangers(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=never")
		job, cleaner := e.Actor(), e.Actor()
		for _, name := range []string{"unguarded", "held", "on-purpose", "later"} {
			job.Make(name, 4096)
		}
		e.Leak("orphan")
		cleaner.Do("unlink", Path("unguarded"))
		e.Remount("guard")
		e.KillWorker()
		cleaner.Fails(unix.EBUSY, "unlink", Path("held"))
		cleaner.Do("unlink", Path("orphan"))
		e.Fails(Command(0, "find", Shm, "-mindepth", "1", "-delete"), 1, "busy")
		e.Equal("names", len(e.Names()), 3)
		refused := e.Events(control.EventRefuse)[0]
		e.Equal("event", []any{refused.Exact(), refused.By.PID, refused.LastHolder.PID}, []any{"held", cleaner.PID, job.PID})

		e.Run(Shmgc, "rm", Path("on-purpose"))
		e.Equal("recorded", len(e.Events(control.EventUnlinkHeld)), 2)
		e.Fails(Command(0, Shmgc, "rm", Path("missing")), 1, "missing", "no such file")
		job.Do("unlink", Path("held"))
		e.Remount("noguard")
		cleaner.Do("unlink", Path("later"))
	})
}

func TestGuardLetsAJobCleanUp(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("guard")
		maker, reader := e.Actor(), e.Actor()
		maker.Make("batch", 4096)
		maker.Make("forked", 4096)
		reader.Attach("batch")
		reader.Do("unlink", Path("batch"))
		maker.Fork().Do("unlink", Path("forked"))
		script := e.Script("touch /dev/shm/staged; " + Pause + "; env sh -c 'rm /dev/shm/staged'")
		e.Fails(Command(0, "rm", Path("staged")), 1, "busy")
		script.Finish()
		e.Equal("names", len(e.Names()), 0)
		e.Equal("unlinks that were recorded", e.Events(control.EventUnlinkHeld), []control.Event(nil))
	})
}

func TestOnlyRootAndTheOwnerPassTheGuard(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount("guard")
		alice := e.ActorOf(Alice)
		alice.Do("mkdir", Path("shared"), 0o777)
		alice.Make("shared/file", 4096)
		alice.Do("chmod", Path("shared/file"), 0)
		e.Fails(Command(Bob, Shmgc, "rm", Path("shared/file")), 1, "only root and its owner")
		e.Output(Command(Alice, Shmgc, "rm", Path("shared/file")))
		e.Equal("exists", Exists("shared/file"), false)
	})
}
