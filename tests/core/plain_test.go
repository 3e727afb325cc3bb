package core_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// command starts a program as a shell does: by a fork and an exec.
func command(shell *Actor) *Actor {
	child := shell.Fork()
	child.Do("exec")
	return child
}

func login(e *Env) *Actor { return e.Start(Session(Command(0, ActorProgram))) }

// killWorkerUnlessJob is for a test whose plain files must go in the end. A job's next worker would keep them all.
func killWorkerUnlessJob(e *Env) {
	if e.Helper(); e.Way != Job {
		e.KillWorker()
	}
}

func TestTempFileKeepsItsModeAndALockItsOwner(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		const lock = `ln "$(mktemp -p /dev/shm)" /dev/shm/lock`
		first := e.Script(`f=$(mktemp -p /dev/shm); ` + lock + `; ` + Pause + `; echo secret >$f; stat -c %a $f`)
		for range 2 {
			e.Fails(Session(Command(0, "sh", "-c", lock)), 1, "File exists")
			e.Kept("lock")
		}
		e.Equal("mode", first.Finish(), "600\n")
		e.Empty()
	}, Job)
}

func TestStagedFilesLastAsLongAsTheirSession(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		s := e.Script(`echo data >in
			cp in /dev/shm/copied
			echo in | xargs -I X sh -c 'cp X /dev/shm/nested; true'
			(sh -c 'cat in >/dev/shm/redirected; true'; true)
			(dd if=in of=/dev/shm/failed status=none; exit 3) || true
			` + Pause + `; cd /dev/shm; cat copied nested redirected failed`)
		names := []string{"copied", "nested", "redirected", "failed"}
		e.Kept(names...)
		killWorkerUnlessJob(e)
		e.Kept(names...)
		for _, name := range names {
			entry := e.Entry(name)
			e.Equal(name, []any{entry.Class, entry.Heir.PID, entry.Holding, entry.Holders[0].Inherited}, []any{control.ClassPlain, s.Cmd.Process.Pid, 1, true})
		}
		e.Contains(e.Run(Shmgc, "ls"), "plain", fmt.Sprintf("inherited by sh[%d]", s.Cmd.Process.Pid))
		e.Equal("contents", s.Finish(), strings.Repeat("data\n", 4))
		e.Empty()
		e.Contains(e.Run(Shmgc, "events"), "a plain file", fmt.Sprintf("inherited by sh[%d]", s.Cmd.Process.Pid))
	}, Job)
}

func TestHoldPassesOnAfterAHandover(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		shell := login(e)
		script := command(shell)
		tool := command(script)
		tool.Do("close", tool.Do("open", Path("file"), Exclusive, 0o600))
		for _, a := range []*Actor{tool, script} {
			e.KillWorker()
			a.Quit()
			e.Kept("file")
		}
		e.Equal("heir", e.Entry("file").Heir.PID, shell.PID)
		shell.Quit()
		e.Collected("file")
	})
}

func TestNearestLivingAncestorInherits(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		for _, goneFirst := range []bool{false, true} {
			shell := login(e)
			subshell := command(shell)
			tool := command(subshell)
			if goneFirst {
				subshell.Quit()
			}
			tool.Do("close", tool.Do("open", Path("file"), Exclusive, 0o600))
			if !goneFirst {
				subshell.Kill()
			}
			tool.Quit()
			e.Kept("file")
			e.Equal("heir", e.Entry("file").Heir.PID, shell.PID)
			shell.Kill()
			e.Collected("file")
		}
	}, Job)
}

func TestHoldStopsAtTheSessionsLeader(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		service := command(login(e))
		service.Do("setsid")
		tool := command(service)
		tool.Do("close", tool.Do("open", Path("file"), Exclusive, 0o600))
		tool.Quit()
		e.Kept("file")
		service.Quit()
		e.Collected("file")
	}, Job)
}

func TestCrashesAndSegmentsGoUnderALivingShell(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		shell := e.Script(`actor() { printf "$1" | ` + ActorProgram + ` >/dev/null; }
			actor 'open /dev/shm/killed 0102 0600\nwrite 3 100\nraise 9\n' || true
			actor 'open /dev/shm/piped 0102 0600\nwrite 3 100\nraise 13\n' || true
			actor 'shm_open segment 0102 0600\nftruncate 3 4096\n'
			sh -c 'touch /dev/shm/of-killed-script; kill $$' || true
			` + Pause)
		e.Collected("killed", "segment", "of-killed-script")
		e.Kept("piped")
		ended := map[string]string{}
		for _, event := range e.Events(control.EventCollect) {
			ended[event.Name.Name] = event.Class + ", " + event.LastHolder.Ended
		}
		e.Equal("events", ended, map[string]string{
			"killed": "plain, signal SIGKILL", "segment": "segment, exit 0", "of-killed-script": "plain, signal SIGTERM", "canary": "segment, signal SIGKILL",
		})
		shell.Finish()
		e.Empty()
	})
}

func TestWhatMakesASegment(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		a, other := e.Actor(), e.Actor()
		a.Do("mkdir", Path("dir"), 0o700)
		const noFollow, writeOnly = Exclusive | unix.O_NOFOLLOW, unix.O_CREAT | unix.O_WRONLY
		for i, c := range []struct {
			dir   string
			flags int
			calls string
			want  string
		}{
			{"", Exclusive, "ftruncate", control.ClassSegment}, // Open MPI's vader
			{"", Exclusive, "fallocate", control.ClassSegment},
			{"dir/", noFollow, "ftruncate", control.ClassSegment}, // shm_open in a container
			{"dir/", Exclusive, "ftruncate", control.ClassPlain},
			{"", Exclusive, "", control.ClassPlain},               // mktemp
			{"", noFollow, "write ftruncate", control.ClassPlain}, // rsync, SQLite
			{"", writeOnly, "ftruncate", control.ClassPlain},      // truncate
		} {
			name := fmt.Sprint(c.dir, i)
			fd := a.Do("open", Path(name), c.flags, 0o600)
			for call := range strings.FieldsSeq(c.calls) {
				a.Do("threads", 1, call, fd, 4096)
			}
			e.Equal(fmt.Sprintf("%+v", c), e.Entry(name).Class, c.want)
		}
		a.Do("open", Path("sized-by-another"), Exclusive, 0o600)
		other.Do("ftruncate", other.Do("open", Path("sized-by-another"), unix.O_RDWR), 4096)
		a.Do("write", a.Do("open", Path("sem.c"), Exclusive, 0o600), 32)
		a.Do("sem_open", "/lock", unix.O_CREAT)
		e.KillWorker()
		e.Equal("the rest", []string{e.Entry("sized-by-another").Class, e.Entry("sem.c").Class, e.Entry("sem.lock").Class, e.Entry("0").Class, e.Entry("dir").Class},
			[]string{control.ClassPlain, control.ClassPlain, control.ClassSegment, control.ClassSegment, ""})
	}, Job)
}

// Workers that are spawned, not forked, each map a counter file for their parent to read.
func TestParentReadsWhatItsWorkersLeft(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		s := e.Script(`mkdir /dev/shm/metrics
			for i in 1 2; do printf 'open /dev/shm/metrics/%s 0102 0600\nftruncate 3 4096\nmmap 3 4096\n' $i | ` + ActorProgram + ` >/dev/null; done
			` + Pause + `; cat /dev/shm/metrics/* | wc -c`)
		e.Kept("metrics/1", "metrics/2")
		e.Equal("bytes read", s.Finish(), "8192\n")
		e.Collected("metrics/1", "metrics/2")
	}, Job)
}

func TestRestartedScriptKeepsWhatItCopiesOverAnOrphan(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=1h")
		const stage = "cp " + ActorProgram + " /dev/shm/data; " + Pause
		e.Script(stage).Finish()
		second := e.Script(stage)
		e.Remount(Quick)
		if e.Way != Watch { // which cannot tell a reader from a writer
			e.Run("cat", Path("data")) // a reader passes nothing on
		}
		e.Kept("data")
		second.Finish()
		e.Collected("data")
	}, Job)
}

func TestHoldersOpenerPassesNothing(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=opener")
		e.Script("touch /dev/shm/file; " + Pause)
		e.Collected("file")
	}, Job)
}

// Only its parent is outside the daemon's pid namespace.
func TestHiddenStarterKeepsTheFile(t *testing.T) {
	Isolated(t, func(e *Env) {
		daemon := Command(0, "unshare", "--mount-proc", "sh", "-c", "exec shmgc mount -f -o "+Quick)
		daemon.SysProcAttr.Cloneflags = unix.CLONE_NEWPID
		e.AwaitText(e.Background(daemon), "mounted")
		inside := func(argv ...string) string {
			return e.Run(append([]string{"nsenter", "-t", fmt.Sprint(daemon.Process.Pid), "-p", "-m"}, argv...)...)
		}
		inside("touch", Path("file"))
		e.Contains(inside(Shmgc, "ls"), "could not be identified")
	})
}

func TestKeepPlainOutlastsTheSessionAndALaterCrash(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "keep_plain")
		first, crashing := login(e), login(e)
		first.Do("write", first.Do("open", Path("data"), Exclusive|unix.O_NOFOLLOW, 0o600), 100)
		first.Make("segment", 4096)
		first.Exit()
		e.Collected("segment")
		crashing.Do("open", Path("data"), unix.O_RDWR)
		crashing.Do("write", crashing.Do("open", Path("half-written"), Exclusive, 0o600), 100)
		crashing.Kill()
		killWorkerUnlessJob(e)
		e.Kept("data", "half-written")
		e.Equal("reason", e.Entry("data").Reason, "a plain file (keep_plain)")
		e.Remount("nokeep_plain")
		e.Collected("data")
	}, Job)
}

func TestCollectCrashedKeepsTheStateOfShortCommands(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "sysv=all")
		e.Remount("collect=crashed")
		first, failing, shimmed, bare := e.Actor(), e.Actor(), e.Shimmed(0), e.Actor()
		first.Make("state", 4096)
		failing.Make("failed", 4096)
		optedIn, found := Segment(shimmed.Do("shmget", 0, 4096, createSegment)), Segment(bare.Do("shmget", 0, 4096, createSegment))
		e.Equal("state", e.Entry(found).State, control.StateHeld)
		for _, a := range []*Actor{first, shimmed, bare} {
			a.Exit()
		}
		failing.Say("exit", 1)
		e.Output(Session(Command(0, "mktemp", Path("plain.XXXXXX"))))
		e.Collected("failed", optedIn)
		e.Kept("state", found)

		second := e.Actor()
		e.Equal("contents", second.Do("peek", second.Attach("state")), first.PID)
		second.Kill()
		e.Kept("state")
		e.KillWorker()
		e.Equal("names", len(e.Names()), 2)
		e.Equal("reason", e.Entry("state").Reason, "not left by a crash (collect=crashed)")
		e.Remount("collect=dead")
		e.Empty()
	})
}

// Nothing tells how a process ended that was reaped while no worker ran.
func TestUnknownEndIsNoCrash(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed")
		a := e.Actor()
		a.Do("munmap", a.Make("segment", 4096), 4096)
		worker := e.Status().WorkerPID
		e.Stop(worker)
		a.Kill()
		e.Must(unix.Kill(worker, unix.SIGKILL))
		e.Equal("reason", e.Entry("segment").Reason, "not left by a crash (collect=crashed)")
	}, Job)
}

func TestStatusSaysWhenEndsAreUnknown(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		// The test has a network namespace of its own, and so no connector.
		blind := !proc.PidfdTellsStatus()
		e.Equal("source", e.Status().ExitStatusFrom, map[bool]string{true: "none", false: "pidfd"}[blind])
		for _, command := range []string{"status", "doctor"} {
			e.Equal(command+" says what it costs", strings.Contains(e.Try(Command(0, Shmgc, command)).Out, control.UnknownEndCost), blind)
		}
	})
}

func TestSemaphoreOfAKilledHolderIsMadeAnew(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount("grace=1h")
		holder := e.Actor()
		holder.Do("sem_trywait", holder.Do("sem_open", "/lock", unix.O_CREAT))
		for range 10 {
			next := e.Actor()
			holder.Kill()
			next.Do("sem_trywait", next.Do("sem_open", "/lock", unix.O_CREAT))
			holder = next
		}
		e.Equal("reclaims", len(e.Events(control.EventReclaim)), 10)

		// A living holder's, and one that was left on purpose, stay as they are.
		waiter := e.Actor()
		waiter.Fails(unix.EAGAIN, "sem_trywait", waiter.Do("sem_open", "/lock", unix.O_CREAT))
		holder.Exit()
		waiter.Exit()
		late := e.Actor()
		late.Fails(unix.EAGAIN, "sem_trywait", late.Do("sem_open", "/lock", unix.O_CREAT))
	}, Job)
}

// SQLite with mmap_size, and some linkers, size an empty file and then map it.
func TestDataThatWasMadeLikeASegmentStays(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		maker := e.Start(Session(Command(0, ActorProgram)))
		maker.Do("open", Path("meta"), unix.O_CREAT|unix.O_WRONLY, 0o600)
		for name, start := range map[string]string{"results": "SQLite format 3\x00", "app": "\x7fELF\x00\x00\x00\x00", "segment": "anything"} {
			address := maker.Make(name, 4096)
			for at := 0; at < len(start); at += 8 {
				maker.Do("poke", address+at, binary.NativeEndian.Uint64([]byte(start[at:])))
			}
		}
		maker.Kill()
		e.Collected("segment")
		e.Kept("results", "app", "meta")
	})
}
