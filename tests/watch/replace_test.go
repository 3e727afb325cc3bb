package watch_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// replacing returns shmgc watch --replace for a directory, or "--all".
func replacing(what string, options ...string) *exec.Cmd {
	return Command(0, Shmgc, "watch", what, "--replace", "-o", strings.Join(append([]string{Quick, "collect=dead", "log=" + LogFile}, options...), ","))
}

// meanwhile calls fn again and again until stop, which returns its first error.
func meanwhile(fn func() error) (stop func() error) {
	done, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			select {
			case <-done:
				result <- nil
				return
			case <-time.After(time.Millisecond):
			}
			if err := fn(); err != nil {
				result <- err
				return
			}
		}
	}()
	return func() error {
		close(done)
		return <-result
	}
}

func dial(address string) error {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err
}

func TestReplaceUnderLoadMissesNoEvent(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		started := e.Status().Mounted
		actor := func() *Actor { return e.Start(Session(Command(0, ActorProgram))) }
		sharer, loner, reader := actor(), actor(), actor()
		stopAsking := meanwhile(func() error { return control.Ping(Shm) })
		e.Unhurried = true
		var shared []string
		for range 10 {
			old, cmd := e.Status().SupervisorPID, replacing(Shm)
			e.Background(cmd)
			for i := 0; i < 200 && proc.Alive(cmd.Process.Pid); i++ {
				name := fmt.Sprint("shared", len(shared))
				shared = append(shared, name)
				sharer.Make(name, 4096)
				reader.Do("munmap", reader.Attach(name), 4096) // so only the event tells of it
				loner.Make(fmt.Sprint("lone", len(shared)), 4096)
			}
			e.Must(cmd.Wait())
			e.Dead(old)
		}
		e.Unhurried = false
		e.Must(stopAsking())
		status := e.Status()
		e.Equal("start, feed, warnings", []any{status.Mounted.Equal(started), status.ProcessFeed, status.Warnings}, []any{true, true, []string{}})
		e.Equal("held files", status.Files.Held.Count, 2*len(shared))
		e.Logf("%d files were made during the replacements", 2*len(shared))

		sharer.Kill()
		loner.Kill()
		e.Await("the lone files are collected", func() bool { return len(e.Names()) <= len(shared) })
		e.Kept(shared...)
		reader.Kill()
		e.Empty()
	})
}

// The successor finds a maker that came and went only in the predecessor's queue and feed.
func TestReplaceTakesTheQueueAndTheFeed(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick)
		e.Stop(e.Status().WorkerPID)
		e.Try(Session(Command(0, "sh", "-c", "echo >/dev/shm/crashed; kill -9 $$")))
		e.Output(replacing(Shm))
		e.Collected("crashed")
	})
}

func TestReplaceChangesAnyOption(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Output(replacing(Shm, "metrics=9477", "sysv=off", "dry_run")) // with none running
		e.Way = Watch
		a := e.Actor()
		for _, name := range []string{"goes", "by-option", "pinned"} {
			a.Make(name, 4096)
		}
		e.Run(Shmgc, "pin", Path("pinned"))
		earlier := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))

		stopScraping := meanwhile(func() error { return dial("127.0.0.1:9477") })
		e.Output(replacing(Shm, "metrics=9477", "holders=opener", "keep=by-*"))
		e.Must(stopScraping())
		e.KillWorker()
		e.Contains(e.Status().Options, "holders=opener", "sysv=all")
		later := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		e.Equal("state", e.Entry(later).State, control.StateHeld)
		a.Kill()
		e.Collected("goes", later)
		e.Kept("by-option", "pinned", earlier)

		for _, address := range []string{"0.0.0.0:9477", "127.0.0.1:9478"} {
			e.Output(replacing(Shm, "metrics="+address))
			reply, err := http.Get("http://" + strings.Replace(address, "0.0.0.0", "127.0.0.2", 1) + "/metrics")
			e.Must(err)
			page, err := io.ReadAll(reply.Body)
			e.Must(err)
			e.Must(reply.Body.Close())
			e.Contains(string(page), `shmgc_collections_total{kind="sysv"} 1`)
		}
		e.Output(replacing(Shm))
		e.Await("both ports are free", func() bool { return dial("127.0.0.1:9477") != nil && dial("127.0.0.1:9478") != nil })
		e.Run(Shmgc, "watch", "--stop")
		e.Equal("sockets", e.Sh("ls "+control.SocketDir), "")
	})
}

func TestRefusedReplaceLeavesTheWatcher(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		before := e.Status()
		taken, err := net.Listen("tcp", "127.0.0.1:9477")
		e.Must(err)
		defer taken.Close()
		e.Fails(replacing(Shm, "metrics=9477"), 1, "choose another address")
		e.Fails(replacing(Shm, "grace=soon"), 2, "grace")
		e.Fails(replacing(Shm, "remount"), 2, "one or the other")
		e.Fails(Command(0, Shmgc, "watch", "--replace", "--stop"), 2, "takes no options")
		e.Fails(Command(0, Shmgc, "watch", "--standby"), 2, "needs --foreground")
		e.Fails(Command(Alice, Shmgc, "watch", "--replace"), 1, "takes root")
		e.Fails(Command(0, "unshare", "--pid", "--fork", "--mount-proc", Shmgc, "watch", "--replace"), 1, "another pid namespace")
		e.Fails(Command(0, "unshare", "--ipc", Shmgc, "watch", "--replace"), 1, "another ipc namespace")
		e.Fails(Command(0, Shmgc, "watch"), 1, "--replace")
		e.Equal("the worker", e.Status().WorkerPID, before.WorkerPID)
		e.Kept()
	})
}

func TestManyReplaceAtOnceAndAStandIn(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		a := e.Actor()
		a.Make("held", 4096)
		kill := e.Status().SupervisorPID
		e.Must(unix.Kill(kill, unix.SIGKILL))
		e.AwaitText(e.Log, "replacing the supervisor")
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() { _ = replacing(Shm).Run() }) // one may be told to try again
		}
		all.Wait()
		e.Contains(e.Log(), "took_over=true")
		e.Await("one watcher is left", func() bool { return len(Daemons()) == 2 })
		e.Kept("held")
		a.Kill()
		e.Empty()
	})
}

func TestReplaceAllKeepsEachContainerThatItStillSelects(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		db := startContainer(e, "db", "echo $$ >"+e.Cgroup().Below("database").Dir+"/cgroup.procs; "+ownShm)
		web := watchedContainer(e, "web")
		e.Await("db is watched", func() bool { return slices.Contains(watched(e), "db") })
		inWeb, inDB := web.enter(), db.enter()
		inWeb.Make("file", 4096)
		inDB.Make("file", 4096)
		e.Fails(replacing(Shm), 1, "add --all")
		e.Output(replacing("--all"))
		e.Equal("watched", watched(e), []string{"db", "host", "web"})
		e.Output(replacing("--all", "except=database"))
		e.Equal("watched", watched(e), []string{"host", "web"})
		inDB.Kill()
		inWeb.Kill()
		web.collected("file")
		e.Kept()
		e.Equal("the file of a container that is left out", db.has("file"), true)
		e.Output(replacing("--all"))
		e.Equal("it is watched again", slices.Contains(watched(e), "db"), true)
	})
}

func TestReplacedWatcherExitsOrStandsBy(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		start := func(flags ...string) *exec.Cmd {
			cmd := Command(0, append([]string{Shmgc, "watch", "--foreground", "--replace"}, flags...)...)
			e.AwaitText(e.Background(cmd), "msg=started")
			return cmd
		}
		first, second := start(), start("--standby")
		e.Must(first.Wait())
		third, fourth := start("--standby"), start("--standby")
		e.Equal("the second stands by", proc.Alive(second.Process.Pid), true)
		e.Must(third.Process.Signal(unix.SIGTERM))
		e.Must(third.Wait())
		e.Equal("the supervisor", e.Status().SupervisorPID, fourth.Process.Pid)
		e.Must(fourth.Process.Signal(unix.SIGTERM))
		e.Must(fourth.Wait())
		e.Must(second.Wait())
	})
}

func TestReplaceKeepsAPodBetweenTwoRuns(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		run := func(name string, env ...string) container {
			c := startContainer(e, name, "mount --bind "+emptyDir+name+" /dev/shm", env...)
			e.Await(name+" is found", func() bool { return slices.Contains(watched(e), name) })
			return c
		}
		e.Sh(fmt.Sprintf("for pod in off on; do mkdir -p %[1]s$pod; mount -t tmpfs tmpfs %[1]s$pod; done", emptyDir))
		off, on := run("off", "SHMGC_WATCH=off"), run("on")
		awaitUnwatched(e, "off", control.ReasonOptedOut)
		e.Remount("grace=1h")
		on.leak("file")
		off.Kill()
		on.Kill()
		e.Output(replacing("--all", "except=unrelated"))
		run("on").collected("file")
		run("off").keeps("file")
	})
}

func TestReplaceWithoutOptionsKeepsThem(t *testing.T) {
	Watched(t, func(e *Env) {
		e.Mount(Quick, `keep="a b"`)
		e.Remount("dry_run")
		before := e.Status()
		e.Run(Shmgc, "watch", "--replace")
		e.Equal("it is another", e.Status().SupervisorPID != before.SupervisorPID, true)
		e.Equal("options", e.Status().Options, before.Options)
	})
}
