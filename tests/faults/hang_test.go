package faults_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// stillServes fails unless the worker that served before still does.
func stillServes(e *Env, restarts int) {
	e.Helper()
	e.Kept()
	e.Equal("restarts", e.Status().WorkerRestarts, restarts)
}

func TestNamespaceMountedOnTheMountItself(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Mount("grace=200ms")
		e.Sh("touch /dev/shm/ns elsewhere; shmgc pin /dev/shm/ns")
		for _, place := range []string{Path("ns"), "elsewhere"} {
			a := e.Start(Command(0, "unshare", "--ipc="+place, "env", "LD_PRELOAD="+Shim, ActorProgram))
			a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
			a.Exit()
			stillServes(e, 0)
		}
		e.Await("the segment in the other one is collected", func() bool {
			return e.Run("nsenter", "--ipc=elsewhere", "wc", "-l", "/proc/sysvipc/shm") == "1 /proc/sysvipc/shm\n"
		})
	})
}

// stickInExec makes a read of a process's stat wait for ever, as it does on many
// kernels while an exec closes a file of a stalled filesystem.
func stickInExec(e *Env, a *Actor) {
	e.Must(unix.Mkfifo("never", 0o600))
	e.Must(unix.Mount("never", proc.Path(a.PID, "stat"), "", unix.MS_BIND, ""))
}

func TestHolderStuckInExecBlocksNobody(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h", "sysv=all")
		stuck := e.Actor()
		stuck.Do("munmap", stuck.Make("held", 4096), 4096)
		stuck.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		child := stuck.Fork()
		stickInExec(e, stuck)
		e.KillWorker()
		child.Make("of-its-child", 4096) // which has its family looked up
		child.Kill()
		e.Leak("fixed")
		e.Actor().Make("fixed", 4096)
		e.Equal("state", e.Entry("held").State, control.StateHeld)
		e.Run(Shmgc, "mount", "-o", "remount,"+Quick)
		stillServes(e, 1)
		e.Kept("held", "of-its-child")
	}, Passthrough, Cached)
}

func TestStoppedSupervisorStallsNobody(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		supervisor := e.Status().SupervisorPID
		e.Stop(supervisor)
		a := e.Actor()
		var fds []int
		for i := range 600 {
			fd := a.Do("shm_open", "file", Exclusive, 0o600)
			a.Do("write", fd, i)
			a.Do("shm_unlink", "file")
			fds = append(fds, fd)
		}
		stillServes(e, 0)
		e.Must(unix.Kill(supervisor, unix.SIGCONT))
		e.Await("it has every file", func() bool {
			return strings.Count(e.Sh(fmt.Sprintf("ls -l /proc/%d/fd", supervisor)), "file (deleted)") == len(fds)
		})
		e.KillWorker()
		for i, fd := range fds {
			e.Equal("size", a.Do("size", fd), i)
		}
	}, Cached, UserNS)
}
