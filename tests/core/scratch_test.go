package core_test

import (
	"testing"
	"time"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestScratchGoesUnderEveryPolicyAndLosesToKeeps(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed", "scratch=tmp*", "keep=tmp-listed")
		maker := write(login(e), "tmp-file", "tmp-listed", "tmp-renamed", "data", "later", "__KMP_REGISTERED_LIB_77_0")
		maker.Make("tmp-segment", 4096)
		maker.Do("rename", Path("tmp-renamed"), Path("result"))
		maker.Exit()
		e.Collected("tmp-file", "tmp-segment", "__KMP_REGISTERED_LIB_77_0")
		e.Kept("tmp-listed", "result", "data", "later")
		e.Contains(e.Run(Shmgc, "events"), "a plain file; scratch")

		e.Remount("scratch=later")
		e.Collected("later")
		e.Remount("noscratch,nodefaultscratch")
		write(login(e), "tmp-again", "__KMP_REGISTERED_LIB_78_0").Kill()
		e.Kept("tmp-again", "__KMP_REGISTERED_LIB_78_0", "data")
	}, Passthrough, Job)
}

func TestScratchDirectoryPassesToTheScriptAndThenGoesWhole(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed", "scratch=tmp*")
		s := e.Script(`cd /dev/shm; mkdir -p tmp1/deep; echo data >tmp1/deep/file; ln -s nowhere tmp1/link; mkfifo tmp1/fifo
			mkdir stays; ln -s nowhere stays/link; cd /; ` + Pause)
		e.Kept("tmp1/deep/file", "tmp1/link")
		e.Equal("scratch", e.Entry("tmp1").Scratch, true)
		s.Finish()
		e.Collected("tmp1")
		e.Kept("stays/link")
	}, Passthrough)
}

func TestExpiryTakesWholeSetsAndOnlyWhatThePolicyKeeps(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed", "expire=1h", "keep=listed")
		server := login(e)
		server.Make("segment", 4096)
		server.Exit()
		write(login(e), "old", "used").Exit()
		write(login(e), "listed", "with-listed").Exit()
		reader := read(login(e), "used")
		e.Kept() // with no stat of them: after a stale name, a mount takes that for a use
		expires := e.Entry("segment").Expires
		if left := time.Until(expires); left > time.Hour || left < 50*time.Minute {
			e.Fatalf("it expires in %v", left)
		}
		e.Equal("the expiry of a set that is held", e.Entry("old").Expires.IsZero(), true)
		e.Contains(e.Run(Shmgc, "ls"), "expires ")
		killWorkerUnlessJob(e)
		e.Kept()
		if moved := e.Entry("segment").Expires.Sub(expires).Abs(); moved > 20*time.Millisecond {
			e.Fatalf("a handover moves the expiry by %v", moved)
		}

		e.Remount("expire=100ms")
		e.Collected("segment")
		e.Kept("old", "used", "with-listed")
		reader.Kill()
		e.Collected("old", "used")
		e.Kept("listed", "with-listed")
		for _, event := range e.Events(control.EventCollect) {
			e.Equal(event.Name.Name+" has expired", event.Expired, event.Name.Name != "canary")
		}
	}, Passthrough, Job)
}
