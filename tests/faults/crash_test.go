package faults_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/checked"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// The test build kills itself over every request that can change something, at
// one point of its handling. So each is answered by a successor's replay.
func TestEveryRequestSurvivesACrash(t *testing.T) {
	t.Parallel()
	for _, point := range []string{checked.BeforeCommit, checked.BeforeReply} {
		t.Run(point, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Must(unix.Mount(Bin+"/test/shmgc-checked", Shmgc, "", unix.MS_BIND, ""))
				e.Setenv(checked.CrashVariable, point)
				e.Mount(Quick)
				e.Must(cycle(Path("file"), 7))
				otherRequests(e)
				if restarts := e.Status().WorkerRestarts; restarts < 60 {
					e.Fatalf("only %d workers died", restarts)
				}
				e.Empty()
				e.Await("all space is free", func() bool { return e.Status().Free == e.Status().Size })
			})
		})
	}
}

// otherRequests makes the changes that cycle does not.
func otherRequests(e *Env) {
	fifo := Path("fifo")
	e.Must(unix.Mkfifo(fifo, 0o600))
	e.Must(unix.Chmod(fifo, 0o640))
	e.Must(os.Remove(fifo))

	unnamed, err := unix.Open(Shm, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	e.Must(err)
	named := Path("named")
	e.Must(unix.Linkat(unix.AT_FDCWD, proc.FDPath(unnamed), unix.AT_FDCWD, named, unix.AT_SYMLINK_FOLLOW))
	e.Must(unix.Close(unnamed))
	if unix.Setxattr(Scratch, "user.probe", nil, 0) == nil { // tmpfs has them from Linux 6.6
		e.Must(unix.Setxattr(named, "user.x", []byte("1"), unix.XATTR_CREATE))
		e.Must(unix.Removexattr(named, "user.x"))
	}
	e.Must(os.Remove(named))

	first, second := e.Shimmed(0), e.Actor()
	for _, name := range []string{"pinned", "opened", "by-option", "leaked"} {
		first.Do("munmap", first.Make(name, 4096), 4096)
	}
	segment := Segment(first.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
	second.Do("munmap", second.Attach("opened"), 4096)
	e.Run(Shmgc, "pin", Path("pinned"))
	e.Run(Shmgc, "mount", "-o", "remount,keep=by-*,grace=1h")
	first.Kill()
	second.Do("munmap", second.Make("leaked", 4096), 4096) // by a reclaim
	e.Run(Shmgc, "mount", "-o", "remount,grace=0")
	e.Collected(segment)
	e.Kept("pinned", "opened", "by-option", "leaked")
	second.Kill()
	e.Run(Shmgc, "unpin", Path("pinned"))
	e.Run(Shmgc, "mount", "-o", "remount,nokeep")
}

// An unpinned orphan can be collected before a successor answers the unpin.
func TestUnpinOfAnOrphanSurvivesACrash(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount(Bin+"/test/shmgc-checked", Shmgc, "", unix.MS_BIND, ""))
		e.Setenv(checked.CrashVariable, checked.BeforeReply)
		e.Mount("grace=0")
		maker := e.Shimmed(0)
		var names, pinned []string
		for i := range Fewer(15) {
			name := fmt.Sprint("pinned-", i)
			maker.Do("munmap", maker.Make(name, 4096), 4096)
			segment := maker.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
			names = append(names, name, Segment(segment))
			pinned = append(pinned, Path(name), Segment(segment))
		}
		e.Run(append([]string{Shmgc, "pin"}, pinned...)...)
		maker.Kill()
		e.Kept(names...)
		e.Run(append([]string{Shmgc, "unpin"}, pinned...)...)
		e.Empty()
	})
}
