package watch_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// The tests here aim at the moment in which a watcher has set a name aside.

// inodeAt returns the inode number of a name in /dev/shm, or 0.
func inodeAt(name string) uint64 {
	var st unix.Stat_t
	_ = unix.Lstat(Path(name), &st)
	return st.Ino
}

// leakOrphan leaves a file that a watcher with the feed collects, however late it looks.
func leakOrphan(e *Env, name string) {
	playToPause(e, "remove "+name+" open "+name+" rwcn size map pause").kill()
}

// Nothing keeps a restart from taking a name between the daemon's last look and its
// rename. But the daemon can check what it has renamed, and put that back at once.
func TestRestartKeepsTheNameThatItTakesFromAnOrphan(t *testing.T) {
	restarts := map[string]string{
		"unlink": "remove name open name rwcn size map close pause",
		"rename": "open new rwcn size map close rename new name pause",
	}
	for way, restart := range restarts {
		t.Run("watch_"+way, func(t *testing.T) {
			Watched(t, func(e *Env) {
				trap := setTrap(e)
				watchWithFeed(e, true, "grace=0", "collect=dead")
				restartAtSetAside(e, trap, restart, func() { leakOrphan(e, "name") })
			})
		})
		t.Run("sweep_"+way, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				sweep := new(exec.Cmd)
				restartAtSetAside(e, setTrap(e), restart, func() {
					_ = sweep.Wait() // that of the last try, if any
					leakOrphan(e, "name")
					sweep = Command(0, Shmgc, "sweep", "--delete", "--older-than", "0s")
					e.Must(sweep.Start())
				})
			})
		})
	}
}

func restartAtSetAside(e *Env, trap *trap, restart string, startRemoval func()) {
	// A name that is only put back after the wait for stragglers is gone for at least this long.
	stragglerTime := Slow(10 * time.Millisecond)
	shortest := time.Hour
	for try := 0; try < 30 && shortest >= stragglerTime; try++ {
		rename := trap.catch(beforeSetAside, startRemoval)
		restarted := playToPause(e, restart)
		newFile, start := inodeAt("name"), time.Now()
		awaitRename(e, func() { trap.release(rename) })
		e.Await("the new file has its name", func() bool { return inodeAt("name") == newFile })
		shortest = min(shortest, time.Since(start))
		e.Await("no name is set aside", func() bool { return len(aliasesLeft(e)) == 0 })
		e.Equal("the file at the name", inodeAt("name"), newFile)
		e.Must(unix.Unlink(Path("name")))
		restarted.kill()
	}
	if shortest >= stragglerTime {
		e.Fatalf("a peer of the restarted program would not have found its file for %v or more", shortest)
	}
}

// awaitRename runs cause, and returns when a file in /dev/shm has been renamed.
func awaitRename(e *Env, cause func()) {
	notify, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	e.Must(err)
	e.Cleanup(func() { unix.Close(notify) }) // which takes milliseconds
	_, err = unix.InotifyAddWatch(notify, Shm, unix.IN_MOVED_TO)
	e.Must(err)
	cause()
	e.Await("a file is renamed", func() bool {
		size, _ := unix.Read(notify, make([]byte, 4096))
		return size > 0
	})
}

// atSetAside starts a watcher, and holds it when it is about to unlink the alias of "orphan".
func atSetAside(e *Env) (daemon control.Status, alias string) {
	trap := setTrap(e)
	watchWithFeed(e, true, Quick, "collect=dead")
	daemon = e.Status()
	return daemon, trap.catch(beforeUnlink, func() { leakOrphan(e, "orphan") }).name()
}

// eachHandover runs test with a worker that is held by atSetAside, for each way to replace that.
func eachHandover(t *testing.T, test func(e *Env, alias string, handOver func())) {
	t.Parallel()
	for way, signal := range map[string]func(control.Status) error{
		"kill":   func(daemon control.Status) error { return unix.Kill(daemon.WorkerPID, unix.SIGKILL) },
		"reload": func(daemon control.Status) error { return unix.Kill(daemon.SupervisorPID, unix.SIGHUP) },
	} {
		t.Run(way, func(t *testing.T) {
			Watched(t, func(e *Env) {
				daemon, alias := atSetAside(e)
				test(e, alias, func() {
					e.Must(signal(daemon))
					e.Dead(daemon.WorkerPID)
				})
			})
		})
	}
}

func TestSuccessorReportsTheRealNameOfWhatWasSetAside(t *testing.T) {
	eachHandover(t, func(e *Env, _ string, handOver func()) {
		handOver()
		e.Await("nothing is left", func() bool { return len(e.Names()) == 0 })
		var names []string
		for _, event := range e.Events(control.EventCollect) {
			names = append(names, event.Exact())
		}
		e.Equal("what the events name", names, []string{"orphan"})
	})
}

func TestSuccessorGivesItsNameBackToAFileThatWasOpened(t *testing.T) {
	eachHandover(t, func(e *Env, alias string, handOver func()) {
		file := inodeAt(alias)
		// This stands for an open that had looked the real name up already. It waits for the lease.
		straggler := play(e, "open "+alias+" rw pause")
		e.Await("the open has arrived", func() bool {
			locks, _ := os.ReadFile("/proc/locks")
			return regexp.MustCompile(fmt.Sprintf(`BREAKER +\w+ +%d `, straggler.cmd.Process.Pid)).Match(locks)
		})
		handOver()
		straggler.paused()
		e.Await("it has its name back", func() bool { return inodeAt("orphan") == file })
		allStay(e, "orphan")
		straggler.kill()
		allGo(e, "orphan")
	})
}

func TestNoAliasOutlivesARestart(t *testing.T) {
	for way, signal := range map[string]unix.Signal{"stopped": unix.SIGTERM, "killed": unix.SIGKILL} {
		t.Run(way, func(t *testing.T) {
			Watched(t, func(e *Env) {
				daemon, _ := atSetAside(e)
				e.Stop(daemon.SupervisorPID) // or else it replaces the worker
				e.Must(unix.Kill(daemon.WorkerPID, unix.SIGKILL))
				e.Must(unix.Kill(daemon.SupervisorPID, signal))
				_ = unix.Kill(daemon.SupervisorPID, unix.SIGCONT) // unless it is dead
				e.Dead(daemon.SupervisorPID)
				e.Dead(daemon.WorkerPID)
				watchWithFeed(e, true, Quick, "collect=dead")
				e.Await("no name is set aside", func() bool { return len(aliasesLeft(e)) == 0 })
			})
		})
	}
}

// An alias matches no pattern that the real name does.
func TestScratchThatIsSetAsideStillGoes(t *testing.T) {
	Watched(t, func(e *Env) {
		watchWithFeed(e, true, Quick, "scratch=spill")
		e.Must(play(e, "open spill wc write exit 0").cmd.Wait())
		e.Await("nothing is left", func() bool { return len(e.Names()) == 0 })
	})
}

func TestRestartThatFindsAPartOfItsSetGetsTheRest(t *testing.T) {
	Watched(t, func(e *Env) {
		trap := setTrap(e)
		watchWithFeed(e, true, Quick, "collect=dead")
		newest := trap.catch(beforeSetAside, func() {
			playToPause(e, "open data wc write open index wc write open lock wc write pause").kill()
		})
		next := trap.catch(beforeSetAside, func() { trap.release(newest) })
		restarted := play(e, "open lock wcn open data r pause")
		e.AwaitText(func() string { return e.Run("cat", "/proc/locks") }, "BREAKING")
		trap.release(next)
		restarted.paused()
		allStay(e, "data", "index", "lock")
	})
}
