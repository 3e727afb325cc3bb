package sandbox_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

func startInPlace(e *Env, uid int, flags ...string) *Actor {
	e.NeedRoot()
	return e.Start(Command(uid, append(append([]string{Shmgc, "run", "-q", "--in-place"}, flags...), ActorProgram)...))
}

func noDaemon(e *Env) {
	e.Helper()
	e.Await("no shmgc process is left", func() bool { return len(Daemons()) == 0 })
}

func TestInPlaceCollectsOnlyWhatTheJobMade(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		outsider := e.ActorOf(uid)
		outsider.Make("staged", 4096)
		job, neighbour := startInPlace(e, uid, "-o", "collect=dead"), startInPlace(e, uid, "-o", "grace=1h")
		for _, kind := range []string{"mnt", "ipc", "user"} {
			e.Equal("its namespace", proc.Namespace(job.PID, kind), proc.Namespace(os.Getpid(), kind))
		}
		outsider.Make("outsiders", 4096)
		others := outsider.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		outsider.Kill()
		neighbour.Make("neighbours", 4096)
		job.Attach("staged")
		job.Do("shm_open", "outsiders", Create, 0o600)
		job.Do("shmat", others)
		job.Make("own", 4096)
		job.Make("shared", 4096)
		neighbour.Do("close", neighbour.Do("shm_open", "shared", unix.O_RDWR))
		own := job.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		job.Exit()
		e.Equal("at once", []any{e.Names(), Exists(Segment(others)), Exists(Segment(own))},
			[]any{[]string{"neighbours", "outsiders", "shared", "staged"}, true, false})
	})
}

func TestInPlaceCollectsAfterSIGKILL(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		job := startInPlace(e, uid)
		job.Make("file", 4096)
		job.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		job.Kill()
		e.Empty()
		noDaemon(e)
	})
}

func TestInPlaceKeepsPlainFilesButNotScratch(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		r := e.Try(Command(Alice, Shmgc, "run", "--in-place", "-o", "scratch=tmp*", "sh", "-ec", "echo 1 >/dev/shm/results; cp /dev/shm/results /dev/shm/tmp1"))
		e.Equal("result", []any{r.Code, r.Err, e.Names()}, []any{0, "shmgc: collected 1 file (4.0 KiB)\n", []string{"results"}})
		noDaemon(e)
	})
}

func TestInPlaceOutlastsAProcessLeftBehind(t *testing.T) {
	Isolated(t, func(e *Env) {
		job := startInPlace(e, Alice, "-o", Quick)
		job.Make("inherited", 4096)
		left := job.Fork()
		left.Make("own", 4096)
		job.Quit()
		left.Make("later", 4096)
		e.Equal("while it lives", e.Names(), []string{"inherited", "later", "own"})
		left.Kill()
		e.Empty()
		noDaemon(e)
	})
}

func TestInPlaceLeavesTheWorkToTheNodesDaemon(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		e.Fails(Command(Alice, Shmgc, "run", "--in-place", "-o", "dry_run", "true"), 125, "would ignore")
		job := startInPlace(e, Alice)
		job.Make("file", 4096)
		e.Equal("who holds it", e.Entry("file").Holders[0].PID, job.PID)
		environment, err := os.ReadFile(proc.Path(job.PID, "environ"))
		e.Must(err)
		e.Equal("it has a watcher of its own", strings.Contains(string(environment), "SHMGC_SOCKET"), false)
		job.Do("unlink", Path("file"))
		job.Do("unlink", Path("file"))
		job.Exit()
	}, Passthrough)
}

func TestInPlaceMindsNoOtherUsersDirectory(t *testing.T) {
	Isolated(t, func(e *Env) {
		bob := e.ActorOf(Bob)
		bob.Do("mkdir", Path("bobs"), 0o775)
		job := startInPlace(e, Alice)
		job.Make("own", 4096)
		bob.Do("chmod", Path("bobs"), 0o700)
		bob.Make("bobs/file", 4096)
		job.Exit()
		e.Equal("what is left", e.Names(), []string{"bobs"})
	})
}
