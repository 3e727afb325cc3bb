package watch_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control/presence"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// announceAs leaves a user's process with the locks of a daemon that serves and watches /dev/shm, and tracks segments here.
func announceAs(e *Env, uid int, path string) {
	var st unix.Statfs_t
	e.Must(unix.Statfs(Shm, &st))
	file, err := os.Open(path)
	e.Must(err)
	defer file.Close()
	locks := presence.Announcer(file.Fd())
	e.Must(locks.Serve())
	e.Must(locks.Watch(mounts.FilesystemID(&st)))
	e.Must(locks.Track(proc.NamespaceInode(os.Getpid(), "ipc")))
	cmd := Command(uid, "unshare", "--map-root-user", ActorProgram)
	cmd.ExtraFiles = []*os.File{file}
	e.Start(cmd)
}

func TestUsersLocksAreNoAnnouncement(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Output(Command(Alice, "touch", Path("own"), "elsewhere"))
		for _, path := range []string{Shm, Path("own"), "elsewhere"} {
			announceAs(e, Alice, path)
		}
		e.Run(Shmgc, "sweep")
		e.Watch(Shm, Quick, "collect=dead")
		segment := e.Actor()
		id := segment.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		e.Await("the segment is seen", func() bool { return e.Status().Segments.Held.Count == 1 })
		segment.Kill()
		e.Collected(Segment(id))
		e.Run(Shmgc, "watch", "--stop")
		e.Run(Shmgc, "mount")
	})
}

func TestUsersLookalikeIsNoWorker(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("cp $(command -v sh) shmgc; echo 'exec 5</dev/shm; echo $$; read line' >__worker")
		e.Start(Command(Alice, "./shmgc", "__worker", Shm))
		e.Run(Shmgc, "sweep")
		e.Watch(Shm)
	})
}

func TestUsersSandboxIsBelieved(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.OpenFuseToAll()
		job := e.Start(Command(Alice, Shmgc, "run", "--cached", "--", ActorProgram))
		job.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		e.Await("a mount is known to track its segments", func() bool {
			daemons, err := presence.Find()
			e.Must(err)
			return slices.ContainsFunc(slices.Collect(maps.Values(daemons)), func(d presence.Daemon) bool {
				return d.IsMount() && d.Tracks(proc.NamespaceInode(job.PID, "ipc"))
			})
		})
	})
}

// Its locks show there, and its processes do not.
func TestDaemonOutsideThePIDNamespaceIsBelieved(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm)
		e.Fails(Command(0, "unshare", "--pid", "--fork", "--mount-proc", Shmgc, "mount"), 1, "shmgc watch serves this tmpfs")
	})
}

func TestUserMayAnnounceTheirOwnTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh(fmt.Sprint("mkdir own; mount -t tmpfs -o uid=", Alice, " own own"))
		announceAs(e, Alice, "own")
		e.Fails(Command(0, Shmgc, "watch", "own"), 1, "a shmgc mount serves this tmpfs")
		e.Watch(Shm)
	})
}
