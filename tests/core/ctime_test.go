package core_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestChownThatChangesNothingSetsCtime(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		e.Sh("cd /dev/shm; touch file; mkdir dir; ln -s missing link; chmod 2755 dir")
		for _, name := range []string{"file", "dir", "link"} {
			var before, after unix.Stat_t
			e.Must(unix.Lstat(Path(name), &before))
			e.Await("the ctime of "+name+" moves", func() bool { // the clock may be coarse
				e.Must(unix.Lchown(Path(name), -1, -1))
				e.Must(unix.Lstat(Path(name), &after))
				return after.Ctim != before.Ctim
			})
			e.Equal("mode and mtime of "+name, []any{after.Mode, after.Mtim}, []any{before.Mode, before.Mtim})
		}
	})
}
