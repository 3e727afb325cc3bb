package watch_test

import (
	"fmt"
	"os"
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
