package sandbox_test

import (
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func TestDemoNeedsNeitherRootNorFUSE(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.ReplaceFuse(0o600)
		r := e.Try(Command(Alice, Shmgc, "demo"))
		e.Equal("result of\n"+r.Out, []any{r.Code, r.Err, strings.Count(r.Out, "0 files  0 segments")}, []any{0, "", 8})
		e.Contains(r.Out, "6 files  6 segments   54 MiB", "FAILED: no space left on device", "On tmpfs start 7 failed")
		nothingLeft(e)

		e.Sh("mkdir alone; cp " + Shmgc + " alone")
		e.Fails(Command(Alice, "alone/shmgc", "demo"), 1, "/dev/fuse", "libshmgc.so")
		e.Fails(Command(Alice, "env", "PATH=/missing", Shmgc, "demo"), 1, "needs sh")
		nothingLeft(e)
	})
}

// The node's watcher would keep what fallocate and ipcmk make, since they exit with 0.
func TestDemoIsNotLeftToANodesWatcher(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.ReplaceFuse(0o600)
		e.Watch("--all")
		e.Contains(e.Output(Command(Alice, Shmgc, "demo")), "nothing is left")
	})
}
