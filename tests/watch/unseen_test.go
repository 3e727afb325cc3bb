package watch_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// A writer makes data, and a new version of state that is replaced again before the
// watcher looks. That version has put data in one set with state, which is still held.
func TestVersionThatWasNeverSeenStillJoinsItsWritersSet(t *testing.T) {
	const write = " open data wc write close open new wc write close "
	for name, steps := range map[string]string{
		"renamed_by_its_maker":   "{ setsid exec" + write + "rename new state pause die }",
		"renamed_by_another":     "{ setsid exec" + write + "pause die } { exec rename new state exit 0 }",
		"renamed_twice":          "{ setsid exec" + write + "pause die } { exec rename new newer exit 0 } { exec rename newer state exit 0 }",
		"renamed_before_another": "{ setsid exec" + write + "open other wc close rename other moved rename new state pause die }",
		"after_another_save":     "open early wc close rename early state { setsid exec" + write + "pause die } rename new state",
		"opened_after_its_maker": "open new wc close { setsid exec open data wc write close open new w write close pause die } rename new state",
		"made_by_another": "{ exec open new wc close exit 0 } { setsid exec open data wc write close open new w write close pause die }" +
			" { exec rename new state exit 0 }",
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutFeed(t, func(e *Env, feed bool) {
				watchWithFeed(e, feed, Quick, "collect=dead")
				var holder *player
				var writer int
				whileStopped(e, func() {
					holder = play(e, "open state wc close "+steps+" open last wc write close rename last state pause")
					writer = holder.paused()
					holder.paused()
				})
				outwait(e)
				playToEnd(e, writer)
				allStay(e, "data", "state")
				holder.kill()
				if feed { // which tells of the processes that were gone too
					allGo(e, "data", "state")
				}
			})
		})
	}
}

// A file is renamed over one that is held, and then away, before the watcher looks.
func TestFileThatHasMovedOnStillTakesThePlaceOfTheOneItReplaced(t *testing.T) {
	const write = "open new wc write close "
	for name, steps := range map[string]string{
		"by_one":         write + "rename new state rename state final",
		"by_two":         write + "rename new state { exec rename state final exit 0 }",
		"name_used_anew": write + "rename new state { exec rename state final open state wc close exit 0 }",
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutFeed(t, func(e *Env, feed bool) {
				watchWithFeed(e, feed, Quick, "collect=dead")
				holder := playToPause(e, "open state wc write close pause")
				outwait(e)
				var writer *player
				whileStopped(e, func() { writer = playToPause(e, steps+" pause") })
				outwait(e)
				writer.kill()
				allStay(e, "final")
				holder.kill()
				if feed {
					allGo(e, "final")
				}
			})
		})
	}
}

// A writer's steps and a holder's early ones are seen in time, and the holder's late
// ones are not. Each case leaves data in one set with state.
func TestLateRenamesKeepWhatAMountKeeps(t *testing.T) {
	const replace = "open last wc write close rename last state "
	for name, c := range map[string]struct{ writer, early, late string }{
		"version_seen_in_time": {
			writer: "open data wc write close open new wc write close pause",
			late:   "rename new state " + replace,
		},
		"open_between_merged_renames": {
			writer: "open data wc write close pause",
			early:  "open state wc close",
			late:   "rename state away rename away state { setsid exec open data w close open state w close pause die } " + replace,
		},
	} {
		t.Run(name, func(t *testing.T) {
			Watched(t, func(e *Env) {
				watchWithFeed(e, true, Quick, "collect=dead")
				writer := playToPause(e, c.writer)
				holder := playToPause(e, c.early+" pause "+c.late+"pause")
				outwait(e)
				last := 0
				whileStopped(e, func() {
					e.Must(unix.Kill(holder.cmd.Process.Pid, unix.SIGUSR1))
					for pid := holder.paused(); pid != holder.cmd.Process.Pid; pid = holder.paused() {
						last = pid
					}
				})
				outwait(e)
				writer.kill()
				if last != 0 {
					playToEnd(e, last)
				}
				allStay(e, "data", "state")
				holder.kill()
				allGo(e, "data", "state")
			})
		})
	}
}

func TestPinPassesOnlyToTheFileThatReplacesIt(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick, "collect=dead")
		var makers []*player
		for _, name := range []string{"pinned", "other", "a", "b"} {
			makers = append(makers, playToPause(e, "open "+name+" wc close pause"))
		}
		e.Run(Shmgc, "pin", Path("pinned"))
		whileStopped(e, func() { makers = append(makers, playToPause(e, "rename a pinned rename b other pause")) })
		outwait(e)
		for _, maker := range makers {
			maker.kill()
		}
		allGo(e, "other")
		allStay(e, "pinned")
	})
}

func TestVersionThatWasRemovedUnseenStillJoinsTwoSets(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick, "collect=dead")
		holder := playToPause(e, "open held wc close open state wc close pause")
		outwait(e)
		var writer *player
		whileStopped(e, func() {
			writer = playToPause(e, "open data wc close open new wc close rename new state remove state pause")
		})
		outwait(e)
		writer.kill()
		allStay(e, "data", "held")
		holder.kill()
		allGo(e, "data", "held")
	})
}

func TestFileInADirectoryThatIsGoneStillPassesItsHoldersOn(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick, "collect=dead")
		holder := playToPause(e, "mkdir d open d/state wc close pause")
		outwait(e)
		whileStopped(e, func() {
			e.Output(Session(Command(0, "sh", "-ec", "cd /dev/shm; mv d e; echo >e/new; mv e/new e/state; mv e/state out; rmdir e")))
		})
		allStay(e, "out")
		holder.kill()
		allGo(e, "out")
	})
}
