package faults_test

import (
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/checked"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// abortWorkers ends so many workers in a row as a panic would.
func abortWorkers(e *Env, count int) {
	e.Helper()
	for i := range count {
		e.Must(unix.Kill(e.Status().WorkerPID, unix.SIGABRT))
		e.Await("it is replaced", func() bool { return strings.Count(e.Log(), "replacing the worker") > i })
	}
}

func warnings(e *Env) string { return strings.Join(e.Status().Warnings, "\n") }

func TestCrashLoopKeepsWhatExistsAndGoesOn(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		e.Sh("mkdir /dev/shm/pinned; shmgc pin /dev/shm/pinned")
		a := e.Actor()
		a.Make("before", 4096)
		abortWorkers(e, 10)
		e.Contains(warnings(e), "the files that were there are kept")
		a.Kill()
		e.Leak("first", "pinned/later")
		e.Collected("first")
		e.Kept("before", "pinned/later")
	}, Passthrough, UserNS)
}

// mountCrashing starts a daemon whose workers all die at a crash point.
func mountCrashing(e *Env, point string) {
	e.Must(unix.Mount(Bin+"/test/shmgc-checked", Shmgc, "", unix.MS_BIND, ""))
	e.Setenv(checked.CrashVariable, point)
	e.Mount(Quick)
}

func TestRequestThatKillsEveryWorkerIsFailed(t *testing.T) {
	EachPath(t, func(e *Env) {
		mountCrashing(e, checked.EverySymlink)
		a := e.Actor()
		a.Make("before", 4096)
		e.Equal("the call", unix.Symlink("before", Path("link")), unix.EIO)
		e.Equal("type", e.FSType(Shm), control.FSType)
		a.Kill()
		e.Kept("before")
	}, Passthrough)
}

func TestStateThatKillsEveryWorkerIsDropped(t *testing.T) {
	EachEngine(t, func(e *Env) {
		mountCrashing(e, checked.AfterRestore)
		a := e.Actor()
		a.Make("before", 4096)
		e.Run(Shmgc, "pin", Path("before"))
		e.Remount("keep=by-option")
		e.KillWorker()
		e.Contains(warnings(e), "many workers in a row have failed with it")
		a.Attach("before")
		a.Make("by-option", 4096)
		a.Kill()
		e.Kept("before", "by-option")
	}, Passthrough, Cached)
}

func TestLostPinOnADirectoryStartsADryRun(t *testing.T) {
	EachEngine(t, func(e *Env) {
		mountCrashing(e, checked.AfterRestore)
		e.Run(Shmgc, "pin", Shm)
		e.KillWorker()
		e.Contains(warnings(e), "pin it again")
		e.Leak("later")
		e.AwaitText(func() string { return e.Run(Shmgc, "events") }, "would collect")
		e.Equal("it exists", Exists("later"), true)
	}, Passthrough)
}

// starveWorkers lets no worker of the supervisor start, until the returned function is called.
func starveWorkers(e *Env, status control.Status) (feed func()) {
	var before unix.Rlimit
	e.Must(unix.Prlimit(status.SupervisorPID, unix.RLIMIT_NOFILE, nil, &before))
	e.Must(unix.Prlimit(status.SupervisorPID, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: before.Max}, nil))
	e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
	e.AwaitText(e.Log, "until a worker serves again")
	return func() { e.Must(unix.Prlimit(status.SupervisorPID, unix.RLIMIT_NOFILE, &before, nil)) }
}

func TestWatcherOutlastsWorkersThatCannotStart(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		a.Make("before", 4096)
		feed := starveWorkers(e, e.Status())
		feed()
		e.Contains(warnings(e), "many workers in a row have failed")
		a.Kill()
		e.Kept("before")

		e.KillWorker() // which begins the count anew
		e.Must(os.Truncate(LogFile, 0))
		status := e.Status()
		starveWorkers(e, status)
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGTERM))
		e.Dead(status.SupervisorPID)
	})
}

func TestMountMakesWayForAPlainTmpfsAndComesBack(t *testing.T) {
	t.Parallel()
	for way, options := range map[string]string{Passthrough: "size=8m", Cached: "noacl"} {
		t.Run(options, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount(Quick, options)
				supervisor := e.Status().SupervisorPID
				a := e.Actor()
				a.Make("data", 4096)
				fd := a.Do("shm_open", "open", Exclusive, 0o600)
				abortWorkers(e, 20)
				e.AwaitText(e.Log, "it is a plain tmpfs")
				e.Equal("type", e.FSType(Shm), "tmpfs")
				e.Equal("contents", a.Do("peek", a.Attach("data")), a.PID)
				a.Make("meanwhile", 4096)
				a.Do("ftruncate", fd, 100) // through the mount

				time.Sleep(20 * time.Second) // it cannot come back for 30 s, which is all that Await waits
				e.AwaitText(e.Log, "mounted again")
				e.Equal("type and supervisor", []any{e.FSType(Shm), e.Status().SupervisorPID}, []any{control.FSType, supervisor})
				e.Await("it collects", func() bool { return !e.Status().Lingering })
				a.Kill()
				e.Kept("data", "open", "meanwhile")
			}, way)
		})
	}
}

// Many clients keep a request waiting for each new worker, which dies over it at once.
func TestWorkerThatIsKilledOverItsFirstRequestHasNotFailed(t *testing.T) {
	Isolated(t, func(e *Env) {
		mountCrashing(e, checked.BeforeReply)
		var clients sync.WaitGroup
		for range Fewer(100) {
			clients.Go(func() { _ = unix.Statfs(Shm, new(unix.Statfs_t)) })
		}
		clients.Wait()
		log := e.Log()
		e.Contains(log, "failures=0")
		e.Equal("ends that were no failure", strings.Count(log, "failures=0"), strings.Count(log, "replacing the worker"))
	})
}
