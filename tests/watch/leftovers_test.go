package watch_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// A resource tracker unlinks a dead program's file just as the daemon learns of that death.
func TestResourceTrackerEndsNoWorker(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		for round := range Fewer(100) {
			killAndUnlink(e, Shm, numbered(fmt.Sprint("psm", round, "-"), 4))
		}
		outwait(e)
		e.Equal("restarts", e.Status().WorkerRestarts, 0)
	})
}

// killAndUnlink has a program make each segment, and then does as a resource tracker does.
func killAndUnlink(e *Env, dir string, names []string, wrapper ...string) {
	var makers []*player
	for _, name := range names {
		makers = append(makers, play(e, makeSegment(name)+"sleep 5 pause", wrapper...))
	}
	for _, maker := range makers {
		maker.paused()
	}
	for i, maker := range makers {
		maker.kill()
		_ = unix.Unlink(dir + "/" + names[i]) // or else the daemon was first
	}
}

// immutableFlag is FS_IMMUTABLE_FL, which chattr +i sets.
const immutableFlag = 0x10

func TestRemovalThatFailsSaysWhy(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkdir behind; mount --bind /dev/shm behind") // a mount does not pass chattr on
		e.Unhurried = true
		e.Mount(Quick, "collect=dead")
		maker, chattr := playToPause(e, makeSegment("frozen")+"pause"), e.Actor()
		fd := chattr.Do("open", Scratch+"/behind/frozen", unix.O_RDONLY)
		chattr.Do("set_flags", fd, immutableFlag)
		outwait(e)
		chattr.Kill()
		maker.kill()
		cause := regexp.MustCompile("immutable|not permitted")
		e.Await("ls says why it stays", func() bool { return cause.MatchString(e.Entry("frozen").Reason) })
		for range 3 { // whoever comes and goes has the daemon try again
			playToPause(e, "open frozen r sleep 20 pause").kill()
			allStay(e, "frozen")
		}
		var complaints []string
		for line := range strings.Lines(e.Log()) {
			if strings.Contains(line, "frozen") && cause.MatchString(line) {
				complaints = append(complaints, line)
			}
		}
		e.Equal(fmt.Sprint("complaints in ", complaints), len(complaints), 1)
	}, Passthrough, Cached)
}

func TestSemaphoreThatIsMadeAgainAtOnceIsCollected(t *testing.T) {
	withAndWithoutFeed(t, func(e *Env, feed bool) {
		watchWithFeed(e, feed, Quick, "collect=dead")
		makeTwice := func(name string) *player {
			return playToPause(e, fmt.Sprintf("sem %s remove sem.%[1]s sem %[1]s pause", name))
		}
		makers := []*player{makeTwice("soon")}
		whileStopped(e, func() { makers = append(makers, makeTwice("late")) })
		allStay(e, "sem.soon", "sem.late")
		for _, maker := range makers {
			maker.kill()
		}
		allGo(e, "sem.soon", "sem.late")
	})
}
