package core_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func available(e *Env) int64 {
	var st unix.Statfs_t
	e.Must(unix.Statfs(Shm, &st))
	return int64(st.Bavail) * st.Bsize
}

func TestStatfsIsHonest(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=16M", "grace=1h")
		e.Equal("empty", available(e), 16<<20)
		a, b := e.Actor(), e.Actor()
		a.Do("fallocate", a.Do("shm_open", "file", Exclusive, 0o600), 6<<20)
		e.Equal("with a held file", available(e), 10<<20)
		e.Equal("st_dev", a.Do("device", Path("file")), b.Do("device", Shm))
		a.Kill()
		e.Equal("with an orphan", available(e), 16<<20)
		e.Equal("the orphan", Exists("file"), true)

		fd := b.Do("shm_open", "other", Exclusive, 0o600)
		b.Do("fallocate", fd, 4<<20)
		b.Do("close", fd)
		b.Do("shm_unlink", "other")
		e.Equal("just after an unlink", available(e), 16<<20)
	})
}

func TestFullStoreGivesENOSPC(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=4m", Quick)
		a := e.Actor()
		fd := a.Do("shm_open", "big", Exclusive, 0o600)
		a.Fails(unix.ENOSPC, "fallocate", fd, 5<<20)
		e.Equal("size after the failure", a.Do("size", fd), 0)
		a.Fails(unix.ENOSPC, "write", fd, 5<<20)
		e.Equal("size of what fitted", a.Do("size", fd), 4<<20)
		a.Do("ftruncate", fd, 1<<30) // as on tmpfs, a size alone takes no space
		a.Do("close", fd)
		a.Do("shm_unlink", "big")
		a.Do("write", a.Do("shm_open", "next", Exclusive, 0o600), 4<<20)
	})
}

func TestFallocateIsChargedToTheCaller(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		worker := e.Status().WorkerPID
		container, own := e.MemoryCgroup(64<<20), e.MemoryCgroup(1<<30)
		own.Add(worker)
		a := container.Actor()
		fd := a.Do("shm_open", "pool", Exclusive, 0o600)
		a.Do("fallocate", fd, 32<<20)
		if theirs, ours := container.Usage(), own.Usage(); theirs < 32<<20 || ours > 16<<20 {
			e.Fatalf("the caller's cgroup has %d bytes and the daemon's %d", theirs, ours)
		}
		a.Fails(unix.ENOMEM, "fallocate", fd, 256<<20)
		e.Equal("memory after the failure", e.Entry("pool").Allocated, 32<<20)
		e.Equal("the worker", e.Status().WorkerPID, worker)
	}, Passthrough, Cached)
}
