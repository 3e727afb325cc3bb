package core_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// outsider starts an actor in a mount namespace that never gets the mount.
func outsider(e *Env) *Actor {
	cmd := Command(0, ActorProgram)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNS
	return e.Start(cmd)
}

func TestFilesFromBeforeTheMountStayAndCarryOn(t *testing.T) {
	EachPath(t, func(e *Env) {
		database := e.Actor()
		address := database.Make("running", 4096)
		e.Leak("old")
		e.Mount(Quick)
		client := e.Actor()
		theirs := client.Attach("running")
		e.Equal("contents", client.Do("peek", theirs), database.PID)
		if e.Status().Passthrough {
			client.Do("poke", theirs, 7)
			e.Equal("a store, seen through the older mapping", database.Do("peek", address), 7)
		}
		client.Attach("old")
		client.Kill()
		e.Kept("running", "old")
		e.Contains(e.Entry("old").Reason, "before the mount")

		database.Do("munmap", database.Make("new", 4096), 4096)
		e.Run("umount", Shm)
		e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
		e.Equal("handed back", []any{e.FSType(Shm), e.Names()}, []any{"tmpfs", []string{"new", "old", "running"}})
		e.Equal("contents", database.Do("peek", database.Attach("new")), database.PID)
	})
}

func TestChangesBehindTheMountShowThroughIt(t *testing.T) {
	EachPath(t, func(e *Env) {
		out := outsider(e)
		old := fmt.Sprint("/proc/self/fd/", out.Do("open", Shm, unix.O_RDONLY))
		e.Mount(Quick)
		size := func(name string) int64 {
			info, err := os.Stat(Path(name))
			if err != nil {
				return -1
			}
			return info.Size()
		}
		e.Equal("before", size("a"), -1)
		fd := out.Do("open", Path("a"), Exclusive, 0o600)
		e.Await("it shows", func() bool { return size("a") == 0 })
		out.Do("write", fd, 100)
		e.Await("its size shows", func() bool { return size("a") == 100 })
		e.Equal("contents", len(e.Run("cat", Path("a"))), 100)
		out.Do("close", fd)
		e.Kept("a")
		out.Do("rename", old+"/a", old+"/b")
		e.Await("the rename shows", func() bool { return size("a") == -1 && size("b") == 100 })
		out.Do("unlink", Path("b"))
		out.Do("write", out.Do("open", Path("b"), Exclusive, 0o600), 7)
		e.Await("the new file shows", func() bool { return size("b") == 7 })
		out.Do("unlink", Path("b"))
		e.Await("the removal shows", func() bool { return size("b") == -1 })
		e.Actor().Make("b", 4096)
	})
}

func TestUseBehindTheMountPreventsCollection(t *testing.T) {
	EachPath(t, func(e *Env) {
		out := outsider(e)
		e.Mount(Quick)
		maker := e.Actor()
		for _, name := range []string{"mapped", "replaced", "renamed", "linked"} {
			maker.Make(name, 4096)
		}
		address := out.Attach("mapped")
		out.Do("unlink", Path("replaced"))
		out.Do("munmap", out.Make("replaced", 4096), 4096)
		out.Do("rename", Path("renamed"), Path("elsewhere"))
		out.Do("link", Path("linked"), Path("second"))
		maker.Kill()
		e.Kept("mapped", "replaced", "elsewhere", "linked", "second")
		e.Equal("state", e.Entry("replaced").State, control.StateKept)
		out.Do("munmap", address, 4096)
		e.Collected("mapped")
	})
}
