package faults_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestDeadMountIsReplaced(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		address := a.Make("data", 4096)
		a.Do("write", a.Do("shm_open", "written", Exclusive, 0o600), 5000)
		status := e.Status()
		e.Stop(status.WorkerPID) // or else it would replace the supervisor
		for _, pid := range []int{status.SupervisorPID, status.WorkerPID} {
			e.Must(unix.Kill(pid, unix.SIGKILL))
			e.Dead(pid)
		}
		e.Fails(Command(0, Shmgc, "ls"), 1, "the daemon of this mount is gone")
		e.Contains(e.Try(Command(0, Shmgc, "doctor")).Out, "dead shmgc mount")
		e.Equal("the mapping", a.Do("peek", address), a.PID)

		e.Mount(Quick)
		e.Equal("size", e.Entry("written").Size, 5000)
		if status.Passthrough {
			a.Do("poke", address, 11)
			e.Equal("contents", a.Do("peek", a.Attach("data")), 11)
		}
		a.Kill()
		e.Kept("data", "written")
	})
}

func TestSIGTERMHandsTheTmpfsBack(t *testing.T) {
	EachPath(t, func(e *Env) {
		for round, pid := range []func(control.Status) int{
			func(s control.Status) int { return s.SupervisorPID },
			func(s control.Status) int { return s.WorkerPID },
		} {
			e.Mount(Quick)
			a, name := e.Actor(), fmt.Sprint("data", round)
			address := a.Make(name, 4096)
			status := e.Status()
			e.Must(unix.Kill(pid(status), unix.SIGTERM))
			e.Dead(status.SupervisorPID)
			e.Equal("type", e.FSType(Shm), "tmpfs")
			e.Equal("the mapping", a.Do("peek", address), a.PID)
			e.Equal("the file", a.Do("peek", a.Attach(name)), a.PID)
		}
	})
}

func TestUnmountWithProgramsRunning(t *testing.T) {
	Isolated(t, func(e *Env) {
		daemon := Command(0, Shmgc, "mount", "-f")
		e.AwaitText(e.Background(daemon), "mounted")
		a := e.Actor()
		fd := a.Do("shm_open", "data", Exclusive, 0o600)
		e.Equal("umount", unix.Unmount(Shm, 0), unix.EBUSY)
		e.Must(unix.Unmount(Shm, unix.MNT_DETACH))
		a.Do("ftruncate", fd, 100)
		e.Equal("size on the tmpfs", e.Sh("stat -c %s /dev/shm/data"), "100\n")
		a.Do("close", fd)
		e.Must(daemon.Wait())
	})
}

func TestNothingBecomesUnkillable(t *testing.T) {
	EachPath(t, func(e *Env) {
		for range 10 {
			e.Mount("grace=0")
			status := e.Status()
			var pids []int
			for i := range 3 {
				client := Command(0, "sh", "-c", fmt.Sprintf("while :; do echo x >/dev/shm/f; touch /dev/shm/g%d; rm -f /dev/shm/f; done", i))
				e.Background(client)
				pids = append(pids, client.Process.Pid)
			}
			time.Sleep(rand.N(30 * time.Millisecond))
			pids = append(pids, status.SupervisorPID, status.WorkerPID)
			rand.Shuffle(len(pids), func(i, j int) { pids[i], pids[j] = pids[j], pids[i] })
			for _, pid := range pids {
				e.Must(unix.Kill(pid, unix.SIGKILL))
			}
			e.Await("no daemon is left", func() bool {
				for _, pid := range Daemons() { // a successor may have started in between
					_ = unix.Kill(pid, unix.SIGKILL)
				}
				return len(Daemons()) == 0 && control.Ping(Shm) != nil
			})
			for _, pid := range pids {
				e.Dead(pid)
			}
		}
	}, Passthrough, Cached)
}
