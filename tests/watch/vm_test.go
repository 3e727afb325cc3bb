//go:build vm

package watch_test

import (
	"slices"
	"testing"

	. "shmgc/tests/harness"
)

// Only the machine's own pid namespace has the process feed, and there watch --all
// sees every process. So this test runs alone, in a virtual machine.
func TestWholeMachineWithTheFeed(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Watch("--all", Quick)
		e.Equal("the feed", e.Status().ProcessFeed, true)
		c := startContainer(e, "app", ownShm)
		e.Await("it is watched", func() bool { return slices.Contains(watched(e), "app") })
		crashing, clean := c.enter(), c.enter()
		watched(e) // so that their opens cannot have come before their execs
		whileStopped(e, func() {
			clean.Make("state", 4096)
			crashing.Make("leak", 4096)
			clean.Exit()
			crashing.Kill()
		})
		c.collected("leak")
		c.leak("canary")
		c.collected("canary")
		e.Equal("what a clean exit left", c.has("state"), true)
	})
}
