//go:build released

package faults_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// A release is a commit that make test-released builds.
type release string

const (
	first  release = "9371348" // it has no watcher, no stand-in and no ACLs
	second release = "d5d1f40"
)

func (r release) shmgc() string { return Bin + "/released/" + string(r) + "/shmgc" }
func (r release) shim() string  { return Bin + "/released/" + string(r) + "/libshmgc.so" }

// thisBuild is what the releases are upgraded to.
const thisBuild = Bin + "/test/shmgc-checked"

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Parallel()
	for _, r := range []release{first, second} {
		t.Run(string(r), func(t *testing.T) { test(t, r) })
	}
}

// mountReleased mounts with a release, and returns a function that upgrades the mount.
func mountReleased(e *Env, r release, options string) (upgrade func()) {
	if e.Way == Cached {
		options += ",passthrough=off"
	}
	install(e, r.shmgc())
	e.Run("./installed", "mount", "-o", options+",log="+LogFile)
	supervisor := e.Status().SupervisorPID
	return func() {
		install(e, thisBuild)
		e.Must(unix.Kill(supervisor, unix.SIGHUP))
		e.AwaitText(e.Log, "msg=upgraded")
	}
}

func TestReleasedMountIsUpgradedWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		EachPath(t, func(e *Env) {
			upgrade := mountReleased(e, r, Quick)
			owner := e.Actor()
			unlinked := owner.Do("shm_open", "unlinked", Exclusive, 0o600)
			owner.Do("write", unlinked, 5000)
			owner.Do("shm_unlink", "unlinked")
			check := remembered(e)
			upgrade()
			check()
			e.Equal("size of an open file without a name", owner.Do("size", unlinked), 5000)
			e.Equal("warnings", e.Status().Warnings, []string{})

			// The old supervisor replaces the new worker too.
			stop := load(e)
			for range 5 {
				e.KillWorker()
			}
			stop()
			e.Kept("pinned", "by-option")
		})
	})
}

// No release knew which plain files belong together, so none of them can go.
func TestReleasedMountsPlainFilesStayAfterTheUpgrade(t *testing.T) {
	EachPath(t, func(e *Env) {
		upgrade := mountReleased(e, first, "grace=1h")
		s := e.Script(`touch /dev/shm/orphaned
			sh -c 'echo data >/dev/shm/held; ` + Pause + `'
			` + Pause)
		a := e.Actor()
		a.Make("segment", 4096)
		upgrade()
		e.Run(Shmgc, "mount", "-o", "remount,"+Quick)
		e.Equal("classes", []string{e.Entry("held").Class, e.Entry("segment").Class}, []string{control.ClassPlain, control.ClassSegment})
		s.Resume()
		a.Exit()
		e.Collected("segment")
		s.Finish()
		e.Kept("held", "orphaned")
	})
}

// The kernel was told at the mount that there are no ACLs, so none may widen a mode.
// The releases took for a glob what is now refused as a slip. It must not stand in the way of an upgrade.
func TestReleasedMountKeepsItsOddOptions(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		Isolated(t, func(e *Env) {
			mountReleased(e, r, Quick+",keep=a b;*")()
			e.Equal("the program", "shmgc "+e.Status().Version+"\n", e.Run(thisBuild, "version"))
			e.Remount("keep=more")
			e.Must(unix.Kill(e.Status().SupervisorPID, unix.SIGKILL))
			e.Await("a stand-in serves", func() bool { return strings.Contains(e.Log(), "replacing the supervisor") })
			e.KillWorker()
			e.Contains(e.Status().Options, `keep="a b;*",keep=more`)
			e.Contains(e.Run(r.shmgc(), "status"), "a b;*")
			stop(e, Shm)
			e.Mount(Quick)
			e.Contains(e.Log(), "took_over=true")
		})
	})
}

func TestReleasedMountGoesOnWithoutACLs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("touch /dev/shm/file; chmod 644 /dev/shm/file; " + e.Need("setfacl", "acl") + " -m u:1002:- /dev/shm/file")
		mountReleased(e, first, Quick)()
		e.ActorOf(Bob).Fails(unix.EACCES, "open", Path("file"), unix.O_RDONLY)
		e.Fails(Command(0, "setfacl", "-m", "u:1001:r", Path("file")), 1, "not supported")
		e.Equal("mode", e.Sh("umask 027; touch /dev/shm/new; stat -c %a /dev/shm/new"), "640\n")
	})
}

func TestSweepFindsAReleasedDaemon(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		Isolated(t, func(e *Env) {
			cmd := Command(0, ActorProgram)
			cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNS
			sweep := []string{"nsenter", "-t", fmt.Sprint(e.Start(cmd).PID), "-m", Shmgc, "sweep", "--delete", "--older-than=0"}
			mountReleased(e, r, Quick)
			a := e.Shimmed(0)
			segment := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
			e.Run(Shmgc, "pin", segment)
			a.Kill()
			e.Must(os.Mkdir("other", 0o755))
			e.Fails(Command(0, sweep...), 1, "a shmgc mount serves this tmpfs")
			e.Fails(Command(0, append(sweep[:5:5], "watch")...), 1, "a shmgc mount serves this tmpfs")
			e.Contains(e.Run(append(sweep, Scratch+"/other")...), "tracked by a shmgc mount")
		})
	})
}

func TestReleasedCommandsAndShimWork(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		Isolated(t, func(e *Env) {
			e.Mount(Quick)
			a := e.ActorOf(0, "LD_PRELOAD="+r.shim())
			a.Make("pinned", 4096)
			a.Make("by-option", 4096)
			pinned, leaked := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)), Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
			e.Run(r.shmgc(), "pin", Path("pinned"), pinned)
			e.Run(r.shmgc(), "mount", "-o", "remount,keep=by-*")
			a.Kill()
			e.Collected(leaked)
			e.Kept("pinned", "by-option", pinned)

			var entries []control.Entry
			e.Must(json.Unmarshal([]byte(e.Run(r.shmgc(), "ls", "--json")), &entries))
			e.Equal("entries", len(entries), 3)
			e.Contains(e.Run(r.shmgc(), "ls"), "keep=by-*", pinned)
			e.Contains(e.Run(r.shmgc(), "events"), "collect", leaked)
			e.Contains(e.Run(r.shmgc(), "status"), "2 files and 1 segment")
			e.Run(r.shmgc(), "unpin", Path("pinned"), pinned)
			e.Collected("pinned", pinned)
		})
	})
}
