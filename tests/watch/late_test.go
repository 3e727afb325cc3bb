package watch_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// whileStopped runs fn while the daemon is stopped, so that it hears of all that late.
func whileStopped(e *Env, fn func()) {
	status := e.Status()
	e.Stop(status.SupervisorPID) // or else it replaces the worker
	e.Stop(status.WorkerPID)
	e.Unhurried = true
	fn()
	e.Unhurried = false
	e.Must(unix.Kill(status.WorkerPID, unix.SIGCONT))
	e.Must(unix.Kill(status.SupervisorPID, unix.SIGCONT))
}

func TestFeedTellsOfMakersThatAreGone(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		e.Equal("the feed", e.Status().ProcessFeed, true)
		server := e.Actor()
		var shell *Script
		whileStopped(e, func() {
			shell = e.Script(`touch /dev/shm/staged; setsid sh -c 'echo >/dev/shm/crashed; kill -9 $$' || true; ` + Pause)
			worker := server.Fork()
			worker.Make("of-worker", 4096)
			worker.Kill()
		})
		e.Collected("crashed")
		e.Kept("staged", "of-worker")
		e.Equal("heir", e.Entry("staged").Heir.PID, shell.Cmd.Process.Pid)
		e.Equal("holder", e.Entry("of-worker").Holders[0].PID, server.PID)
		shell.Finish()
		server.Kill()
		e.Empty()
	})
}

func TestFeedTellsOfAFamilyThatTheKernelHasForgotten(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		server := e.Actor()
		var worker *Actor
		whileStopped(e, func() {
			between := server.Fork()
			worker = between.Fork()
			worker.Make("file", 4096)
			between.Kill()
		})
		e.Equal("holders", e.Entry("file").Holding, 2)
		worker.Kill()
		e.Kept("file")
		server.Kill()
		e.Empty()
	})
}

// The kernel merges these events, and their order is lost.
func TestNameThatWasMadeRemovedAndMadeAgain(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		whileStopped(e, func() {
			for _, name := range []string{"again", "again", "source"} {
				a.Make(name, 4096)
				a.Do("unlink", Path(name))
			}
			a.Make("again", 4096)
			a.Make("source", 4096)
			a.Do("rename", Path("source"), Path("renamed"))
		})
		e.Kept("again", "renamed")
		a.Kill()
		e.Empty()
	})
}

// A shell opens the file between its fork and its exec, and so is a holder.
func TestRedirectOfACrashingCommandStaysForItsShell(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		const script = `crash() { (exec sh -c "$1; kill -9 \$\$" %s); }
			crash true || true; crash 'sleep 0.1' || true; `
		for _, redirect := range []string{">", "5>"} {
			text := fmt.Sprintf(script, redirect+"/dev/shm/${#1}") + Pause
			var shell *Script
			for _, run := range []func(*Env, func()){whileStopped, func(_ *Env, fn func()) { fn() }} {
				run(e, func() { shell = e.Script(text) })
				e.Kept("4", "9")
				shell.Finish()
				e.Empty()
			}
		}
	})
}

func TestWithoutAFeedAnUnknownMakerKeepsItsFile(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		e.Equal("the feed", e.Status().ProcessFeed, false)
		e.Contains(e.Run(Shmgc, "status"), "without the process feed")
		whileStopped(e, func() { e.Leak("unseen") })
		e.Kept("unseen")
		e.Contains(e.Entry("unseen").Reason, "identif")
	})
}

func TestWithoutAFeedALostFamilyStillHolds(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		server := e.Start(Session(Command(0, ActorProgram)))
		var worker *Actor
		var late *Script
		whileStopped(e, func() {
			late = e.Script(`(exec sleep 1000 5>/dev/shm/late) & until [ $(cat /proc/$!/comm) = sleep ]; do :; done
				` + Pause + `; kill -9 $!; wait; ` + Pause)
			between := server.Fork()
			worker = between.Fork()
			worker.Make("forked", 4096)
			between.Kill()
		})
		e.Status()
		worker.Kill()
		late.Resume()
		e.Kept("late", "forked")
		server.Kill()
		late.Finish()
		e.Empty()
	})
}

func TestDefaultRemovesOnlyWhatACrashLeft(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Sh("echo >/dev/shm/before")
		e.Watch(Shm, Quick)
		clean, crashing := e.Actor(), e.Actor()
		clean.Make("state", 4096)
		crashing.Make("leak", 4096)
		crashing.Attach("before")
		kept := Segment(clean.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		leaked := Segment(crashing.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		e.Equal("kind", e.Entry("leak").Class, control.ClassSegment)
		clean.Exit()
		crashing.Kill()
		e.Collected("leak", leaked)
		e.Kept("before", "state", kept)
		e.Remount("collect=dead")
		e.Collected("state", kept)
		e.Kept("before")
	})
}

func TestSegmentOfAMakerThatNoScanSawIsCollected(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Watch(Shm, Quick)
		var segment string
		whileStopped(e, func() {
			a := e.Actor()
			segment = Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
			a.Do("shmat", strings.TrimPrefix(segment, "sysv:"))
			a.Kill()
		})
		e.Collected(segment)
	})
}

func TestHolderThatCameWhileTheDaemonWasStoppedCounts(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount("grace=0")
		maker, reader := e.Actor(), e.Actor()
		maker.Make("file", 4096)
		whileStopped(e, func() {
			maker.Kill()
			reader.Do("close", reader.Do("open", Path("file"), unix.O_RDONLY))
		})
		e.Kept("file")
		reader.Kill()
		e.Empty()
	})
}

// flood makes more events than a queue holds.
func flood(e *Env, dir string) {
	length, err := os.ReadFile("/proc/sys/fs/fanotify/max_queued_events")
	e.Must(err)
	var events int
	_, err = fmt.Sscan(string(length), &events)
	e.Must(err)
	for i := range events + 100 {
		name := fmt.Sprint(dir, "/flood", i)
		e.Must(unix.Symlink("x", name))
		e.Must(unix.Unlink(name))
	}
}

func TestOverflowKeepsWhatMayHaveGainedAHolder(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		maker, reader := e.Actor(), e.Actor()
		maker.Make("file", 4096)
		whileStopped(e, func() {
			flood(e, Shm)
			reader.Do("close", reader.Do("open", Path("file"), unix.O_RDONLY))
			maker.Kill()
		})
		e.Contains(strings.Join(e.Status().Warnings, "\n"), "max_queued_events")
		e.Kept("file")
	})
}

func TestSuccessorKnowsOfACrashBetweenTwoWorkers(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Watch(Shm, Quick)
		early, late := e.Actor(), e.Actor()
		early.Make("early", 4096)
		early.Make("pinned", 4096)
		e.Run(Shmgc, "pin", Path("pinned"))
		status := e.Status()
		e.Stop(status.SupervisorPID)
		e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
		e.Dead(status.WorkerPID)
		e.Unhurried = true
		late.Make("late", 4096)
		early.Kill()
		e.Unhurried = false
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGCONT))
		e.Collected("early")
		e.Kept("pinned", "late")
		late.Kill()
		e.Collected("late")
	})
}

func TestStoppedOrKilledDaemonChangesNoResult(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount("grace=0")
		status := e.Status()
		e.Unhurried = true
		a := e.Actor()
		lives := func() {
			for range Fewer(300) {
				address := a.Make("own", 4096)
				e.Equal("contents", a.Do("peek", a.Attach("own")), a.PID)
				a.Do("munmap", address, 4096)
				a.Do("unlink", Path("own"))
			}
		}
		lives()
		e.Stop(status.SupervisorPID)
		e.Stop(status.WorkerPID)
		lives()
		e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGKILL))
		lives()
		e.Dead(status.SupervisorPID)
		e.Dead(status.WorkerPID)
		e.Unhurried = false
		e.Mount(Quick) // over the dead one's socket
		e.Kept()
	})
}

// musl's shm_open has O_NONBLOCK, and a lease would make that fail.
func TestNonblockingOpenNeverFailsForAFileThatStays(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount("grace=0")
		for round := range Fewer(60) {
			maker, opener := e.Actor(), e.Actor()
			maker.Make("contested", 4096)
			e.Must(maker.Cmd.Process.Kill())
			for start := time.Now(); time.Since(start) < time.Duration(round)*10*time.Microsecond; {
			}
			_, errno := opener.Try("open", Path("contested"), unix.O_RDWR|unix.O_NONBLOCK)
			_ = maker.Cmd.Wait()
			if errno == 0 {
				e.Kept("contested")
				opener.Kill()
			}
			e.Collected("contested")
		}
		// Nor is a file probed while it only waits out its grace.
		e.Remount("grace=1h")
		e.Leak("waiting")
		e.Equal("state", e.Entry("waiting").State, control.StateOrphan)
		e.Must(unix.Kill(e.Status().WorkerPID, unix.SIGSTOP))
		e.Unhurried = true
		e.Actor().Do("open", Path("waiting"), unix.O_RDWR|unix.O_NONBLOCK)
	})
}

func TestNearlyFullTmpfsWaivesTheGrace(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Run("mount", "-o", "remount,size=1m", Shm)
		e.Mount("grace=1h")
		e.Leak("orphan")
		e.Equal("state", e.Entry("orphan").State, control.StateOrphan)
		a := e.Actor()
		a.Do("fallocate", a.Do("open", Path("large"), Exclusive, 0o600), 1000<<10)
		e.Collected("orphan")
		e.Equal("reclaims", len(e.Events(control.EventReclaim)), 1)
	})
}
