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

// stallFile has every read of one of a process's files wait for ever.
func stallFile(e *Env, pid int, name string) {
	never := fmt.Sprint("never", pid)
	e.Must(unix.Mkfifo(never, 0o600))
	e.Must(unix.Mount(never, proc.Path(pid, name), "", unix.MS_BIND, ""))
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
	t.Parallel()
	for name, getStuck := range map[string]func(container){
		"first_process": func(c container) { stall(c.e, c.PID) },
		"visitor": func(c container) { // whose IPC namespace is the host's
			stallFile(c.e, c.e.Start(Command(0, "nsenter", "--mount", "-t", fmt.Sprint(c.PID), ActorProgram)).PID, "stat")
		},
	} {
		t.Run(name, func(t *testing.T) { Isolated(t, func(e *Env) { testOptOutOfSysV(e, getStuck) }) })
	}
}

func testOptOutOfSysV(e *Env, getStuck func(container)) {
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
		getStuck(off)
	})
	awaitRound(e)
	maker.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
	other := watchedContainer(e, "other")
	tracked := "[other] " + Segment(other.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
	e.AwaitText(func() string { return e.Run(Shmgc, "ls", "--all") }, tracked)
	e.Equal("segments that are tracked", strings.Count(e.Run(Shmgc, "ls", "--all"), "sysv:"), 1)
}

// A mount of the first release does not announce itself, so only its processes tell of it.
func TestStuckProcessThatMayBeADaemonStopsASweep(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Run("cp", StaticActor, "shmgc")
		startStuck := func(uid int, argv ...string) { stallFile(e, e.Start(Command(uid, argv...)).PID, "cmdline") }
		sweep := []string{Shmgc, "sweep", "--delete", "--older-than", "0s"}
		startStuck(Alice, "unshare", "--map-root-user", "./shmgc")
		startStuck(0, "setpriv", "--bounding-set=-sys_admin", "./shmgc") // as a container's root is
		e.Leak("first")
		e.Run(sweep...)
		e.Equal("after those that can be no daemon", e.Names(), []string{})

		startStuck(0, "./shmgc")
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
		for _, a := range members {
			stallFile(e, a.PID, "stat")
		}
		c.Kill()
		awaitRound(e)
		e.Equal("restarts", e.Status().WorkerRestarts, 0)
	})
}
