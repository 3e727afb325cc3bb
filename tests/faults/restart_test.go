package faults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// stop ends the daemon of dir as systemctl stop does.
func stop(e *Env, dir string) {
	e.Helper()
	status, err := control.GetStatus(dir)
	e.Must(err)
	e.Must(unix.Kill(status.SupervisorPID, unix.SIGTERM))
	e.Dead(status.SupervisorPID)
}

// bind gives the mount at dir a second place, as a container has.
func bind(e *Env, dir string) string {
	e.Must(os.MkdirAll("/run/bound", 0o755))
	e.Must(unix.Mount(dir, "/run/bound", "", unix.MS_BIND, ""))
	return "/run/bound"
}

func awaitNoDaemon(e *Env) {
	e.Helper()
	e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
}

func TestStoppedMountServesThoseWhoStillHaveIt(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=0")
		bound := bind(e, Shm)
		a, leaker := e.Actor(), e.Actor()
		unlinked := a.Do("shm_open", "unlinked", Exclusive, 0o600)
		a.Do("write", unlinked, 5000)
		a.Do("shm_unlink", "unlinked")
		leaker.Make("leak", 4096)
		stop(e, Shm)

		e.Equal("type", e.FSType(Shm), "tmpfs")
		leaker.Kill()
		a.Do("ftruncate", unlinked, 9000)
		a.Do("close", a.Do("open", bound+"/new", Exclusive, 0o600))
		a.Fails(unix.EEXIST, "open", bound+"/leak", Exclusive, 0o600)
		status, err := control.GetStatus(bound)
		e.Must(err)
		e.Equal("lingering", status.Lingering, true)
		e.Equal("names", len(e.Names()), 2)
		e.Fails(Command(0, Shmgc, "sweep", "--delete", "--older-than", "0"), 1)

		a.Exit()
		e.Must(unix.Unmount(bound, 0))
		awaitNoDaemon(e)
		e.Equal("names", len(e.Names()), 2)
		e.Equal("sockets", e.Sh("ls /run/shmgc"), "")
	})
}

func TestSecondSIGTERMEndsAStoppedMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		bound := bind(e, Shm)
		stop(e, Shm)
		stop(e, bound)
		awaitNoDaemon(e)
		e.Equal("stat", unix.Stat(bound+"/x", new(unix.Stat_t)), unix.ENOTCONN)
	})
}

func TestRestartKeepsHoldersAndPins(t *testing.T) {
	t.Parallel()
	for store, options := range map[string]string{"covered": Quick, "private": Quick + ",size=8m", "noacl": Quick + ",noacl"} {
		t.Run(store, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount(options)
				service, owner := e.Actor(), e.Actor()
				service.Do("munmap", service.Make("service", 4096), 4096) // so nobody has the mount
				owner.Make("pinned", 4096)
				e.Run(Shmgc, "pin", Path("pinned"))
				owner.Kill()
				for range 3 {
					stop(e, Shm)
					e.Mount(options, "keep=new")
				}
				e.Contains(e.Status().Options, "keep=new")
				e.Equal("why", e.Entry("pinned").Reason, "pinned")
				e.Equal("holder", e.Entry("service").Holders[0].PID, service.PID)
				e.Await("one daemon is left", func() bool { return len(Daemons()) == 2 })
				e.Kept("service", "pinned")

				service.Kill()
				if store != "private" && e.Way == UserNS { // which cannot hear what was opened meanwhile
					e.Kept("service")
					return
				}
				e.Actor().Make("service", 4096)
			})
		})
	}
}

func TestNoCallFailsOverRestarts(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		bound := bind(e, Shm)
		client := Command(0, "sh", "-ec", fmt.Sprintf(`cd %s; echo started
			while [ ! -e /run/done ]; do echo x >f; [ "$(cat f)" = x ]; mv f g; rm g; done`, bound))
		e.AwaitText(e.Background(client), "started")
		for round := range 8 {
			status := e.Status()
			if round%2 == 0 {
				stop(e, Shm)
			} else {
				e.Must(unix.Kill(status.SupervisorPID, unix.SIGKILL))
				e.Dead(status.WorkerPID)
			}
			e.Mount()
		}
		e.Sh(": >/run/done")
		e.Must(client.Wait())
		e.Equal("mounts", strings.Count(e.Sh("grep ' /dev/shm .* fuse.shmgc' /proc/self/mountinfo"), "\n"), 1)
	})
}

func TestFileOpenedWhileStoppedIsKept(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		bind(e, Shm)
		maker := e.Shimmed(0)
		maker.Make("shared", 4096)
		maker.Make("alone", 4096)
		id := maker.Do("shmget", 77, 4096, unix.IPC_CREAT|0o600)
		stop(e, Shm)
		unseen := e.Shimmed(0)
		unseen.Do("close", unseen.Do("open", Path("shared"), unix.O_RDWR))
		unseen.Do("shmdt", unseen.Do("shmat", id))
		e.Mount(Quick)
		maker.Kill()
		e.Kept("shared", Segment(id))
		if e.Way != UserNS {
			e.Collected("alone")
		}
	})
}

func TestDeadSupervisorIsReplaced(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		a.Make("data", 4096)
		for range 2 {
			old := e.Status()
			e.Must(unix.Kill(old.SupervisorPID, unix.SIGKILL))
			e.Dead(old.WorkerPID)
			e.Equal("has a supervisor", e.Status().SupervisorPID != 0, true)
		}
		e.KillWorker()
		e.Kept("data")
		a.Kill()
		e.Collected("data")
		last := e.Status()
		stop(e, Shm)
		e.Dead(last.WorkerPID)
	})
}

func TestRefusedTakeoverHarmsNobody(t *testing.T) {
	Isolated(t, func(e *Env) {
		const dir = "/run/app"
		e.Run(Shmgc, "mount", "--mkdir", dir, "-o", "size=8m")
		bound := bind(e, dir)
		e.Sh("echo data >/run/bound/file")
		stop(e, dir)
		e.Sh("touch /run/app/stray")
		e.Fails(Command(0, Shmgc, "mount", dir), 1, "would hide 1 file")
		e.Equal("through the bind", e.Run("cat", bound+"/file"), "data\n")
		e.Sh("rm /run/app/stray")
		e.Contains(e.Try(Command(0, Shmgc, "mount", dir, "-o", "size=16m,noacl")).Err, "noacl cannot change")
		e.Equal("at the directory", e.Run("cat", dir+"/file"), "data\n")
		status, err := control.GetStatus(dir)
		e.Must(err)
		e.Equal("size", status.Size, 16<<20)
	})
}

func TestLeftTmpfsOutlastsTheDaemon(t *testing.T) {
	Isolated(t, func(e *Env) {
		const dir = "/run/a/b"
		mount := []string{Shmgc, "mount", "--mkdir", dir, "-o", "size=8m,leave_tmpfs"}
		e.Run(mount...)
		e.Sh("echo before >/run/a/b/one")
		status, err := control.GetStatus(dir)
		e.Must(err)
		e.Stop(status.WorkerPID)
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGKILL))
		e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
		awaitNoDaemon(e)
		e.Run(mount...)
		stop(e, dir)
		e.Equal("size", e.Sh("df -k --output=size /run/a/b | tail -n 1 | tr -d ' '"), "8192\n")
		e.Sh("echo meanwhile >/run/a/b/two")
		e.Run(mount...)
		e.Equal("type", e.FSType(dir), control.FSType)
		e.Equal("files", e.Sh("cat /run/a/b/one /run/a/b/two"), "before\nmeanwhile\n")
	})
}

func TestWatchCanFollowAStopAtOnce(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		stop(e, Shm)
		e.Watch(Shm, Quick, "collect=dead")
		e.Kept()
	})
}

func TestReload(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "keep=old,dry_run,collect=crashed")
		before := e.Status()
		e.Run(Shmgc, "reload", "-o", "keep=new,log="+LogFile+map[bool]string{true: ",passthrough=off"}[e.Way == Cached])
		after := e.Status()
		e.Equal("restarts", after.WorkerRestarts, before.WorkerRestarts+1)
		e.Contains(after.Options, "grace=2s", "keep=new")
		e.Equal("old options", strings.Contains(after.Options, "keep=old") || after.DryRun, false)
		e.Fails(Command(0, Shmgc, "reload", "-o", "holders=opener"), 1, "holders=opener", "restart")
		e.Fails(Command(0, Shmgc, "reload", "-o", "grease=1"), 2, "grease")
		e.Equal("options", e.Status().Options, after.Options)
	})
}

func TestReloadFailsIfTheUpgradeIsRefused(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Run("cp", Shmgc, Scratch+"/shmgc")
		e.Run(Scratch+"/shmgc", "mount")
		e.Run("mv", Scratch+"/shmgc", Scratch+"/shmgc.old")
		for program, complaint := range map[string]string{"false": "cannot be a worker", "true": "previous program serves"} {
			e.Run("cp", "--remove-destination", e.Need(program, "coreutils"), Scratch+"/shmgc")
			e.Fails(Command(0, Shmgc, "reload"), 1, "not upgraded", complaint)
		}
		e.Run("cp", "--remove-destination", Bin+"/test/shmgc-next", Scratch+"/shmgc")
		e.Run(Shmgc, "reload")
		e.Equal("version", e.Status().Version, "next")
	})
}
