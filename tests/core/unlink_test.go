package core_test

import (
	"fmt"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestUnlinkOfARemovedNameSucceeds(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		owner, cleaner := e.Actor(), e.Actor()
		address := owner.Make("ucx", 4096)
		cleaner.Do("unlink", Path("ucx"))
		owner.Do("shm_unlink", "/ucx")
		e.Equal("the mapping", owner.Do("peek", address), owner.PID)
		if e.Way != Job { // whose watcher is not told who unlinks
			held := e.Events(control.EventUnlinkHeld)[0]
			e.Equal("who removed whose file", []int{held.By.PID, held.LastHolder.PID}, []int{cleaner.PID, owner.PID})
		}
		e.Equal("who was forgiven", e.Events(control.EventForgive)[0].By.PID, owner.PID)

		e.Leak("collected")
		e.Collected("collected")
		owner.Do("threads", 1, "shm_unlink", "/collected")
		owner.Fails(unix.ENOENT, "shm_unlink", "/never-existed")
	}, Job)
}

func TestRemovedNameIsAbsentForEveryOtherCall(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		a := e.Actor()
		a.Make("other", 4096)
		a.Make("gone", 4096)
		a.Do("unlink", Path("gone"))
		a.Do("unlink", Path("gone"))
		a.Fails(unix.ENOENT, "device", Path("gone"))
		a.Fails(unix.ENOENT, "open", Path("gone"), unix.O_RDWR)
		a.Fails(unix.ENOENT, "rename", Path("gone"), Path("x"))
		a.Fails(unix.ENOENT, "unlink", Path("gone/below"))
		e.Equal("rmdir", unix.Rmdir(Path("gone")), unix.ENOENT)
		e.Equal("readdir", e.Names(), []string{"other"})
		a.Make("gone", 4096)
	}, Job)
}

// Boost.Interprocess spins if O_EXCL finds a name that open does not.
func TestNobodySeesAnothersGhost(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		var group sync.WaitGroup
		for i := range 200 {
			name := Path(fmt.Sprint("name", i))
			e.Must(unix.Mknod(name, unix.S_IFREG|0o600, 0))
			e.Must(unix.Unlink(name))
			for range 3 {
				group.Go(func() {
					if err := unix.Unlink(name); err != nil {
						e.Errorf("unlink: %v", err)
					}
				})
				group.Go(func() {
					if err := unix.Stat(name, new(unix.Stat_t)); err != unix.ENOENT {
						e.Errorf("stat: %v", err)
					}
				})
			}
			group.Wait()
		}
	})
}

func TestForgivenessNeedsTheRightToRemove(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		alice, bob := e.ActorOf(e.User()), e.ActorOf(Bob)
		alice.Make("hers", 4096)
		alice.Do("shm_unlink", "hers")
		if _, errno := bob.Try("unlink", Path("hers")); errno == 0 {
			e.Fatal("Bob was forgiven")
		}
		alice.Do("shm_unlink", "hers")
		e.Actor().Do("shm_unlink", "hers")
	}, Job)
}

func TestUnlinkUntilFailureEnds(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		a := e.Actor()
		a.Make("file", 4096)
		e.Await("unlink fails", func() bool {
			_, errno := a.Try("shm_unlink", "file")
			return errno == unix.ENOENT
		})
	}, Job)
}

func TestUnlinkOptions(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("unlink=strict")
		a := e.Actor()
		a.Make("file", 4096)
		a.Do("shm_unlink", "file")
		a.Fails(unix.ENOENT, "shm_unlink", "file")

		e.Remount("unlink=tolerant,unlink_window=10ms," + Quick)
		a.Make("file", 4096)
		a.Do("shm_unlink", "file")
		e.Kept() // which outlasts the window
		a.Fails(unix.ENOENT, "shm_unlink", "file")
	}, Passthrough, Job)
}

func TestUnlinkedFilesStayUsable(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		owner, peer, receiver := e.Actor(), e.Actor(), e.Actor()
		fd := owner.Do("shm_open", "anonymous", Exclusive, 0o600)
		owner.Do("shm_unlink", "anonymous")
		owner.Do("ftruncate", fd, 8192)
		owner.Do("poke", owner.Do("mmap", fd, 8192), 42)
		e.KillWorker()

		name := fmt.Sprintf("/proc/%d/fd/%d", owner.PID, fd)
		reopened := peer.Do("open", name, unix.O_RDWR)
		e.Equal("contents through /proc", peer.Do("peek", peer.Do("mmap", reopened, 8192)), 42)
		peer.Do("chmod", name, 0o640)

		socket := receiver.Do("bind", "socket")
		owner.Do("send", owner.Do("connect", "socket"), fd)
		owner.Kill()
		peer.Kill()
		e.Kept()
		passed := receiver.Do("receive", socket)
		receiver.Do("fallocate", passed, 16384)
		e.Equal("size", receiver.Do("size", passed), 16384)
		e.Equal("contents", receiver.Do("peek", receiver.Do("mmap", passed, 8192)), 42)
		receiver.Kill()
		e.Await("its space is free", func() bool { return e.Status().Free == e.Status().Size })
	}, Job)
}

func TestUnlinkIsForgivenWhenTheDirectoryIsGoneToo(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		job, stranger := e.ActorOf(e.User()), e.ActorOf(Bob)
		job.Do("mkdir", Path("job"), 0o755)
		job.Do("mkdir", Path("job/rank"), 0o700)
		job.Make("job/top", 4096)
		job.Make("job/rank/segment", 4096)
		e.Run("rm", "-r", Path("job"))
		e.KillWorker()
		job.Do("unlink", Path("job/rank/segment"))
		job.Do("unlink", Shm+"//job/./top")
		e.Equal("event", e.Events(control.EventForgive)[0].Name.Name, "job/rank/segment")
		refusal := unix.EACCES
		if e.Way == Job { // where the kernel's answer stands
			refusal = unix.ENOENT
		}
		stranger.Fails(refusal, "unlink", Path("job/top"))
		for _, name := range []string{"job", "job/rank", "job/never-existed", "job/top/below"} {
			job.Fails(unix.ENOENT, "unlink", Path(name))
			job.Fails(unix.ENOENT, "device", Path(name))
		}
		job.Do("mkdir", Path("job"), 0o755)
		job.Make("job/top", 4096)
	}, Job)
}
