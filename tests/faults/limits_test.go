package faults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/history"
	. "shmgc/tests/harness"
)

func TestExactlyOneWinsEachName(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		const racers, names = 1000, 10
		var all []*Actor
		for range racers {
			all = append(all, e.Launch(Command(0, StaticActor)))
		}
		for _, a := range all {
			a.Answer()
		}
		// While the worker is stopped they all pile up, and then start together.
		worker := e.Status().WorkerPID
		e.Must(unix.Kill(worker, unix.SIGSTOP))
		for i, a := range all {
			for n := range names {
				a.Say("shm_open", fmt.Sprint("prize", (i+n)%names), Exclusive, 0o600)
			}
		}
		e.Must(unix.Kill(worker, unix.SIGCONT))
		winners := make([]int, names)
		for i, a := range all {
			for n := range names {
				if _, errno := a.Answer(); errno == 0 {
					winners[(i+n)%names]++
				} else if errno != unix.EEXIST {
					e.Fatal(errno)
				}
			}
		}
		e.Equal("winners", winners, []int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1})
	})
}

func TestOneUserCannotUseUpTheDescriptors(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		passthrough := map[string]string{Passthrough: "auto", Cached: "off"}[e.Way]
		e.Sh("ulimit -n 200; shmgc mount -o " + Quick + ",passthrough=" + passthrough)
		var hogs []*Actor
		var names []string
		for i := range 250 {
			hogs, names = append(hogs, e.ActorOf(Alice)), append(names, fmt.Sprint("hog", i))
			hogs[i].Make(names[i], 4096)
		}
		bob := e.ActorOf(Bob)
		bob.Make("his", 4096)
		bob.Kill()
		e.Collected("his")
		e.Kept(names...)
		for _, hog := range hogs {
			hog.Kill()
		}
		e.Collected("hog0")
		last := e.Entry("hog249")
		e.Equal("past the limit", []string{last.State, last.Reason}, []string{"kept", "a holder could not be identified or watched"})
		e.Contains(strings.Join(e.Status().Warnings, "\n"), "limit on open files")
	}, Passthrough, Cached)
}

func TestDaemonKeepsNothingForTheDead(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		e.Actor().Make("long-lived", 4096)
		usage := func() string {
			status := e.Status()
			fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", status.WorkerPID))
			cached := 0 // the files that say what a thread is doing; at most 32
			for _, fd := range fds {
				if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", status.WorkerPID, fd.Name())); strings.HasSuffix(target, "/syscall") {
					cached++
				}
			}
			return fmt.Sprint(status.Holders, " holders and ", len(fds)-cached, " descriptors")
		}
		before := usage()
		e.Output(Session(Command(0, "sh", "-ec", "for i in $(seq 500); do cat /dev/shm/long-lived >/dev/null; touch /dev/shm/f$i; done")))
		e.Await("it is back at "+before, func() bool { return usage() == before && len(e.Names()) == 1 })
	})
}

func TestNewestNamesAreRememberedAndOldEventsCounted(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		const extra = 100
		for i := range gc.MaxRemembered + extra {
			name := Path(fmt.Sprint(i))
			e.Must(unix.Mknod(name, unix.S_IFIFO, 0))
			e.Must(unix.Unlink(name))
		}
		e.KillWorker()
		e.Equal("a name that is too old", unix.Unlink(Path(fmt.Sprint(extra-1))), unix.ENOENT)
		for i := range history.MaxEvents + 7 {
			e.Must(unix.Unlink(Path(fmt.Sprint(extra + i))))
		}
		e.Equal("events kept and lost", []any{len(e.Events(control.EventForgive)), e.Events(control.EventLost)[0].Lost}, []int{history.MaxEvents, 7})
		e.AwaitText(e.Log, "events left out of the log")
		if lines := strings.Count(e.Log(), "\n"); lines > history.MaxEvents/4 {
			e.Fatalf("the log has %d lines", lines)
		}
	})
}
