package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// run returns shmgc run with a plain user on the cached path, so that both collect.
func run(uid int, args ...string) *exec.Cmd {
	return Command(uid, append([]string{Shmgc, "run", "--cached"}, args...)...)
}

func eachUser(t *testing.T, test func(e *Env, uid int)) {
	t.Parallel()
	for name, uid := range map[string]int{"root": 0, "user": Alice} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				if uid != 0 {
					e.OpenFuseToAll()
				}
				test(e, uid)
			})
		})
	}
}

// nothingLeft fails unless the only processes are the test's own, and its /dev/shm is untouched.
func nothingLeft(e *Env) {
	e.Helper()
	e.Await("no shmgc process is left", func() bool { return len(Daemons()) == 0 })
	e.Equal("outside", []any{e.FSType(Shm), e.Names(), len(e.Segments())}, []any{"tmpfs", []string{}, 0})
}

func TestLeaksAreCollectedDuringAndAfterTheJob(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		e.Leak("outside")
		r := e.Try(run(uid, "-o", Quick, "--", "sh", "-ec", `
			ls /dev/shm
			printf 'shm_open leak 0102 0600\nftruncate 3 4096\nshmget 0 4096 01600\n' | `+ActorProgram+` >/dev/null
			until [ ! -e /dev/shm/leak ] && [ $(wc -l </proc/sysvipc/shm) = 1 ]; do sleep 0.02; done
			head -c 8192 /dev/zero | dd of=/dev/shm/data status=none
			sleep 0.3; ls /dev/shm`))
		e.Equal("result", r, Result{Out: "data\n", Err: "shmgc: collected 2 files and 1 segment (12 KiB)\n"})
		e.Equal("daemons just after", Daemons(), []int{})
		e.Must(os.Remove(Path("outside")))
		nothingLeft(e)
		e.Equal("with -q", e.Try(run(uid, "-q", "touch", Path("x"))), Result{})
		e.Equal("with nothing leaked", e.Try(run(uid, "true")), Result{})
	})
}

func TestJobSeesWhatItWouldWithout(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		e.Sh("mkdir -m 777 'a dir'; echo seven >seven; chmod 644 seven")
		const probe = `sh -c 'echo "$0"; id -u; id -g; pwd -P; umask; ulimit -Sn; env | sort; cat; cat <&7; ls /proc/$$/fd; grep -E "Sig(Ign|Blk)|CapEff" /proc/self/status'`
		var got [2]string
		for i, prefix := range []string{"", "shmgc run --cached -- "} {
			cmd := Command(uid, "sh", "-c", `cd 'a dir'; umask 027; ulimit -Sn 512; trap '' HUP INT QUIT TTOU; exec 7<../seven; exec `+prefix+probe)
			cmd.Stdin, cmd.Env = strings.NewReader("input\n"), []string{"PATH=" + os.Getenv("PATH"), "ODD=a b\nc"}
			got[i] = e.Output(cmd)
		}
		e.Equal("with shmgc run", got[1], got[0])
		e.Contains(got[1], "input\nseven\n")
	})
}

func TestStatusIsPassedOnExactly(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		for _, script := range []string{"exit 0", "exit 1", "exit 125", "exit 255", "kill -TERM $$", "kill -KILL $$", "kill -INT $$", "kill -USR1 $$", "kill -PIPE $$", "kill -40 $$", "ulimit -c 0; kill -SEGV $$"} {
			e.Equal(script, e.Try(run(uid, "sh", "-c", script)), e.Try(Command(uid, "sh", "-c", script)))
		}
		nothingLeft(e)
	})
}

func TestOwnFailures(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("mkdir path; touch path/plain; echo 'echo script $1' >path/script; chmod +x path/script")
		e.Must(os.Setenv("PATH", Scratch+"/path:"+os.Getenv("PATH")))
		e.Fails(run(0, "no-such-program"), 127, "no-such-program: command not found")
		e.Fails(run(0, "./missing"), 127, "./missing")
		e.Fails(run(0, "plain"), 126, "permission denied")
		e.Fails(run(0, "/"), 126)
		e.Fails(run(0), 2, "requires at least 1 arg")
		e.Fails(run(0, "-o", "grace=x", "true"), 2, "grace=x")
		e.Fails(run(0, "-o", "log=/missing/log", "true"), 125, "log=")
		e.Equal("a script without #!", e.Output(run(0, "script", "-o")), "script -o\n")
		nothingLeft(e)
	})
}

func TestNoNamespaceIs125(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Must(os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)) // of the test's own user namespace
		e.Fails(run(Alice, "true"), 125, "cannot make a namespace", "user.max_user_namespaces", "--in-place")
		e.Equal("in place", e.Try(Command(Alice, Shmgc, "run", "--in-place", "true")), Result{})
	}, UserNS)
}

func TestFallsBackToTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		const probe = "stat -f -c %T /dev/shm; touch /dev/shm/x"
		fallsBack := func(cmd *exec.Cmd, cause string) {
			e.Helper()
			r := e.Try(cmd)
			e.Equal("exit, type and lines", []any{r.Code, r.Out, strings.Count(r.Err, "\n")}, []any{0, "tmpfs\n", 2})
			e.Contains(r.Err, cause, "using a private tmpfs", "collected 1 file")
			nothingLeft(e)
		}
		e.OpenFuseToAll()
		fallsBack(Command(Alice, Shmgc, "run", "--no-shim", "sh", "-c", probe), "--no-shim")
		e.Contains(e.Output(Command(Alice, Shmgc, "run", "-o", "passthrough=off", "sh", "-c", probe)), "fuse")
		e.Fails(Command(Alice, Shmgc, "run", "-o", "passthrough=on", "true"), 125, "passthrough=on")

		// A loader under the name that only glibc before 2.34 gives it.
		e.Sh(`cp $(ldd /bin/sh | grep -o '/[^ ]*ld-linux[^ ]*') ld-2.31.so; ln -s ld-2.31.so loader
			echo 'int system(const char *); int main(int n, char **v) { return system(v[n - 1]); }' | cc -x c -o old -Wl,--dynamic-linker=$PWD/loader -`)
		fallsBack(run(0, "./old", probe), "glibc 2.31")

		e.ReplaceFuse(0o600)
		fallsBack(run(Alice, "sh", "-c", probe), "/dev/fuse: permission denied")
	})
}

func TestSIGKILLLeavesNothing(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		a := e.Start(run(uid, ActorProgram))
		a.Make("file", 4096)
		a.Do("shmat", a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		if uid == 0 && HasPassthrough() {
			a.Do("become", Bob) // which cancels the kernel's parent-death signal
			e.Await("the witness is there", func() bool { return strings.Contains(e.Sh("cat /proc/[0-9]*/comm || true"), "(witness)") })
		}
		a.Kill()
		e.Dead(a.PID)
		nothingLeft(e)
	})
}

func TestProcessLeftBehindKeepsItsMemory(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		job := e.Start(run(uid, "-o", "grace=1h", ActorProgram))
		fd := job.Do("shm_open", "kept", Exclusive, 0o600)
		daemon := job.Fork()
		e.Must(unix.Kill(job.PID, unix.SIGKILL))
		_ = job.Cmd.Wait()
		daemon.Do("ftruncate", fd, 4096)
		daemon.Do("close", fd)
		nothingLeft(e)
		daemon.Make("later", 4096)
		e.Equal("its file", daemon.Do("size", daemon.Do("shm_open", "kept", unix.O_RDWR)), 4096)
		nothingLeft(e)
	})
}

func TestSharedMountsDoNotLeakOut(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, ""))
		before := e.Run("cat", "/proc/self/mountinfo")
		e.Start(run(0, ActorProgram))
		e.Equal("the mount table", e.Run("cat", "/proc/self/mountinfo"), before)
	})
}

func TestSandboxSurvivesItsWorkerAndALaunchersSignals(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		a := e.Start(run(uid, ActorProgram))
		a.Make("before", 4096)
		for _, pid := range Daemons() {
			if argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(argv), "__") {
				e.Must(unix.Kill(pid, unix.SIGTERM))
				if strings.Contains(string(argv), "__worker") {
					e.Must(unix.Kill(pid, unix.SIGKILL))
				}
			}
		}
		e.Equal("contents", a.Do("peek", a.Attach("before")), a.PID)
		a.Do("getxattr", Shm, "system.shmgc.version")
		a.Exit()
		nothingLeft(e)
	})
}

func TestDemo(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		out := e.Output(Command(uid, Shmgc, "demo"))
		e.Contains(out, "6 files  6 segments   54 MiB", "FAILED: no space left on device", "On tmpfs start 7 failed")
		e.Equal("clean rounds on shmgc", strings.Count(out, "0 files  0 segments"), 8)
		nothingLeft(e)
	})
}
