package watch_test

import (
	"testing"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestSweepAllTakesWhatIsOlderThanTheWatcher(t *testing.T) {
	Isolated(t, func(e *Env) {
		const fill = ownShm + "; mkdir /dev/shm/set; touch /dev/shm/old /dev/shm/set/a /dev/shm/set/b"
		one := startContainer(e, "one", fill+"; touch /dev/shm/bound other; mount --bind other /dev/shm/bound")
		two := startContainer(e, "two", fill+"; exec 7</dev/shm/set/b")
		out := startContainer(e, "out", fill, "SHMGC_WATCH=off")
		e.Sh("touch /dev/shm/old")
		watchAll(e)
		one.Make("new", 4096)
		sweep := []string{Shmgc, "sweep", "--older-than=0"}
		e.Fails(Command(Alice, append(sweep, "--all")...), 1, "only root may sweep")
		e.Contains(e.Run(append(sweep, "--all")...), "Would remove 5 files", "[one] old", "stays with its set: set/b", "made under watch")
		e.Contains(e.Run(append(sweep, "--delete")...), "Removed 1 file")
		e.Contains(e.Run(append(sweep, "--delete", one.shm()+"/set")...), "Removed 2 files")
		e.Contains(e.Run(append(sweep, "--delete", "--all")...), "Removed 2 files")
		e.Equal("gone", []bool{Exists("old"), one.has("old"), one.has("set/a"), two.has("old")}, []bool{false, false, false, false})
		e.Equal("left", []bool{one.has("new"), one.has("bound"), two.has("set/a"), out.has("old")}, []bool{true, true, true, true})
		e.Contains(e.Run(Shmgc, "events", "--state", control.EventSweep), "[two] old")
	})
}
