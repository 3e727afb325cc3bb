package faults_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

var kills = flag.Int("kills", 200, "how often the handover test kills the worker")

// cycle takes one file through every kind of request, and checks each result.
func cycle(name string, fill byte) (err error) {
	step := func(what string, e error) bool {
		if err == nil && e != nil {
			err = fmt.Errorf("%s %s: %w", what, name, e)
		}
		return err == nil
	}
	want, got := bytes.Repeat([]byte{fill}, 10000), make([]byte, 20000)
	check := func(what string, fd int, want []byte) {
		if n, e := unix.Pread(fd, got, 0); step(what, e) && !bytes.Equal(got[:n], want) {
			step(what, fmt.Errorf("wrong bytes: %d of them, starting %v", n, got[:4]))
		}
	}
	fd, e := unix.Open(name, Exclusive|unix.O_CLOEXEC, 0o600)
	if !step("create", e) {
		return err
	}
	defer unix.Close(fd)
	step("truncate", unix.Ftruncate(fd, 4096))
	step("fallocate", unix.Fallocate(fd, 0, 0, 10000))
	mapped, e := unix.Mmap(fd, 0, len(want), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if !step("map", e) {
		return err
	}
	copy(mapped, want[:5000])
	step("unmap", unix.Munmap(mapped))
	_, e = unix.Pwrite(fd, want[5000:], 5000)
	step("write", e)
	step("mkdir", unix.Mkdir(name+".d", 0o700))
	step("link", unix.Link(name, name+".d/link"))
	step("symlink", unix.Symlink("link", name+".d/sym"))
	step("exchange", unix.Renameat2(unix.AT_FDCWD, name, unix.AT_FDCWD, name+".d/sym", unix.RENAME_EXCHANGE))
	step("rename", unix.Renameat2(unix.AT_FDCWD, name+".d/sym", unix.AT_FDCWD, name+".new", unix.RENAME_NOREPLACE))
	again, e := unix.Open(name+".new", unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if step("open", e) {
		check("read", again, want)
		unix.Close(again)
	}
	step("replace", unix.Rename(name+".new", name))
	step("unlink", unix.Unlink(name+".d/link"))
	step("rmdir", unix.Rmdir(name+".d"))
	step("unlink", unix.Unlink(name))
	step("unlink again", unix.Unlink(name))
	if e := unix.Stat(name, new(unix.Stat_t)); !errors.Is(e, unix.ENOENT) {
		step("stat", fmt.Errorf("got %w for a removed name", e))
	}
	step("truncate unlinked", unix.Ftruncate(fd, 6000))
	check("read unlinked", fd, want[:6000])
	return err
}

// load runs cycles until the returned function is called, which returns their number.
func load(e *Env) (stop func() int64) {
	var group sync.WaitGroup
	var done atomic.Bool
	var cycles atomic.Int64
	for client := range 4 {
		group.Go(func() {
			for n := 0; !done.Load(); n++ {
				if err := cycle(Path(fmt.Sprint("load-", client, "-", n%3)), byte(n+1)); err != nil {
					e.Error(err)
					return
				}
				cycles.Add(1)
			}
		})
	}
	return func() int64 {
		done.Store(true)
		group.Wait()
		return cycles.Load()
	}
}

func TestClientsNeverNoticeKilledWorkers(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		stop := load(e)
		for i := 0; i < *kills && !e.Failed(); i++ {
			time.Sleep(rand.N(5 * time.Millisecond))
			e.KillWorker()
		}
		e.Logf("%d cycles", stop())
		e.Equal("restarts", e.Status().WorkerRestarts, *kills)
		e.Equal("files", e.Names(), []string{})
		e.Await("all space is free", func() bool { return e.Status().Free == e.Status().Size })
	})
}

// remembered sets up one of each thing that a worker knows, and returns a check that its successor does.
func remembered(e *Env) (check func()) {
	holder, dying := e.Shimmed(0), e.Shimmed(0)
	holder.Do("munmap", holder.Make("held", 4096), 4096)
	segment := Segment(holder.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
	holder.Make("forgiven", 4096)
	holder.Do("shm_unlink", "forgiven")
	for _, name := range []string{"pinned", "by-option", "dies"} {
		dying.Do("munmap", dying.Make(name, 4096), 4096) // or else its exit would wait for write-back
	}
	dyingSegment := Segment(dying.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
	e.Run(Shmgc, "pin", Path("pinned"))
	e.Run(Shmgc, "mount", "-o", "remount,keep=by-*")
	e.Leak("history")
	e.Collected("history")
	e.Sh("mkdir container; mount --bind /dev/shm container")

	// This one dies while no worker can hear of it.
	e.Must(unix.Kill(e.Status().WorkerPID, unix.SIGSTOP))
	dying.Kill()
	return func() {
		e.Collected("dies", dyingSegment)
		e.Kept("held", "pinned", "by-option", segment)
		holder.Do("shm_unlink", "forgiven")
		e.Equal("the first event", e.Events(control.EventCollect)[0].Name.Name, "history")
		e.Equal("through the bind mount", e.Sh("ls container"), "by-option\nheld\npinned\n")
		holder.Kill()
		e.Collected("held", segment)
	}
}

func TestSuccessorRemembersEverything(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		worker := e.Status().WorkerPID
		check := remembered(e)
		e.Must(unix.Kill(worker, unix.SIGKILL))
		check()
	})
}

func TestHungWorkerIsReplaced(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		remembered(e)() // which leaves the worker stopped
		e.Contains(e.Log(), "the worker hung")
	})
}

// hidepid= hides a process for good, and an exec by one of its threads for a moment.
func TestHolderMissingFromProcIsNotTakenForDead(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		holder := e.Actor()
		holder.Do("munmap", holder.Make("held", 4096), 4096)
		e.Must(unix.Mount("tmpfs", fmt.Sprint("/proc/", holder.PID), "tmpfs", 0, ""))
		e.KillWorker()
		e.Kept("held")
	})
}
