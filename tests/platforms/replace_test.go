//go:build platforms

package platforms_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// missesNothing replaces the watcher by a command, while programs make and open
// segments in the /dev/shm of a process. actor is the program's path there.
func missesNothing(e *Env, pid int, actor string, replace *exec.Cmd) {
	e.Helper()
	awaitWatched(e, pid)
	shm := proc.Path(pid, "root/dev/shm")
	enter := func() *Actor {
		return e.Start(Session(Command(0, "nsenter", "--mount", "--target", fmt.Sprint(pid), actor)))
	}
	sharer, loner, reader := enter(), enter(), enter()
	rounds := 0
	round := func() {
		rounds++
		sharer.Make(fmt.Sprint("shared", rounds), 4096)
		reader.Do("munmap", reader.Attach(fmt.Sprint("shared", rounds)), 4096) // so only the event tells of it
		loner.Make(fmt.Sprint("lone", rounds), 4096)
	}
	round()
	before := status(e, shm)
	e.Background(replace)
	for proc.Alive(replace.Process.Pid) && rounds < 5000 {
		round()
		time.Sleep(10 * time.Millisecond) // or they would fill /dev/shm
	}
	e.Must(replace.Wait())
	after := status(e, shm)
	e.Equal("the supervisor is new", after.SupervisorPID != before.SupervisorPID, true)
	e.Equal("start, feed, warnings", []any{after.Mounted.Equal(before.Mounted), after.ProcessFeed, after.Warnings}, []any{true, before.ProcessFeed, []string{}})
	e.Await("each file is seen to be a segment", func() bool { return status(e, shm).Files.Held.Count == int64(2*rounds) })
	e.Logf("%d files were made meanwhile", 2*rounds)

	count := func(prefix string) (n int) {
		entries, err := os.ReadDir(shm)
		e.Must(err)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				n++
			}
		}
		return n
	}
	sharer.Kill()
	loner.Kill()
	e.Await("the lone files are collected", func() bool { return count("lone") == 0 })
	e.Equal("shared files", count("shared"), rounds)
	reader.Kill()
	e.Await("the shared files are collected", func() bool { return count("") == 0 })
}

func watcherRestarts(e *Env) {
	container := e.Start(Command(0, "unshare", "--mount", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec /test/actor"))
	defer container.Kill()
	missesNothing(e, container.PID, "/test/actor", Command(0, "sh", "-ec", "systemctl restart shmgc-watch; systemctl restart shmgc-watch"))

	s := status(e, control.Everywhere)
	missesNothing(e, container.PID, "/test/actor", Command(0, "sh", "-ec", fmt.Sprintf(`kill -9 %d %d
		until systemctl show -p MainPID shmgc-watch | grep -qvx -e MainPID=0 -e MainPID=%[1]d; do sleep 0.1; done
		systemctl start shmgc-watch`, s.SupervisorPID, s.WorkerPID)))

	e.Run("systemctl", "stop", "shmgc-watch")
	e.Await("systemd holds nothing", func() bool { return e.Run("systemctl", "show", "-P", "NFileDescriptorStore", "shmgc-watch") == "0\n" })
	e.Run("systemctl", "start", "shmgc-watch")
	e.Equal("it starts anew after a stop", status(e, control.Everywhere).Mounted.After(s.Mounted), true)
}
