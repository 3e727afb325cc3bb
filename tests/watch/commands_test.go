package watch_test

import (
	"io"
	"net/http"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestBadInputWatchesNothing(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkdir /dev/shm/part mounted; touch file")
		e.Run(Shmgc, "mount", "mounted")
		for _, c := range []struct {
			args []string
			code int
			says string
		}{
			{[]string{"missing"}, 1, "no such directory"},
			{[]string{"file"}, 1, "no such directory"},
			{[]string{""}, 1, "no such directory"},
			{[]string{"/proc"}, 1, "only a tmpfs can be watched"},
			{[]string{"/dev/shm/part"}, 1, "only a part of the tmpfs at /dev/shm"},
			{[]string{"mounted"}, 1, "umount it first"},
			{[]string{"-o", "guard"}, 2, `"guard": is for shmgc mount`},
			{[]string{"-o", "size=1g"}, 2, `"size=1g": is for shmgc mount`},
			{[]string{"--all", "-o", "sysv=shim"}, 2, "sysv=all or off"},
			{[]string{"-o", "only=docker*"}, 2, "need --all"},
			{[]string{"--all", "-o", "only=["}, 2, "not a valid glob"},
			{[]string{"--all", Shm}, 2, "one or the other"},
			{[]string{"--stop"}, 1, "not watched"},
			{[]string{"--stop", "--all"}, 1, "not running"},
			{[]string{"--stop", "mounted"}, 1, "use umount"},
			{[]string{"-o", "remount,dry_run"}, 1, "not watched"},
		} {
			e.Fails(Command(0, append([]string{Shmgc, "watch"}, c.args...)...), c.code, c.says)
		}
		e.Fails(Command(Alice, Shmgc, "watch"), 1, "takes root")
		e.Fails(Command(0, Shmgc, "mount", "-o", "only=x"), 2, "is for shmgc watch --all")
		e.Equal("daemons", len(Daemons()), 2)
	})
}

func TestNoTmpfsIsServedTwice(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir bound; mount --bind /dev/shm bound")
		e.Watch(Shm)
		e.Fails(Command(0, Shmgc, "watch", "bound"), 1, "shmgc watch serves this tmpfs already")
		e.Fails(Command(0, Shmgc, "mount"), 1, "shmgc watch --stop")
		e.Fails(Command(0, Shmgc, "watch", "-o", "remount,holders=opener"), 1, "cannot be changed while watching")
		e.Run(Shmgc, "watch", "--stop")
		e.Run(Shmgc, "mount")
		e.Equal("engine", e.Status().Engine, control.EngineFUSE)
		e.Fails(Command(0, Shmgc, "watch", "bound"), 1, "a shmgc mount serves this tmpfs")
	})
}

func TestWatcherLeavesSegmentsToAnotherDaemon(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir mounted; shmgc mount mounted -o size=1m")
		e.Watch(Shm, Quick, "collect=dead")
		a := e.Actor()
		segment := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		e.Equal("state", e.Entry(segment).State, control.StateHeld)
		e.Run(Shmgc, "pin", "--dir", "mounted", segment)
		a.Kill()
		e.Kept(segment)
	})
}

func TestUsersHaveTheRightsTheyHaveOnAMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		alice, bob := e.ActorOf(Alice), e.ActorOf(Bob)
		alice.Make("alices", 4096)
		bob.Make("bobs", 4096)
		var entries []control.Entry
		e.JSON(Alice, &entries, "ls")
		e.Equal("Alice's listing", []any{len(entries), entries[0].Name.Name}, []any{1, "alices"})
		e.Fails(Command(Alice, Shmgc, "pin", Path("bobs")), 1, "only root and its owner")
		e.Fails(Command(Alice, Shmgc, "watch", "--stop"), 1, "only root")
		e.Fails(Command(Alice, Shmgc, "watch", "-o", "remount,grace=0"), 1, "only root")
		e.Output(Command(Alice, Shmgc, "pin", Path("alices")))
		alice.Kill()
		bob.Kill()
		e.Collected("bobs")
		e.Equal("Alice's events", e.Output(Command(Alice, Shmgc, "events")), "")
		e.Kept("alices")
	})
}

func TestWatcherIsUpgradedAndServesMetrics(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("cp " + Shmgc + " installed")
		e.Run("./installed", "watch", "-o", Quick+",collect=dead,metrics=9477,log="+LogFile)
		e.Way = Watch
		e.Leak("before")
		e.Collected("before")
		a := e.Actor()
		a.Make("held", 4096)
		e.Sh("cp " + Bin + "/test/shmgc-next new; mv new installed")
		e.Must(unix.Kill(e.Status().SupervisorPID, unix.SIGHUP))
		e.AwaitText(e.Log, "upgrad")
		e.Equal("the version, after "+e.Log(), e.Status().Version, "next")

		reply, err := http.Get("http://127.0.0.1:9477/metrics")
		e.Must(err)
		defer reply.Body.Close()
		page, err := io.ReadAll(reply.Body)
		e.Must(err)
		e.Contains(string(page), `shmgc_files{state="held"} 1`, `shmgc_collections_total{kind="file"} 1`)
		a.Kill()
		e.Empty()
	})
}

func TestWatcherEndsWithItsTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		e.Kept()
		e.Equal("engine", e.Status().Engine, control.EngineWatch)
		e.Contains(e.Try(Command(0, Shmgc, "doctor")).Out, "/dev/shm is watched by shmgc", "suits this host")
		e.Must(unix.Unmount(Shm, 0))
		e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
	})
}

func TestRootsSandboxIsWatchedWhereItHasNoMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Run("mount", "--bind", "/dev/null", "/dev/fuse")
		r := e.Try(Command(0, Shmgc, "run", "-o", Quick, "--", "sh", "-c", leakAndAwait))
		e.Equal("exit", r.Code, 0)
		e.Contains(r.Err, "using a private tmpfs under shmgc watch", "collected 1 file")
		e.Await("the daemon has ended", func() bool { return len(Daemons()) == 0 })
		e.Equal("sockets", e.Sh("ls "+control.SocketDir), "")
	})
}

// leakAndAwait has a process crash, and waits until its segment is collected.
const leakAndAwait = `mkfifo $$; ` + ActorProgram + ` <$$ >/dev/null & exec 3>$$
	printf 'shm_open leak 0102 0600\nftruncate 3 4096\nmmap 3 4096\n' >&3
	until shmgc ls /dev/shm | grep -q 'segment.*leak'; do sleep 0.01; done
	kill -9 $!; while [ -n "$(ls -A /dev/shm)" ]; do sleep 0.01; done`
