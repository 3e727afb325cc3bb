package watch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// These run without the feed, and wait for the watcher nowhere.

func TestShimmedProgramGetsItsNameBack(t *testing.T) {
	t.Parallel()
	for name, what := range map[string]string{"one": Shm, "all": "--all"} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.Watch(what, "grace=1h", "collect=dead")
				e.Unhurried = true
				holder := e.Shimmed(Alice)
				holder.Make("server", 4096)
				for range 5 {
					next := e.Shimmed(Bob)
					next.Fails(unix.EEXIST, "shm_open", "server", Exclusive, 0o600)
					holder.Kill()
					next.Make("server", 4096)
					holder = next
				}
				other := e.Shimmed(Alice)
				other.Fails(unix.EACCES, "shm_open", "server", Create, 0o600)
				holder.Kill()
				other.Fails(unix.EACCES, "shm_open", "server", unix.O_RDWR)
				other.Do("shm_open", "server", Create, 0o600)
				e.Equal("reclaims", len(e.Events(control.EventReclaim)), 6)
			})
		})
	}
}

func TestShimGetsNoMoreThanAMountGives(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, "grace=1h", "collect=dead")
		e.Unhurried = true
		alice, bob := e.Shimmed(Alice), e.Shimmed(Bob)
		alice.Do("mkdir", Path("private"), 0o700)
		alice.Do("mkdir", Path("readable"), 0o755)
		for _, name := range []string{"stolen", "private/stolen", "readable/stolen"} {
			alice.Make(name, 4096)
			e.Entry(name)
			e.Must(os.Remove(Path(name)))
			_, errno := bob.Try("unlink", Path(name))
			e.Equal("Bob's unlink of "+name+" fails", errno != 0, true)
			alice.Do("unlink", Path(name))
		}
		alice.Fails(unix.ENOENT, "shm_unlink", "never")

		alice.Make("private/orphan", 4096)
		alice.Make("source", 4096)
		alice.Kill()
		bob.Fails(unix.EACCES, "open", Path("private/orphan"), Create, 0o600)
		e.Shimmed(Alice).Fails(unix.EEXIST, "link", Path("source"), Path("source"))
		e.Equal("what is there", []bool{Exists("private/orphan"), Exists("source")}, []bool{true, true})
	})
}

func TestShimTellsWhatAShortLifeMade(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead", "keep_plain")
		var segments, plain []string
		for i := range 20 {
			segments, plain = append(segments, fmt.Sprint("segment", i)), append(plain, fmt.Sprint("plain", i))
			script := fmt.Sprint("open segment", i, " rwc size write open plain", i, " rwc write size map die")
			_ = play(e, script, "env", "LD_PRELOAD="+Shim).cmd.Wait()
		}
		allGo(e, segments...)
		allStay(e, plain...)
	})
}

// The event of Bob's create is read when the name leads to Alice's file, and Bob's report is about that one.
func TestReportCountsForNoOtherUsersFile(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead", "keep_plain")
		e.Unhurried = true
		alice, bob := e.ActorOf(Alice), e.Shimmed(Bob)
		bob.Make("hello", 4096)
		whileStopped(e, func() {
			bob.Do("close", bob.Do("open", Path("data"), unix.O_CREAT|unix.O_WRONLY, 0o600))
			bob.Do("rename", Path("data"), Path("aside"))
			alice.Do("close", alice.Do("open", Path("data"), unix.O_CREAT|unix.O_WRONLY, 0o666))
			bob.Do("close", bob.Do("shm_open", "aside", Create, 0o600))
			fd, _ := bob.Try("shm_open", "data", Create, 0o600) // fs.protected_regular may refuse that
			_, _ = bob.Try("ftruncate", fd, 4096)
		})
		e.Equal("its kind", e.Entry("data").Class, control.ClassPlain)
	})
}

func TestReportedReadHidesNoUnreportedWrite(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, Quick, "collect=dead")
		e.Must(os.Symlink(Shm, "link"))
		playToPause(e, "open db wc write close pause")
		writer := e.Start(Session(Command(0, "env", "LD_PRELOAD="+Shim, ActorProgram)))
		writer.Do("close", writer.Do("open", Path("log"), unix.O_CREAT|unix.O_WRONLY, 0o600))
		whileStopped(e, func() {
			writer.Do("close", writer.Do("open", Path("db"), unix.O_RDONLY))
			writer.Do("close", writer.Do("open", "link/db", unix.O_RDWR))
		})
		writer.Kill()
		allStay(e, "log")
	})
}

func TestShimIsAnsweredOnlyAboutItsOwnTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir hosts")
		e.Watch("--all", "grace=1h", "collect=dead")
		e.Leak("orphan")
		e.Must(os.Mkdir(Path("part"), 0o777))
		for what, prepare := range map[string]string{
			"a part of it":  "mount --bind /dev/shm/part /dev/shm",
			"another tmpfs": "mount --bind /dev/shm hosts; mount -t tmpfs shm /dev/shm; export SHMGC_DIR=$PWD/hosts",
		} {
			a := e.Start(Command(0, "unshare", "--mount", "sh", "-ec", prepare+"; LD_PRELOAD="+Shim+" exec "+ActorProgram))
			a.Do("open", Path("orphan"), Exclusive, 0o600)
			a.Fails(unix.EEXIST, "open", Path("orphan"), Exclusive, 0o600)
			_, _ = a.Try("open", Scratch+"/hosts/orphan", Exclusive, 0o600)
			e.Equal("reclaims from "+what, len(e.Events(control.EventReclaim)), 0)
		}
	})
}

func TestIdleConnectionsOfOneUserKeepNobodyWaiting(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch(Shm, "grace=1h", "collect=dead")
		e.Leak("server")
		sockets, _ := filepath.Glob(control.SocketDir + "/watch-*.sock")
		idler := e.ActorOf(Bob)
		for range 900 {
			idler.Do("dial", sockets[0])
		}
		e.Shimmed(Alice).Do("shm_open", "server", Exclusive, 0o600)
	})
}

func TestShimmedRestartGetsItsSpaceAndKeyAmongContainers(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount("", Shm, "", unix.MS_REMOUNT, "size=64m"))
		e.Watch("--all", "grace=1h", "collect=dead")
		e.Unhurried = true
		for start := range 15 {
			a := e.Shimmed(Alice)
			a.Do("fallocate", a.Do("shm_open", start, Exclusive, 0o600), 40<<20)
			a.Do("shmget", 77, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
			a.Kill()
		}
	})
}
