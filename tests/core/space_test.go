package core_test

import (
	"fmt"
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
	}, Job)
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

// killedJob leaves so many MiB in orphans of 8 MiB each.
func killedJob(e *Env, mib int) {
	job := e.Actor()
	for i := range mib / 8 {
		job.Do("fallocate", job.Do("shm_open", fmt.Sprint("old", i), Exclusive, 0o600), 8<<20)
	}
	job.Kill()
}

func TestSpaceThatStatfsPromisesIsThere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		orphaned, files int
		sized           bool
	}{"write": {48, 6, false}, "one-write": {48, 1, false}, "touch": {48, 6, true}, "touch-beside-few": {24, 6, true}} {
		t.Run(name, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount("size=64m", "grace=1h")
				killedJob(e, c.orphaned)
				e.Equal("available", available(e), 64<<20)
				job, size := e.Actor(), 48<<20/c.files
				var fds []int
				for i := range c.files {
					fds = append(fds, job.Do("shm_open", fmt.Sprint("new", i), Exclusive, 0o600))
					if c.sized {
						job.Do("ftruncate", fds[i], size)
					}
				}
				for _, fd := range fds {
					if c.sized {
						job.Do("touch", job.Do("mmap", fd, size), size)
					} else {
						job.Do("write", fd, size)
					}
				}
			}, Passthrough, Cached)
		})
	}
}

func TestOrphansMakeWayForAFileThatGrows(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=64m", "grace=1h")
		logger := e.Actor()
		fd := logger.Do("open", Path("log"), Exclusive, 0o600)
		killedJob(e, 24)
		e.Leak("small")
		logger.Do("write", fd, 8<<20)
		e.Equal("files while there is room", len(e.Names()), 5)
		logger.Do("write", fd, 24<<20)
		if e.Status().Passthrough { // where the daemon is not told of writes
			e.Await("orphans have made way", func() bool { return e.Status().Free >= 24<<20 })
		}
		logger.Do("write", fd, 20<<20)
		e.Equal("the small orphan is left", Exists("small"), true)
	}, Passthrough, Cached)
}

func TestEmptyOrphansHideNoLargeOne(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=64m", "grace=1h")
		a := login(e)
		for i := range 1100 {
			a.Do("close", a.Do("open", Path(fmt.Sprint(i)), Exclusive, 0o600))
		}
		a.Kill()
		next, last := e.Actor(), e.Actor()
		fd := next.Do("shm_open", "next", Exclusive, 0o600)
		last.Do("fallocate", last.Do("shm_open", "large", Exclusive, 0o600), 48<<20)
		last.Kill()
		next.Do("fallocate", fd, 48<<20)
		e.Equal("files", len(e.Names()), 1101)
	}, Passthrough, Cached)
}

func TestLiveResize(t *testing.T) {
	t.Parallel()
	for store, options := range map[string]string{"covered": Quick, "private": "size=4m"} {
		t.Run(store, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount(options)
				a := e.Actor()
				fd := a.Do("shm_open", "file", Exclusive, 0o600)
				e.Run(Shmgc, "mount", "-o", "remount,size=8M")
				a.Do("fallocate", fd, 6<<20)
				e.Fails(Command(0, Shmgc, "mount", "-o", "remount,size=1m,dry_run"), 1, "no less than is in use (6.0 MiB now)")
				e.KillWorker()
				status := e.Status()
				e.Equal("size, what is left, and dry_run", []any{status.Size, available(e), status.DryRun}, []any{8 << 20, 2 << 20, false})
			})
		})
	}
}
