package core_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	. "shmgc/tests/harness"
)

// write has an actor make plain files, or append to them.
func write(a *Actor, names ...string) *Actor {
	for _, name := range names {
		fd := a.Do("open", Path(name), unix.O_CREAT|unix.O_WRONLY|unix.O_APPEND, 0o644)
		a.Do("write", fd, 100)
		a.Do("close", fd)
	}
	return a
}

func read(a *Actor, name string) *Actor {
	a.Do("close", a.Do("open", Path(name), unix.O_RDONLY))
	return a
}

func TestWhatOneProcessWroteGoesTogether(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		maker := write(login(e), "data", "READY")
		maker.Make("segment", 4096)
		other := write(login(e), "notes", "READY")
		reader := read(login(e), "notes")
		maker.Kill()
		other.Kill()
		e.Collected("segment")
		killWorkerUnlessJob(e)
		e.Kept("data", "READY", "notes")
		entry := e.Entry("data")
		e.Equal("entry", []any{entry.State, entry.Set.Files, entry.Set.KeptBy.Name}, []any{control.StateHeld, 3, "notes"})
		e.Contains(e.Run(Shmgc, "ls"), "another file of its set is held: notes; in a set of 3")

		reader.Kill()
		e.Empty()
		e.Contains(e.Run(Shmgc, "events"), "in a set of 3 with data")
	}, Passthrough, UserNS, Job)
}

func TestSetStaysForAnyReasonOfAnyFile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Sh("cd /dev/shm; mkdir -p old/deep; touch old/deep/file written db replaced")
		e.Mount(Quick, "keep=listed")
		write(login(e), "listed", "with-listed").Kill()
		write(login(e), "written", "with-written").Kill()
		write(login(e), "old/new").Kill()
		write(login(e), "db-journal").Kill()
		replacer := write(login(e), "temporary", "with-replaced")
		replacer.Do("rename", Path("temporary"), Path("replaced"))
		replacer.Kill()
		pinned := write(login(e), "pinned", "with-pinned")
		e.Run(Shmgc, "pin", Path("pinned"))
		pinned.Kill()
		all := []string{"with-listed", "with-written", "old/new", "db-journal", "replaced", "with-replaced", "with-pinned"}
		e.Kept(all...)
		killWorkerUnlessJob(e)
		e.Kept(all...)
		e.Equal("keeper", e.Entry("db-journal").Set.KeptBy.Name, "db")

		e.Run(Shmgc, "unpin", Path("pinned"))
		e.Must(os.Remove(Path("db")))
		e.Must(os.Remove(Path("old/deep/file")))
		e.Collected("pinned", "with-pinned", "db-journal", "old/new")
	}, Passthrough, UserNS, Job)
}

func TestTopLevelDirectoryIsOneSet(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick)
		maker := login(e)
		for _, dir := range []string{"tree", "tree/a", "tree/b", "tree/empty", "apart"} {
			maker.Do("mkdir", Path(dir), 0o755)
		}
		last := write(login(e), "tree/b/two")
		write(login(e), "apart/file").Kill()
		write(maker, "tree/a/one").Kill()
		e.Collected("apart")
		e.Kept("tree/a/one", "tree/empty")
		last.Kill()
		e.Empty()
	}, Passthrough)
}

func TestProcessOlderThanTheDaemonMayHaveMoreFiles(t *testing.T) {
	EachEngine(t, func(e *Env) {
		way := e.Way
		e.Way = ""
		old := write(login(e), "before")
		e.Sh("sleep 0.02") // a process's age is known to 10 ms
		e.Way = way
		e.Mount(Quick)
		write(old, "after").Kill()
		e.Kept("before", "after")
		e.Contains(e.Entry("after").Reason, "may belong with files")
	}, Passthrough)
}

func TestReclaimTakesASetWholeOrNotAtAll(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=never", "size=1m")
		write(login(e), "lock", "data").Kill()
		reader, next := read(login(e), "data"), login(e)
		next.Fails(unix.EEXIST, "open", Path("lock"), Exclusive, 0o600)
		reader.Kill()
		next.Do("open", Path("lock"), Exclusive, 0o600)
		e.Equal("names", e.Names(), []string{"lock"})

		big := login(e)
		big.Do("write", big.Do("open", Path("big"), Create, 0o600), 800<<10)
		write(big, "small")
		reader = read(login(e), "small") // first, since a tight store reclaims orphans ahead of time
		big.Kill()
		fd := next.Do("open", Path("wanted"), Create, 0o600)
		next.Fails(unix.ENOSPC, "fallocate", fd, 512<<10)
		reader.Kill()
		next.Do("fallocate", fd, 512<<10)
		e.Equal("what is left", []bool{Exists("big"), Exists("small")}, []bool{false, false})
	}, Passthrough, Cached, Job)
}

// beginRemoval has a large set orphaned, and returns its names as soon as the first of them has gone.
func beginRemoval(e *Env, files, worker int) (names []string) {
	for i := range Fewer(files) {
		names = append(names, fmt.Sprint("file-", i))
	}
	maker := write(login(e), names...)
	store := Shm
	if !e.HasWatcher() {
		store = fmt.Sprintf("/proc/%d/fd/%d", worker, link.FDStore)
	}
	changes, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	e.Must(err)
	_, err = unix.InotifyAddWatch(changes, store, unix.IN_DELETE)
	e.Must(err)
	maker.Kill()
	_, err = unix.Read(changes, make([]byte, 4096))
	e.Must(err)
	return names
}

func TestLargeSetGoesWholeThoughTheWorkerDies(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		worker := e.Status().WorkerPID
		names := beginRemoval(e, 5000, worker)
		e.Must(unix.Kill(worker, unix.SIGKILL))
		if i := slices.IndexFunc(names, canOpen); i >= 0 {
			e.Fatalf("%s can still be opened", names[i])
		}
		e.Empty()
	}, Passthrough, Job)
}

func TestLargeSetIsGoneWhenAStoppedDaemonLetsGo(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		status := e.Status()
		beginRemoval(e, 5000, status.WorkerPID)
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGTERM))
		if e.Way == Watch {
			e.Dead(status.WorkerPID)
		}
		e.Await("the tmpfs shows", func() bool { return e.FSType(Shm) == "tmpfs" })
		e.Equal("files left", len(e.Names()), 0)
	}, Passthrough)
}

func TestLargeSetGoesWholeThoughTheWorkerDiesDuringAStop(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		status := e.Status()
		beginRemoval(e, 5000, status.WorkerPID)
		e.Stop(status.WorkerPID)
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGTERM))
		time.Sleep(100 * time.Millisecond) // for the supervisor to begin
		e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
		e.Await("the tmpfs shows", func() bool { return e.FSType(Shm) == "tmpfs" })
		e.Equal("files left", len(e.Names()), 0)
	}, Passthrough)
}

func TestLargeSetGoesWholeThoughItIsUnmounted(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		worker := e.Status().WorkerPID
		beginRemoval(e, 5000, worker)
		e.Must(unix.Unmount(Shm, unix.MNT_DETACH))
		e.Dead(worker)
		e.Equal("files left", len(e.Names()), 0)
	}, Passthrough)
}

func canOpen(name string) bool {
	_, err := os.ReadFile(Path(name))
	return err == nil
}

func TestDryRunReportsSetsWhole(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		write(login(e), "part-1", "part-2").Kill()
		write(login(e), "stays", "held").Kill()
		read(login(e), "held")
		e.Await("the set is reported", func() bool { return len(e.Events(control.EventCollect)) >= 2 })
		for _, event := range e.Events(control.EventCollect) {
			e.Equal(event.Name.Name, []any{event.DryRun, event.Set.Files}, []any{true, 2})
		}
		e.Contains(e.Run(Shmgc, "summary"), "2 in sets")
		e.Remount("nodry_run")
		e.Collected("part-1", "part-2")
		e.Kept("stays")
	}, Passthrough, Job)
}

func TestDataSuffixMakesAFilePlain(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed")
		maker := login(e)
		fd := maker.Do("open", Path("images.NPY"), Exclusive, 0o600)
		maker.Do("ftruncate", fd, 4096)
		maker.Do("mmap", fd, 4096)
		maker.Make("renamed", 4096)
		maker.Make("segment", 4096)
		maker.Do("rename", Path("renamed"), Path("table.db"))
		maker.Kill()
		e.Collected("segment")
		e.Kept("images.NPY", "table.db")
	}, Passthrough, Job)
}

func TestSegmentThatIsGivenADataNameStaysWithItsSet(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=1h")
		maker := write(login(e), "READY")
		maker.Make("unfinished", 4096)
		maker.Exit()
		e.Sh("mv /dev/shm/unfinished /dev/shm/data.npy")
		e.Remount(Quick)
		e.Kept("data.npy", "READY")
	}, Passthrough)
}

func TestJournalJoinsItsDatabaseInEitherOrderButNotAStrangersFile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=1h", "keep=kept.db", "keep=victim-wal")
		write(login(e), "kept.db-wal").Kill()
		write(login(e), "kept.db").Kill()
		victim := e.ActorOf(1001)
		victim.Make("victim", 4096)
		write(e.ActorOf(1002), "victim-wal")
		victim.Kill()
		e.Remount(Quick)
		e.Collected("victim")
		e.Kept("kept.db-wal")
	}, Passthrough)
}
