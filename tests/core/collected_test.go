package core_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// Open MPI's ranks take the first free name of a few, and fail when none is left.
func TestInterruptedRanksLeaveTheirNamesFree(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		for run := range 6 {
			var ranks []*Actor
			for range 4 {
				rank := e.Actor()
				fd, errno := -1, unix.EEXIST
				for n := 0; n < 8 && errno == unix.EEXIST; n++ {
					fd, errno = rank.Try("shm_open", fmt.Sprintf("/open_mpi.%04d", n), Exclusive, 0o600)
				}
				if errno != 0 {
					e.Fatalf("run %d: %v", run, errno)
				}
				rank.Do("ftruncate", fd, 4096)
				rank.Do("poke", rank.Do("mmap", fd, 4096), 1)
				rank.Do("close", fd)
				ranks = append(ranks, rank)
			}
			e.Equal("files of living ranks", len(e.Names()), 4)
			for _, rank := range ranks {
				rank.Kill()
			}
		}
		e.Empty()
	}, Job)
}

func TestInstantRestartGetsItsFixedName(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		previous := e.Actor()
		previous.Make("fixed", 4096)
		for range 30 {
			next := e.Actor()
			next.Fails(unix.EEXIST, "shm_open", "/fixed", Exclusive, 0o600)
			previous.Kill()
			fd := next.Do("shm_open", "/fixed", Exclusive, 0o600)
			e.Equal("size of the new file", next.Do("size", fd), 0)
			next.Do("ftruncate", fd, 4096)
			next.Do("poke", next.Do("mmap", fd, 4096), 1)
			previous = next
		}
		e.Equal("reclaims", len(e.Events(control.EventReclaim)), 30)
	}, Job)
}

func TestAnotherUsersStaleFileMakesWay(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		for _, flags := range []int{Exclusive, Create} {
			name := fmt.Sprint("wanted", flags)
			alice, bob := e.ActorOf(Alice), e.ActorOf(Bob)
			alice.Make(name, 4096)
			if _, errno := bob.Try("shm_open", name, flags, 0o600); errno == 0 {
				e.Fatal("Bob got the file of a living Alice")
			}
			alice.Kill()
			e.Equal("size of Bob's file", bob.Do("size", bob.Do("shm_open", name, flags, 0o600)), 0)
			e.Equal("owner", e.Entry(name).UID, Bob)
		}
	})
}

func TestSemaphoresOfKilledProcessesGo(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		a, b := e.Actor(), e.Actor()
		a.Do("sem_open", "/lock", unix.O_CREAT|unix.O_EXCL)
		b.Fails(unix.EEXIST, "sem_open", "/lock", unix.O_CREAT|unix.O_EXCL)
		a.Kill()
		b.Do("sem_open", "/lock", unix.O_CREAT|unix.O_EXCL)
		e.Remount(Quick)
		e.Kept("sem.lock")
		b.Kill()
		e.Empty()
	}, Job)
}

func TestCrashLoopNeverRunsOutOfSpace(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h", "size=32m")
		for i := range 12 {
			a := e.Actor()
			fd := a.Do("shm_open", fmt.Sprint("kv-", i), Exclusive, 0o600)
			if i%2 == 0 {
				a.Do("fallocate", fd, 24<<20)
			} else {
				a.Do("ftruncate", fd, 24<<20)
				a.Do("write", fd, 24<<20)
			}
			a.Kill()
		}
		e.Equal("files", e.Names(), []string{"kv-11"})
	}, Job)
}

func TestOutOfInodesReclaimsAnOrphan(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h", "nr_inodes=4")
		e.Leak("a", "b", "c")
		a := e.Actor()
		for _, name := range []string{"d", "e", "f"} {
			a.Make(name, 4096)
		}
		a.Fails(unix.ENOSPC, "open", Path("g"), Exclusive, 0o600)
		e.Equal("files", e.Names(), []string{"d", "e", "f"})
	}, Job)
}

func TestLeakOnNormalExitGoesAfterTheDefaultGrace(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount()
		a := e.Actor()
		a.Make("left", 8192)
		a.Exit()
		e.Collected("left")
		event := e.Events(control.EventCollect)[0]
		e.Equal("event", []any{event.Name.Name, event.Size, event.Maker.PID, event.Maker.Comm, event.LastHolder.PID},
			[]any{"left", 8192, a.PID, "actor", a.PID})
	}, Job)
}

func TestReusedPidHoldsNothing(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=1h")
		var a, b *Actor
		var name string
		// Another thread may take the pid first.
		for try := 0; a == nil || a.PID != b.PID; try++ {
			a, name = e.Actor(), fmt.Sprint("old", try)
			a.Make(name, 4096)
			a.Kill()
			e.Must(os.WriteFile("/proc/sys/kernel/ns_last_pid", fmt.Append(nil, a.PID-1), 0))
			b = e.Actor()
		}
		b.Make("new", 4096)
		e.Remount(Quick)
		e.Collected(name)
		e.Kept("new")
	}, Job)
}

func TestZombieIsDead(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		a.Make("file", 4096)
		e.Must(a.Cmd.Process.Kill())
		e.Collected("file")
		e.Contains(e.Run("cat", fmt.Sprintf("/proc/%d/stat", a.PID)), ") Z ")
		e.Equal("how it ended", e.Events(control.EventCollect)[0].LastHolder.Ended, "signal SIGKILL")
	}, Job)
}

func TestAFileIsItsInode(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		a.Do("munmap", a.Make("first", 4096), 4096)
		e.Sh("mkdir /dev/shm/dir; ln /dev/shm/first /dev/shm/dir/linked; mv /dev/shm/first /dev/shm/renamed; mv /dev/shm/dir /dev/shm/moved")
		e.Kept("renamed", "moved/linked")
		a.Kill()
		e.Collected("renamed", "moved/linked")
		e.Kept("moved")
	}, Job)
}

func TestOrphanCanBePickedUpDuringItsGrace(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=never")
		a, b := e.Actor(), e.Actor()
		a.Make("baton", 4096)
		a.Kill()
		e.Await("it is an orphan", func() bool { return e.Entry("baton").State == control.StateOrphan })
		fd := b.Do("shm_open", "baton", Create, 0o600)
		e.Equal("contents", b.Do("peek", b.Do("mmap", fd, 4096)), a.PID)
		entry := e.Entry("baton")
		e.Equal("state and holder", []any{entry.State, entry.Holders[0].PID, len(entry.Holders)}, []any{control.StateHeld, b.PID, 1})
	}, Job)
}

func TestDryRunRemovesNothingUntilSwitchedOff(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		e.Leak("file")
		e.Await("it is reported", func() bool { return len(e.Events(control.EventCollect)) == 1 })
		e.Equal("dry_run in the event", e.Events(control.EventCollect)[0].DryRun, true)
		e.Actor().Fails(unix.EEXIST, "shm_open", "file", Exclusive, 0o600)
		e.Equal("totals", []any{e.Status().Totals.WouldCollect.Count, e.Status().Totals.CollectedFiles.Count}, []int{1, 0})
		e.Remount("nodry_run")
		e.Collected("file")
	}, Job)
}

func TestFileWithManyLinksGoesWithAllItsNames(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "keep=link37")
		a := login(e)
		a.Make("file", 4096)
		for i := range 100 {
			a.Do("link", Path("file"), Path(fmt.Sprint("link", i)))
		}
		for _, i := range []int{0, 99, 50, 15, 16} {
			a.Do("unlink", Path(fmt.Sprint("link", i)))
		}
		a.Kill()
		e.Kept("file", "link98")
		e.Equal("states", []string{e.Entry("file").State, e.Entry("link37").Reason}, []string{control.StateKept, "keep=link37"})
		e.Remount("nokeep")
		e.Empty()
	}, Job)
}
