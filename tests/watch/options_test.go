package watch_test

import (
	"testing"

	. "shmgc/tests/harness"
)

func TestOneContainerDoesNotChangeTheNodesOptions(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "dry_run")
		before := e.Status()
		for _, dir := range []string{watchedContainer(e, "one").shm(), Shm} {
			for _, args := range [][]string{
				{"watch", dir, "-o", "remount,nodry_run"},
				{"mount", dir, "-o", "remount,nodry_run"},
				{"reload", dir, "-o", "log=" + LogFile},
			} {
				e.Fails(Command(0, append([]string{Shmgc}, args...)...), 1, dir, "one of many", "give --all")
			}
		}
		e.Equal("options and worker", []any{e.Status().Options, e.Status().WorkerPID}, []any{before.Options, before.WorkerPID})

		e.Run(Shmgc, "watch", "--all", "-o", "remount,nodry_run")
		e.Equal("the dry run after --all", e.Status().DryRun, false)
		e.Run(Shmgc, "watch", "-o", "remount,dry_run")
		e.Equal("the dry run when no directory is named", e.Status().DryRun, true)
	})
}
