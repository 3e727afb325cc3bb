package watch_test

import (
	"testing"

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
