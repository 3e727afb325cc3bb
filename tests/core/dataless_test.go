package core_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// leakDirectories has a process make directories, and kills it.
func leakDirectories(e *Env, names ...string) {
	a := e.Actor()
	for _, name := range names {
		a.Do("mkdir", Path(name), 0o777)
	}
	e.Status() // by when a watcher has seen it
	a.Kill()
}

// keptDirectories is Env.Kept with a directory as the canary, which takes a look at every process.
func keptDirectories(e *Env, names ...string) {
	e.Helper()
	leakDirectories(e, "canary.d")
	e.Collected("canary.d")
	e.Kept(names...)
}

func TestDirectoryGoesOnlyIfItsMakerWasKilled(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "keep=named")
		killed, failed, living := e.Actor(), e.Actor(), e.Actor()
		for _, name := range []string{"a", "a/b", "a/b/c", "named", "pinned", "full"} {
			killed.Do("mkdir", Path(name), 0o777)
		}
		killed.Make("a/b/c/file", 4096)
		killed.Do("symlink", "x", Path("full/link"))
		failed.Do("mkdir", Path("failed"), 0o777)
		living.Do("mkdir", Path("living"), 0o777)
		e.Run("mkdir", Path("exited"))
		e.Run(Shmgc, "pin", Path("pinned"))
		e.KillWorker()
		killed.Kill()
		failed.Say("exit", 3)
		e.Collected("a")
		keptDirectories(e, "named", "pinned", "full", "failed", "living", "exited")
		e.Equal("why", e.Entry("full").Reason, "not empty")
		e.Equal("why", e.Entry("failed").Reason, "its maker exited")
		e.Equal("directories", e.Status().Totals.CollectedDirectories, 4)

		e.Must(os.Remove(Path("full/link")))
		e.Collected("full")
		if e.Way != Watch {
			living.Do("unlink", Path("a/b/c/file"))
		}
	})
}

func TestDirectoryInUseStays(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		names := []string{"cwd", "thread", "open", "path", "bound", "covered", "written"}
		maker, user, threaded := e.Actor(), e.Actor(), e.Actor()
		for _, name := range names {
			maker.Do("mkdir", Path(name), 0o777)
		}
		user.Do("chdir", Path("cwd"))
		user.Do("open", Path("open"), unix.O_RDONLY)
		user.Do("open", Path("path"), unix.O_PATH)
		user.Do("close", user.Do("open", Path("written/now-and-then"), Exclusive, 0o600))
		user.Do("unlink", Path("written/now-and-then"))
		threaded.Do("leave_main")
		threaded.Do("chdir", Path("thread"))
		container := e.Start(Command(0, "unshare", "--mount", "sh", "-ec",
			"mount -t tmpfs tmpfs /dev/shm/covered; mount --bind /dev/shm/bound /dev/shm; exec "+ActorProgram))
		e.Status()
		maker.Kill()
		keptDirectories(e, names...)
		container.Make("data", 4096)

		for _, a := range []*Actor{user, threaded, container} {
			a.Kill()
		}
		e.Empty()
	})
}

func TestDirectoryOfAProcessOutsideThePidNamespaceStays(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount("", Shm, "", unix.MS_SHARED, ""))
		daemon := Command(0, "unshare", "--propagation=unchanged", "--mount-proc", "sh", "-c", "exec shmgc mount -f -o "+Quick)
		daemon.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
		e.AwaitText(e.Background(daemon), "mounted")
		maker := e.Start(Command(0, "nsenter", "-t", fmt.Sprint(daemon.Process.Pid), "-p", ActorProgram))
		maker.Do("mkdir", Path("used"), 0o777)
		maker.Do("mkdir", Path("unused"), 0o777)
		e.Actor().Do("chdir", Path("used"))
		e.Stop(maker.Cmd.Process.Pid) // nsenter: while it does not reap, any kernel tells how the maker ended
		maker.Say("raise", int(unix.SIGTERM))
		e.Await("the unused one is collected", func() bool { return e.Status().Totals.CollectedDirectories > 0 })
		e.Equal("what is left", e.Names(), []string{"used"})
		e.Contains(e.Entry("used").Reason, "could not be identified")
	})
}

func TestWatcherThatCannotSeeEveryProcessKeepsDirectories(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick)
		maker := e.Actor()
		maker.Do("mkdir", Path("dir"), 0o777)
		e.Status()
		e.Must(unix.Kill(maker.PID, unix.SIGKILL)) // and not reaped, so that any kernel tells how it ended
		e.Await("it is kept", func() bool { return e.Entry("dir").State == control.StateKept })
		e.Contains(e.Entry("dir").Reason, "could not be identified")
	})
}

func TestDirectoryThatARestartFindsIsItsOwn(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount("grace=never")
		leakDirectories(e, "app")
		restarted := e.Actor()
		restarted.Fails(unix.EEXIST, "mkdir", Path("app"), 0o777)
		e.Remount(Quick)
		keptDirectories(e, "app")
		restarted.Kill()
		e.Collected("app")
	})
}

// libqb makes a directory for each connection.
func TestKilledConnectionsNeverUseUpTheInodes(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount("nr_inodes=40,grace=never")
		for i := range 100 {
			server, dir := e.Actor(), fmt.Sprint("qb-", i)
			server.Do("mkdir", Path(dir), 0o700)
			server.Make(dir+"/request", 4096)
			server.Make(dir+"/response", 4096)
			server.Kill()
		}
	})
}

func TestSocketGoesOnceNothingIsBoundToIt(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		killed, exited, forker := e.Actor(), e.Actor(), e.Actor()
		killed.Do("listen", Path("stream"))
		killed.Do("bind", Path("datagram"))
		exited.Do("listen", Path("exited"))
		// Its child listens on, though no process is left in the socket's network namespace.
		forker.Do("unshare", unix.CLONE_NEWNET)
		forker.Do("listen", Path("inherited"))
		forker.Do("bind", Path("inherited-datagram"))
		child := forker.Fork()
		child.Do("unshare", unix.CLONE_NEWNET)
		child.Do("exec")
		e.KillWorker()
		exited.Exit()
		killed.Kill()
		forker.Kill()
		e.Collected("stream", "datagram")
		keptDirectories(e, "exited", "inherited", "inherited-datagram")
		conn, err := net.Dial("unix", Path("inherited"))
		e.Must(err)
		conn.Close()
		child.Kill()
		if Slow(1) > 1 { // under emulation a survey is so dear that the next is minutes away
			leakDirectories(e, "canary.d")
		}
		e.Collected("inherited", "inherited-datagram")
		e.Equal("sockets", e.Status().Totals.CollectedSockets, 4)
	})
}

func TestBindReclaimsADeadSocket(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount("grace=never")
		for range 5 {
			server := e.Actor()
			server.Do("listen", Path("nginx.sock"))
			e.Actor().Fails(unix.EADDRINUSE, "listen", Path("nginx.sock"))
			worker := server.Fork()
			server.Kill()
			e.Actor().Fails(unix.EADDRINUSE, "listen", Path("nginx.sock"))
			worker.Kill()
		}
		e.Equal("reclaims", len(e.Events(control.EventReclaim)), 4)
	})
}

func TestDryRunRemovesNoDirectoryOrSocket(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		a, resident := e.Actor(), e.Actor()
		a.Do("mkdir", Path("cwd"), 0o777)
		a.Do("mkdir", Path("dir"), 0o777)
		a.Do("listen", Path("socket"))
		resident.Do("chdir", Path("cwd"))
		e.Status()
		a.Kill()
		e.Await("two are reported", func() bool { return len(e.Events(control.EventCollect)) == 2 })
		e.Equal("names", len(e.Names()), 3)
		e.Equal("the one in use", e.Entry("cwd").State, control.StateHeld)
	})
}
