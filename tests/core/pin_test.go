package core_test

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestPinWhileLastsUntilItsProcessDies(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed")
		first, second, maker := e.Actor(), e.Actor(), e.Actor()
		e.Must(os.Mkdir(Path("job"), 0o755))
		maker.Make("file", 4096)
		maker.Make("unpinned", 4096)
		for _, a := range []*Actor{first, second} {
			e.Run(Shmgc, "pin", "--while", strconv.Itoa(a.PID), Path("job"), Path("file"), Path("unpinned"))
		}
		maker.Make("job/later", 4096)
		maker.Kill()
		e.KillWorker()
		first.Kill()
		e.Kept("file", "job/later", "unpinned")
		e.Equal("why", e.Entry("job/later").Reason, "pinned while a process lives")
		e.Run(Shmgc, "unpin", Path("unpinned"))
		e.Collected("unpinned")

		e.KillWorker()
		e.Kept("file", "job/later")
		second.Exit() // which is no clean end of the files' own
		e.Collected("file", "job/later")
	}, Job)
}

func TestPinWhileTakesThePIDAsTheCallerSeesIt(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		maker := e.Actor()
		maker.Make("file", 4096)
		job := e.Script("unshare --pid --fork sh -ec '" + Shmgc + " pin --while 1 /dev/shm/file; " + Pause + "'")
		maker.Kill()
		e.Kept("file")
		job.Finish()
		e.Collected("file")

		for pid, code := range map[string]int{"": 2, "12x": 2, "0": 2, "4000000": 1} {
			e.Fails(Command(0, Shmgc, "pin", "--while", pid, Shm), code, "--while")
		}
	}, Passthrough, Job)
}

func TestReleaseEndsTheHoldsOnOneUsersFiles(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.NeedRoot()
		e.Mount(Quick, "collect=crashed")
		service, reader := e.Actor(), e.Actor()
		for name, uid := range map[string]int{"alice": Alice, "read": Alice, "mapped": Alice, "bob": Bob} {
			address := service.Make(name, 4096)
			e.Must(os.Chown(Path(name), uid, uid))
			if name != "mapped" {
				service.Do("munmap", address, 4096)
			}
		}
		reader.Do("munmap", reader.Attach("read"), 4096)
		pid := strconv.Itoa(service.PID)
		e.Fails(Command(Alice, Shmgc, "release", pid), 1, "only root")
		e.Fails(Command(0, Shmgc, "release", "--user", "nobody-here", pid), 2, "nobody-here")
		e.Run(Shmgc, "release", "--user", strconv.Itoa(Alice), pid)
		e.Collected("alice")
		e.KillWorker()
		e.Kept("read", "mapped", "bob")
		e.Equal("warnings", e.Status().Warnings, []string{})
		reader.Kill()
		e.Collected("read")
	}, Passthrough, Cached)
}

func TestSegmentsOfTwoContainersHaveTwoNames(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		var makers []*Actor
		var names []string
		for range 2 {
			cmd := Command(0, "unshare", "--ipc", ActorProgram)
			cmd.Env = append(os.Environ(), "LD_PRELOAD="+Shim)
			a := e.Start(cmd)
			var st unix.Stat_t
			e.Must(unix.Stat(fmt.Sprintf("/proc/%d/ns/ipc", a.PID), &st))
			e.Background(Command(0, "nsenter", "--ipc", "--target", strconv.Itoa(a.PID), "sleep", "1000"))
			makers, names = append(makers, a), append(names, control.SegmentName(a.Do("shmget", 0, 4096, 0o600), st.Ino))
		}
		e.Run(Shmgc, "pin", names[0])
		e.Equal("the pinned", e.Entry(names[0]).Reason, "pinned")
		e.Equal("the other", e.Entry(names[1]).State, control.StateHeld)
		e.Contains(e.Run("nsenter", "--ipc", "--target", strconv.Itoa(makers[0].PID), Shmgc, "ls", "--json"), `"sysv:0"`)
		e.Fails(Command(0, Shmgc, "pin", "sysv:0@5"), 1, "no such segment")
		e.Kept() // by when sleep is in each namespace
		makers[0].Kill()
		makers[1].Kill()
		e.Await("one is collected", func() bool { return len(e.Events(control.EventCollect)) == 3 })
		e.Equal("which", e.Events(control.EventCollect)[2].Exact(), names[1])
	})
}

func TestSysVOptionChangesLive(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		segmentOf := func(a *Actor) string { return Segment(a.Do("shmget", 0, 4096, 0o600)) }
		early, late, last := e.Actor(), e.Actor(), e.Actor()
		before := segmentOf(early)
		e.Equal("untracked", e.Status().UntrackedSegments, control.Usage{Count: 1, Bytes: 4096})
		e.Remount("sysv=all")
		e.KillWorker()
		during, unseenLater := segmentOf(late), segmentOf(last)
		e.Equal("state", e.Entry(during).State, control.StateHeld)
		early.Kill()
		late.Kill()
		e.Collected(during)
		e.Remount("sysv=shim")
		last.Kill()
		e.Kept(before, unseenLater)
	})
}
