package core_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// Each test here is of a way in which something that is needed could be removed.

// setAgain makes IPC_SET calls that change nothing, until the segments' times have moved.
func setAgain(e *Env, ids ...int) {
	for _, id := range ids {
		var before, now unix.SysvShmDesc
		_, err := unix.SysvShmCtl(id, unix.IPC_STAT, &before)
		e.Must(err)
		e.Await("its time moves", func() bool {
			_, _ = unix.SysvShmCtl(id, unix.IPC_SET, &before)
			_, _ = unix.SysvShmCtl(id, unix.IPC_STAT, &now)
			return now.Ctime != before.Ctime
		})
	}
}

func TestIPCSetMakesNoNewSegment(t *testing.T) {
	Isolated(t, func(e *Env) {
		maker := e.Actor()
		early := maker.Do("shmget", 0, 4096, createSegment)
		e.Mount(Quick, "sysv=all")
		pinned, held := maker.Do("shmget", 0, 4096, createSegment), maker.Do("shmget", 0x77, 4096, createSegment)
		e.Run(Shmgc, "pin", Segment(pinned))
		user := e.Shimmed(0)
		user.Do("shmget", 0x77, 0, 0)
		maker.Kill()
		setAgain(e, early, pinned, held)
		e.Equal("reason", e.Entry(Segment(pinned)).Reason, "pinned") // ls scans
		e.Kept(Segment(early), Segment(pinned), Segment(held))
		user.Kill()
		e.Collected(Segment(held))
	})
}

func TestIPCSetLeaksNoSegment(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Shimmed(0)
		setAgain(e, a.Do("shmget", 0, 4096, createSegment))
		a.Kill()
		e.Empty()
	}, Passthrough, Job)
}

func TestShimmedUserOutsideThePidNamespaceKeepsTheSegment(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount("", Shm, "", unix.MS_SHARED, ""))
		daemon := Command(0, "unshare", "--propagation=unchanged", "--mount-proc", "sh", "-c", "exec shmgc mount -f -o "+Quick)
		daemon.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
		e.AwaitText(e.Background(daemon), "mounted")
		maker := e.Start(Command(0, "nsenter", "-t", fmt.Sprint(daemon.Process.Pid), "-p", "env", "LD_PRELOAD="+Shim, ActorProgram))
		used, unused := maker.Do("shmget", 0, 4096, createSegment), maker.Do("shmget", 0, 4096, createSegment)
		outside := e.Shimmed(0)
		outside.Do("shmdt", outside.Do("shmat", used))
		maker.Exit()
		e.Collected(Segment(unused))
		e.Contains(e.Entry(Segment(used)).Reason, "could not be identified")
	})
}

func TestLinkReclaimsItsTargetAndNeverItsSource(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		e.Sh("cd /dev/shm; mkdir saved a b")
		linker := e.Actor()
		for i, c := range [][2]string{{"", "saved/"}, {"saved/", ""}, {"a/", "b/"}} {
			source, target := fmt.Sprint(c[0], "x", i), fmt.Sprint(c[1], "x", i)
			e.Leak(source)
			for _, targetIsOrphan := range []bool{false, true} {
				if targetIsOrphan {
					e.Must(os.Remove(Path(target)))
					e.Leak(target)
				}
				lookUpAfresh()
				linker.Do("link", Path(source), Path(target))
				e.Equal("names of "+source, e.Sh("stat -c %h "+Path(source)), "2\n")
			}
		}
		e.Leak("real")
		e.Must(os.Symlink("real", Path("symlink")))
		lookUpAfresh()
		e.Must(unix.Linkat(unix.AT_FDCWD, Path("symlink"), unix.AT_FDCWD, Path("saved/real"), unix.AT_SYMLINK_FOLLOW))
		e.Equal("reclaims", len(e.Events(control.EventReclaim)), 3)
	}, Job)
}

// lookUpAfresh outlasts the time for which the kernel trusts a cached name.
func lookUpAfresh() { time.Sleep(150 * time.Millisecond) }

func TestLinkDoesNotReclaimItsSourceForAnInode(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h", "nr_inodes=3")
		e.Leak("source", "other")
		e.Must(os.Link(Path("source"), Path("target")))
		e.Equal("names", e.Names(), []string{"source", "target"})
	})
}

func TestDirectoryMovedBehindTheMountKeepsItsFiles(t *testing.T) {
	EachPath(t, func(e *Env) {
		behind := outsider(e)
		e.Mount(Quick, "keep=kept")
		maker := e.Actor()
		maker.Do("mkdir", Path("staging"), 0o700)
		maker.Make("staging/file", 4096)
		behind.Do("rename", Path("staging"), Path("kept"))
		maker.Kill()
		e.Kept()
		behind.Do("device", Path("kept/file"))
	})
}

// outlast is Env.Kept where the test's own cgroup would hold the canaries.
func outlast(e *Env, names ...string) {
	e.Helper()
	elsewhere := e.Cgroup()
	for range 2 {
		canary := elsewhere.Actor()
		canary.Make("canary", 4096)
		canary.Kill()
		e.Collected("canary")
	}
	for _, name := range names {
		e.Equal(name+" exists", Exists(name), true)
	}
}

func TestReopeningInAnotherCgroupAddsThatOne(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		first, second := e.Cgroup(), e.Cgroup()
		idle, mover := second.Actor(), first.Actor()
		mover.Make("file", 4096)
		second.Add(mover.PID)
		mover.Attach("file")
		mover.Kill()
		outlast(e, "file")
		idle.Kill()
		e.Collected("file")
	}, Passthrough, Cached)
}

func TestHiddenCgroupIsNotTakenForEmpty(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		job, empty := e.Cgroup(), e.Cgroup()
		idle, loader := job.Actor(), job.Actor()
		loader.Make("file", 4096)
		loader.Kill()
		for _, hide := range []string{
			"mount -t tmpfs tmpfs " + job.Dir, "mount --bind " + empty.Dir + " " + job.Dir,
			"mount --bind " + empty.Dir + "/cgroup.events " + job.Dir + "/cgroup.events", "mount -t tmpfs tmpfs " + filepath.Dir(job.Dir),
		} {
			e.Sh(hide)
			e.KillWorker()
			e.Equal("after "+hide, e.Entry("file").State, control.StateHeld)
			e.Run("umount", hide[strings.LastIndexByte(hide, ' ')+1:])
		}
		idle.Kill()
		e.Collected("file")
	}, Passthrough, Cached)
}

func TestCollectCrashedJudgesACgroupByItsLastProcess(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup", "collect=crashed")
		job := e.Cgroup()
		clean, crashing := job.Actor(), job.Actor()
		clean.Make("state", 4096)
		crashing.Make("leak", 4096)
		clean.Exit()
		crashing.Kill()
		e.Collected("leak")
		outlast(e, "state")
	}, Passthrough, Cached)
}
