//go:build apps

package apps_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// Real programs of a plain user who has no /dev/fuse, under the shim and with default options.

// The ways in which such a user's shell gets the shim.
var shells = map[string][]string{
	"sandbox":  {Shmgc, "run", "--", "bash"},
	"in_place": {Shmgc, "run", "--in-place", "--", "bash"},
	Watch:      {"env", "LD_PRELOAD=" + Shim, "bash"}, // under root's shmgc watch
}

// shell is Alice's. It lives until the test ends, so what goes has gone during the job.
type shell struct{ service }

func withoutFuse(e *Env) {
	e.NeedRoot()
	e.ReplaceFuse(0o600)
	e.Setenv("HOME", Scratch)
}

// eachShell runs test in a sandbox, in place, and in each of more. open starts
// the shell, with the test's environment at that time.
func eachShell(t *testing.T, test func(e *Env, open func() shell), more ...string) {
	t.Parallel()
	for _, way := range append(more, "sandbox", "in_place") {
		t.Run(way, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				withoutFuse(e)
				if way == Watch {
					if !proc.PidfdTellsStatus() {
						e.Lacks("Linux 6.15, to tell a crash from an exit in these namespaces")
					}
					e.Watch(Shm)
				}
				test(e, func() shell {
					cmd := Session(Command(Alice, shells[way]...))
					input, err := cmd.StdinPipe()
					e.Must(err)
					return shell{service{e, cmd, input, e.Background(cmd)}}
				})
			})
		})
	}
}

func (s shell) run(command string) string {
	s.e.Helper()
	return s.ask(command + "; echo done")
}

// start runs a command in the background, on an input that never ends, until it has printed ready.
func (s shell) start(command, ready string) (pid int) {
	s.e.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(s.run(`[ -p input ] || mkfifo input; : >printed; ` + command + ` <>input >printed 2>&1 & disown; echo $!`)))
	s.e.Must(err)
	var printed []byte
	s.e.Await(command+" is ready or has ended", func() bool {
		ended := !proc.Alive(pid)
		printed, _ = os.ReadFile("printed")
		return ended || strings.Contains(string(printed), ready)
	})
	s.e.Contains(string(printed), ready)
	return pid
}

// contents lists the shell's /dev/shm and segments.
func (s shell) contents() []string {
	s.e.Helper()
	return strings.Fields(s.run(`ls -A /dev/shm; awk 'NR > 1 { print "sysv:" $2 }' /proc/sysvipc/shm`))
}

// awaitNamed waits until so many names have part in them, and returns those.
func (s shell) awaitNamed(count int, part string) (names []string) {
	s.e.Helper()
	s.e.Await(fmt.Sprintf("%d names have %s", count, part), func() bool {
		names = slices.DeleteFunc(s.contents(), func(name string) bool { return !strings.Contains(name, part) })
		return len(names) >= count
	})
	return names
}

// collected waits until nothing is left, and shows that it was shmgc that removed each of names.
func (s shell) collected(names ...string) {
	s.e.Helper()
	s.e.Await("nothing is left", func() bool { return len(s.contents()) == 0 })
	s.e.Contains(s.run("shmgc events --json | grep -E '\"event\":\"(collect|reclaim)\"'"), names...)
}

// killTree kills a process and its descendants so that none can clean up after another.
func killTree(e *Env, top int) {
	e.Helper()
	tree := []int{top}
	for i := 0; i < len(tree); i++ {
		_ = unix.Kill(tree[i], unix.SIGSTOP) // it may have ended by itself
		lists, _ := filepath.Glob(proc.Path(tree[i], "task/*/children"))
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			for child := range strings.FieldsSeq(string(children)) {
				pid, _ := strconv.Atoi(child)
				tree = append(tree, pid)
			}
		}
	}
	// Children first: the kernel continues a stopped process group that loses its parent.
	for _, pid := range slices.Backward(tree) {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	for _, pid := range tree {
		e.Dead(pid)
	}
}

func TestUsersKilledMPIRunsLeaveNothing(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		program := e.MPIJob()
		s := open()
		var leaked []string
		for _, shmem := range []struct{ kind, name string }{{"posix", "open_mpi."}, {"posix", "open_mpi."}, {"mmap", "vader_segment."}} {
			mpirun := s.start("mpirun --mca shmem "+shmem.kind+" -np 4 "+program+" 600", "ready with 4 ranks")
			leaked = append(leaked, s.awaitNamed(4, shmem.name)...)
			killTree(e, mpirun)
		}
		s.collected(leaked...)
	}, Watch)
}

// TestUCXSurvivesAnEagerCleaner shows that it aborts on a bare tmpfs.
func TestUsersUCXSurvivesAnEagerCleaner(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		perftest := e.Need("ucx_perftest", "ucx-utils")
		cleaner := e.Compile("cc", "cleaner.so", "tests/programs/eager_cleaner.c", "-shared", "-fPIC")
		e.Setenv("UCX_TLS", "posix,self")
		s := open()
		const port = 13337
		s.start(fmt.Sprint(perftest, " -p ", port), "")
		e.Await("the server listens", func() bool { return strings.Contains(e.Sh("cat /proc/net/tcp"), fmt.Sprintf(":%X ", port)) })
		e.Contains(s.run(fmt.Sprintf("LD_PRELOAD=%s:$LD_PRELOAD %s 127.0.0.1 -p %d -t tag_bw -s 64 -n 200 -w 10 -f; echo exit $?", cleaner, perftest, port)), "exit 0\n")
		e.Contains(s.run("shmgc events"), "forgive", "ucx_shm_posix_")
		s.collected()
	}, Watch)
}

func TestUsersLeakedSegmentGoes(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		s := open()
		id, made := strings.CutPrefix(strings.TrimSpace(s.run("LC_ALL=C ipcmk -M 1M")), "Shared memory id: ")
		e.Equal("ipcmk made "+id, made, true)
		s.collected("sysv:" + id)
	})
}

// MPICH unlinks its own files as it starts. So does UCX below it, unless ranks may not use each other's /proc.
func TestUsersKilledMPICHLeavesNothing(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		mpiexec, program := mpich(e)
		e.Setenv("UCX_POSIX_USE_PROC_LINK", "n")
		s := open()
		job := s.start(mpiexec+" -n 2 "+program+" 600", "ready with 2 ranks")
		leaked := s.awaitNamed(2, "ucx_shm_posix_")
		killTree(e, job)
		s.collected(leaked...)
	})
}

// With torch_shm_manager killed too, as by a scheduler, nobody else cleans up.
func TestUsersKilledDataLoaderLeavesNothing(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		const python = Bin + "/pytorch/bin/python"
		if _, err := os.Stat(python); err != nil {
			e.Lacks("PyTorch (tests/apps/fetch-pytorch bin/pytorch)")
		}
		e.Run("install", "-m", "644", testProgram("loader.py"), ".")
		s := open()
		job := s.start(python+" loader.py file_system fork", "ready\n")
		leaked := s.awaitNamed(4, "torch_")
		killTree(e, job)
		s.collected(leaked...)
	})
}

// Its resource tracker is killed with it.
func TestUsersPythonServerRestartsUnderOneName(t *testing.T) {
	eachShell(t, func(e *Env, open func() shell) {
		python := e.Need(debianPython, "python3")
		e.Must(os.WriteFile("server.py", []byte(`from multiprocessing.shared_memory import SharedMemory
block = SharedMemory("server", create=True, size=1 << 20)
block.buf[0] = 1
print("ready", flush=True)
input()
`), 0o644))
		s := open()
		for range 10 {
			killTree(e, s.start(python+" server.py", "ready\n"))
		}
		s.collected("server")
	}, Watch)
}

func TestUsersRanksInPlaceShareOneDaemon(t *testing.T) {
	Isolated(t, func(e *Env) {
		withoutFuse(e)
		program := e.MPIJob()
		job := launch(e, Command(Alice, "mpirun", "-np", "4", Shmgc, "run", "--in-place", "--", "sh", "-ec",
			`echo "daemon $`+control.SocketVariable+`"; fallocate -l 4096 /dev/shm/leak$OMPI_COMM_WORLD_RANK; exec `+program+" 600"))
		e.Contains(job.printed(), "ready with 4 ranks")
		var daemons []string
		e.Await("each rank has named its daemon", func() bool {
			daemons = regexp.MustCompile(`daemon \S+\n`).FindAllString(job.printed(), -1)
			return len(daemons) == 4
		})
		e.Equal("daemons", slices.Compact(daemons), daemons[:1])

		e.Collected("leak0", "leak1", "leak2", "leak3")
		e.Equal("files of the living ranks", e.Sh("ls /dev/shm | grep -c ^open_mpi"), "4\n")
		job.interrupt(e)
		sandboxGone(e)
	})
}
