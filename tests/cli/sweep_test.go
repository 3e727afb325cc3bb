package cli_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

var sweepAll = []string{Shmgc, "sweep", "--delete", "--older-than=0"}

// pinnedSegment leaves a segment that only its pin at dir protects.
func pinnedSegment(e *Env, dir string) string {
	a := e.Shimmed(0, "SHMGC_DIR="+dir)
	name := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
	e.Run(Shmgc, "pin", "--dir", dir, name)
	a.Kill()
	return name
}

func TestSweepAsksAMountWhereverItIs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(os.Mkdir("elsewhere", 0o755))
		e.Run(Shmgc, "mount", "elsewhere")
		pinned := pinnedSegment(e, Scratch+"/elsewhere")
		e.Run("ipcmk", "-M", "4096")
		e.Contains(e.Run(sweepAll...), "Removed 1 segment", "tracked by a shmgc mount")

		e.Leak("file")
		e.Fails(Command(0, append([]string{"env", "SHMGC_DIR=/typo"}, sweepAll...)...), 1, "SHMGC_DIR: /typo", "--no-sysv")
		var status struct {
			Supervisor int `json:"supervisor_pid"`
			Worker     int `json:"worker_pid"`
		}
		e.JSON(0, &status, "status", "elsewhere")
		e.Stop(status.Worker) // or it starts another supervisor
		e.Must(unix.Kill(status.Supervisor, unix.SIGKILL))
		e.Must(unix.Kill(status.Worker, unix.SIGKILL))
		e.Dead(status.Worker)
		e.Fails(Command(0, sweepAll...), 1, "the daemon of this mount is gone")
		e.Equal("left", []bool{Exists(pinned), Exists("file")}, []bool{true, true})
		e.Contains(e.Run(append(sweepAll, "--no-sysv")...), "Removed 1 file")
	})
}

func TestSweepFromAnOlderNamespaceFindsTheDaemon(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkdir /dev/shm/dir; mkdir -m 777 other")
		cmd := Command(0, ActorProgram)
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNS
		older := []string{"nsenter", "-t", fmt.Sprint(e.Start(cmd).PID), "-m"}
		blind := append(older[:len(older):len(older)], "unshare", "-pf", "--mount-proc")
		e.Mount()
		holder := e.Actor()
		holder.Do("munmap", holder.Make("dir/held", 4096), 4096)
		pinned := pinnedSegment(e, Shm)
		sweep := func(uid int, from []string, dir string) *exec.Cmd {
			return Command(0, slices.Concat(from, []string{"setpriv", fmt.Sprint("--reuid=", uid)}, sweepAll, []string{dir})...)
		}
		for _, from := range [][]string{older, blind} {
			e.Fails(sweep(0, from, Shm), 1, "a shmgc mount serves this tmpfs")
			e.Fails(sweep(Alice, from, Path("dir")), 1, "a shmgc mount serves this tmpfs")
		}
		e.Contains(e.Output(sweep(0, older, Scratch+"/other")), "tracked by a shmgc mount")
		e.KillWorker()
		e.Fails(sweep(0, blind, Scratch+"/other"), 1, "cannot be reached from here")
		e.Kept("dir/held", pinned)

		e.Run("umount", Shm)
		e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
		e.Contains(e.Output(sweep(0, older, Shm)), "Removed 1 file and 1 segment")
	})
}

// An O_PATH descriptor stands for an open that has looked its name up, and goes
// on to open it only once the sweep has taken the name away.
func TestSweepGivesWayToAnOpenThatIsUnderWay(t *testing.T) {
	Isolated(t, func(e *Env) {
		for gaveWay := false; !gaveWay; {
			e.Leak("file")
			lookedUp, err := unix.Open(Path("file"), unix.O_PATH|unix.O_CLOEXEC, 0)
			e.Must(err)
			sweep := Command(0, sweepAll...)
			printed := e.Background(sweep)
			e.Await("the name is gone", func() bool { return !Exists("file") })
			opened, err := os.Open(proc.FDPath(lookedUp))
			e.Must(err)
			e.Must(sweep.Wait())
			gaveWay = strings.Contains(printed(), "was used during the sweep")
			e.Equal("names", e.Names(), map[bool][]string{true: {"file"}}[gaveWay])
			e.Must(errors.Join(opened.Close(), unix.Close(lookedUp)))
		}
	})
}
