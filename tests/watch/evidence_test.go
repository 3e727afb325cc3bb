package watch_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// The tests here show that a watcher goes by evidence, and not by guesses or by
// the moment at which it hears of something.

func TestAskingChangesNoOutcome(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		// A look of the watcher's own may fall between a mapping and its exit, so most of five decide, in one of three tries.
		const programs = 5
		run := func(prefix, flags string, meanwhile func()) (mostGo bool) {
			names := numbered(prefix+flags, programs)
			var makers []*player
			for _, name := range names {
				makers = append(makers, playToPause(e, "open "+name+" "+flags+" size pause map touch pause exit 1"))
			}
			time.Sleep(500 * time.Millisecond)
			for _, maker := range makers {
				e.Must(maker.cmd.Process.Signal(unix.SIGUSR1))
				pid := maker.paused()
				meanwhile()
				playToEnd(e, pid)
			}
			outwait(e)
			return len(missingOf(names)) > programs/2
		}
		for _, flags := range []string{"rwc", "rwcn"} {
			agrees := func(try int) bool {
				unasked := run(fmt.Sprint("unasked", try), flags, func() {})
				return unasked == run(fmt.Sprint("asked", try), flags, func() {
					e.Status()
					_, err := control.List(Shm)
					e.Must(err)
				})
			}
			if !agrees(1) && !agrees(2) && !agrees(3) {
				e.Errorf("with the flags %s, a question changes whether the files stay", flags)
			}
		}
	})
}

func TestScriptKeepsWhatItsKilledSubshellWrote(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		names := numbered("f", Fewer(30))
		script := e.Script(`for name in ` + strings.Join(names, " ") + `; do
			( echo data >/dev/shm/$name; exec sleep 1000 ) &
			until [ -s /dev/shm/$name ]; do sleep 0.01; done
			sleep 0.1; kill -9 $!; wait; done; ` + Pause)
		allStay(e, names...)
		script.Finish()
		e.Await("they go with the script", func() bool { return len(missingOf(names)) > 0 })
	})
}

func TestStartersCrashTakesNoSegmentOfACleanExit(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		names, script := numbered("state", Fewer(30)), ""
		for _, name := range names {
			script += "{ exec open " + name + " rwcn size sleep 20 map touch close sleep 30 exit 0 } "
		}
		starter := playToPause(e, script+"pause")
		outwait(e)
		starter.kill()
		allStay(e, names...)
	})
}

func TestLivingStarterKeepsNoSegmentOrSocketOfACrash(t *testing.T) {
	for kind, steps := range map[string]string{"segments": "open %s rwcn size sleep 20 map touch close", "sockets": "bind %s"} {
		t.Run(kind, func(t *testing.T) {
			Watched(t, func(e *Env) {
				watchWithFeed(e, true, Quick)
				names, script := numbered("leak", Fewer(24)), ""
				for i, name := range names {
					life := Slow(time.Duration(50+50*(i%6)) * time.Millisecond)
					script += fmt.Sprintf("{ exec "+steps+" sleep %d die } ", name, life.Milliseconds())
				}
				playToPause(e, script+"pause")
				allGo(e, names...)
			})
		})
	}
}

func TestCleanExitBetweenTwoWorkersKeepsItsSegment(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick)
		daemon, names := e.Status(), numbered("state", 20)
		var makers, readers []*player
		for _, name := range names {
			makers = append(makers, playToPause(e, makeSegment(name)+"pause exit 0"))
		}
		outwait(e)
		e.Stop(daemon.SupervisorPID)
		e.Stop(daemon.WorkerPID)
		for i, name := range names {
			exit := func() {
				playToEnd(e, makers[i].cmd.Process.Pid)
				e.Must(makers[i].cmd.Wait())
			}
			open := func() { readers = append(readers, playToPause(e, "open "+name+" rw map close pause")) }
			if i%2 == 0 {
				exit()
				open()
			} else {
				open()
				exit()
			}
		}
		e.Must(unix.Kill(daemon.WorkerPID, unix.SIGKILL))
		e.Must(unix.Kill(daemon.SupervisorPID, unix.SIGCONT))
		outwait(e)
		for _, reader := range readers {
			reader.kill()
		}
		allStay(e, names...)
	})
}

func TestGraceStartsWhenAForkedChildLetsGo(t *testing.T) {
	EachEngine(t, func(e *Env) {
		const grace = 3 * time.Second
		e.Unhurried = true
		e.Mount("grace=" + grace.String())
		maker := play(e, makeSegment("inherited")+"{ pause die } sleep 300 die")
		child := maker.paused()
		_ = maker.cmd.Wait()
		time.Sleep(grace - 300*time.Millisecond)
		lastUse := time.Now()
		playToEnd(e, child)
		allGo(e, "inherited")
		if after := time.Since(lastUse); after < grace {
			e.Fatalf("it went %v after the child, with a grace of %v", after, grace)
		}
	}, Passthrough)
}

func TestEarlyReadersExitKeepsNoSegmentOfACrash(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		var maker *player
		whileStopped(e, func() {
			maker = playToPause(e, makeSegment("leak")+"pause")
			e.Must(play(e, "open leak rw close exit 0").cmd.Wait())
		})
		allStay(e, "leak")
		maker.kill()
		allGo(e, "leak")
	})
}

func TestKillAfterTheFirstThreadHasLeftIsACrash(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		// However late the watcher comes, it can tell that a semaphore is a segment.
		crash := func(names []string) {
			for i, name := range names {
				steps := []string{"sem " + name, "leave_main"}
				if i%2 == 1 {
					slices.Reverse(steps)
				}
				playToPause(e, fmt.Sprint(strings.Join(steps, " "), " sleep ", i%5, " pause")).kill()
			}
		}
		crash(numbered("soon", Fewer(100)))
		whileStopped(e, func() { crash(numbered("late", 10)) })
		allGo(e, slices.Concat(numbered("sem.soon", Fewer(100)), numbered("sem.late", 10))...)
	})
}

func TestMappingForWritingAloneMakesASegment(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick)
		var maker *player
		whileStopped(e, func() { maker = playToPause(e, "open leak rwc size map_write_only touch close pause") })
		allStay(e, "leak")
		maker.kill()
		allGo(e, "leak")
	})
}
