//go:build apps

package apps_test

import (
	"testing"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// A runtime that knows only cgroup v1 leaves its containers in its own v2 cgroup.
func TestContainerOnAHybridNodeIsAHolder(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		runtime, container := e.Cgroup(), e.FreezerCgroup()
		runtime.Actor()
		idle, loader := runtime.Actor(), runtime.Actor()
		container.Add(idle.PID)
		container.Add(loader.PID)
		loader.Make("index", 4096)
		loader.Kill()
		e.KillWorker()
		outlast(e, "index")
		e.Equal("state", e.Entry("index").State, control.StateHeld)
		container.Remove()
		e.Collected("index")
	}, Passthrough, Cached)
}

// outlast is Env.Kept under holders=cgroup, where the test's own cgroup would hold the canaries.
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
