//go:build apps

package apps_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestMuslGetsTheNameOfAnOrphanedSemaphore(t *testing.T) {
	EachPath(t, func(e *Env) {
		const exclusive = unix.O_CREAT | unix.O_EXCL
		program := e.Compile(e.Need("musl-gcc", "musl-tools"), "actor", "tests/programs/actor.c")
		e.Mount("grace=1h")
		holder := e.Start(Command(0, program))
		holder.Do("sem_open", "/lock", exclusive)
		for range 10 {
			next := e.Start(Command(0, program))
			next.Fails(unix.EEXIST, "sem_open", "/lock", exclusive)
			holder.Kill()
			next.Do("sem_open", "/lock", exclusive)
			holder = next
		}

		// Asking for anything else removes nothing.
		holder.Do("close", holder.Do("shm_open", "segment", Exclusive, 0o600))
		glibc := e.Actor()
		glibc.Do("sem_open", "/lock", exclusive)
		glibc.Kill()
		holder.Kill()
		e.Must(unix.Access(Path("lock"), unix.R_OK))
		e.Must(unix.Access(Path("segment"), unix.F_OK))
		e.Must(unix.Access(Path("sem.lock"), unix.F_OK))
		e.Equal("it is there for stat", Exists("lock"), true)
	})
}
