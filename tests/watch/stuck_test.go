package watch_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// The tests here show that a process which does not answer gets nothing removed.

// stall has every question about the namespaces of a process wait for ever. It
// covers them with a mount whose daemon is stopped.
func stall(e *Env, pid int) {
	dir := fmt.Sprint(Scratch, "/stalled", pid)
	e.Run(Shmgc, "mount", "--mkdir", dir, "-o", "size=1m,sysv=off")
	daemon, err := control.GetStatus(dir)
	e.Must(err)
	e.Must(unix.Mount(dir, proc.Path(pid, "ns"), "", unix.MS_BIND, ""))
	e.Stop(daemon.SupervisorPID)
	e.Stop(daemon.WorkerPID)
}

func TestStuckUserOfATmpfsMayHaveOptedOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		c := watchedContainer(e, "pod")
		whileStopped(e, func() {
			a := e.Start(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), "env", "SHMGC_WATCH=off", ActorProgram))
			stall(e, a.PID)
			a.Do("open", Path("own"), Exclusive, 0o600)
		})
		c.keeps("file")
		awaitUnwatched(e, "pod", control.ReasonEnvironment)
	})
}

func TestStuckContainerKeepsItsOptOutOfSysV(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		off := startContainer(e, "off", ownShm, "SHMGC_WATCH=off")
		awaitUnwatched(e, "off", control.ReasonOptedOut)
		cmd := Command(0, "nsenter", "--ipc", "-t", fmt.Sprint(off.PID), "unshare", "--mount", "sh", "-ec", ownShm+"; exec "+ActorProgram)
		cmd.Env = append(os.Environ(), "HOSTNAME=neighbour")
		e.Start(cmd)
		e.Await("its neighbour is watched", func() bool { return slices.Contains(watched(e), "neighbour") })
		var maker *Actor
		whileStopped(e, func() {
			maker = off.enter()
			stall(e, off.PID)
		})
		awaitRound(e)
		maker.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		other := watchedContainer(e, "other")
		tracked := "[other] " + Segment(other.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		e.AwaitText(func() string { return e.Run(Shmgc, "ls", "--all") }, tracked)
		e.Equal("segments that are tracked", strings.Count(e.Run(Shmgc, "ls", "--all"), "sysv:"), 1)
	})
}

// A mount of the first release does not announce itself, so only its processes tell of it.
func TestStuckProcessThatMayBeADaemonStopsASweep(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkfifo never; cp " + StaticActor + " shmgc")
		startStuck := func(uid int) {
			a := e.Start(Command(uid, "./shmgc"))
			e.Must(unix.Mount("never", proc.Path(a.PID, "cmdline"), "", unix.MS_BIND, ""))
		}
		sweep := []string{Shmgc, "sweep", "--delete", "--older-than", "0s"}
		startStuck(Alice)
		e.Leak("first")
		e.Run(sweep...)
		e.Equal("after another user's", e.Names(), []string{})

		startStuck(0)
		e.Leak("second")
		e.Fails(Command(0, sweep...), 1, "does not answer")
		e.Equal("after root's", e.Names(), []string{"second"})
	})
}

// When the first process of a container has ended, the watcher asks each other one for its age.
func TestStuckProcessesMakeNoWorkerSeemHung(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		c := watchedContainer(e, "pod")
		var members []*Actor
		for range 5 {
			members = append(members, c.enter())
		}
		awaitRound(e)
		e.Sh("mkfifo never")
		for _, a := range members {
			e.Must(unix.Mount("never", proc.Path(a.PID, "stat"), "", unix.MS_BIND, ""))
		}
		c.Kill()
		awaitRound(e)
		e.Equal("restarts", e.Status().WorkerRestarts, 0)
	})
}
