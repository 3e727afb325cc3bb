//go:build apps

package apps_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// eachOldGlibc runs test with an actor that is built against a real old glibc, and runs on it.
func eachOldGlibc(t *testing.T, test func(e *Env, version, actor string)) {
	t.Parallel()
	for _, version := range []string{"2.17", "2.28"} {
		t.Run(version, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				root := Bin + "/glibc/" + version
				if _, err := os.Stat(root); err != nil {
					e.Lacks("glibc " + version + " (tests/glibc/fetch bin/glibc)")
				}
				lib := root + "/usr/lib64"
				test(e, version, e.Compile("cc", "old-actor", "tests/programs/actor.c", "--sysroot="+root, "-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu", // for the kernel's headers
					"-B"+lib, "-L"+lib, "-L"+root+"/lib64",
					"-pthread", "-lrt", "-Wl,--dynamic-linker="+root+"/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath="+root+"/lib64"))
			})
		})
	}
}

func TestShimLoadsOnOldGlibc(t *testing.T) {
	eachOldGlibc(t, func(e *Env, version, actor string) {
		e.Mount(Quick)
		// Without libdl the shim loads that itself.
		for i, preload := range []string{Shim, Shim + ":libdl.so.2"} {
			a := e.Start(Command(Alice, "env", "LD_PRELOAD="+preload, actor))
			e.Contains(e.Run("cat", proc.Path(a.PID, "maps")), "libc-"+version+".so", "libshmgc.so")
			a.Do("poke", a.Do("shmat", a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)), 1)
			a.Fails(unix.EINVAL, "shmat", 123456)
			a.Kill()
			e.Empty()
			e.Equal("segments collected", e.Status().Totals.CollectedSegments.Count, i+1)
		}
	})
}

func TestMountNamesAProgramWithOldGlibc(t *testing.T) {
	eachOldGlibc(t, func(e *Env, version, actor string) {
		e.Mount("dry_run")
		e.Run("df", Shm)
		e.Equal("warnings for a new glibc", e.Status().Warnings, []string{})
		for _, call := range []string{"shm_open", "sem_open"} {
			a := e.Start(Command(Alice, actor))
			a.Do("name", "uses-"+call[:3])
			a.Try(call, "/name", unix.O_RDWR) // without O_CREAT, since it looks outside the test's /dev/shm
			warning := "uses-" + call[:3] + " has glibc " + version
			e.Contains(strings.Join(e.Status().Warnings, "\n"), warning, "shmgc run")
			e.AwaitText(e.Log, warning)
		}
	})
}

func TestSandboxServesOldGlibcStartedByAScript(t *testing.T) {
	eachOldGlibc(t, func(e *Env, version, actor string) {
		e.OpenFuseToAll()
		for _, uid := range []int{0, Alice} {
			r := e.Try(Command(uid, Shmgc, "run", "--cached", "-o", Quick, "sh", "-ec", `
				exec 3>/dev/shm/open; echo before >/dev/shm/staged
				printf 'shm_open /segment 0102 0600\nsem_open /lock 0100\n' | `+actor+` | grep -c '^-' || true
				echo after >&3; cat /dev/shm/staged /dev/shm/open; ls /dev/shm`))
			e.Equal("output", r.Out, "0\nbefore\nafter\nopen\nsegment\nsem.lock\nstaged\n")
			e.Contains(r.Err, "old-actor has glibc "+version, "plain tmpfs from then on")
			sandboxGone(e)
		}
	})
}

func TestWatchServesOldGlibc(t *testing.T) {
	eachOldGlibc(t, func(e *Env, _, actor string) {
		e.Watch(Shm, Quick, "collect=dead")
		a := e.Start(Session(Command(Alice, actor)))
		fd := a.Do("shm_open", "/segment", Exclusive, 0o600)
		a.Do("ftruncate", fd, 4096)
		a.Do("sem_open", "/lock", unix.O_CREAT)
		a.Do("mmap", fd, 4096)
		e.Kept("segment", "sem.lock")
		e.Equal("kinds", []string{e.Entry("segment").Class, e.Entry("sem.lock").Class}, []string{"segment", "segment"})
		a.Kill()
		e.Empty()
	})
}

func TestSandboxOfRootWatchesOldGlibc(t *testing.T) {
	eachOldGlibc(t, func(e *Env, version, actor string) {
		cmd := Command(0, Shmgc, "run", actor)
		cmd.Stdin = strings.NewReader("shm_open /segment 0102 0600\n")
		e.Contains(e.Try(cmd).Err, "glibc "+version, "under shmgc watch", "collected 1 file")
	})
}
