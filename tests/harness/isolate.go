// Package harness runs black-box tests of the built programs. Each test runs in
// a process of its own with new mount, IPC, pid and network namespaces, a new
// /dev/shm and /run, and a timeout. Whatever it starts ends with it.
//
// EachPath repeats a test with passthrough, on the cached path, and in a user
// namespace. EachEngine adds shmgc watch. Either adds a job's watcher if Job is named.
//
//	func TestLeakIsCollected(t *testing.T) {
//		EachPath(t, func(e *Env) {
//			e.Mount(Quick)
//			a := e.Actor() // a real process that makes the calls it is told to
//			a.Make("segment", 4096)
//			e.Kept("segment")
//			a.Kill()
//			e.Empty()
//		})
//	}
//
// The pitfalls:
//
//   - A plain file passes to the test itself, and so never goes, unless its maker
//     runs under Session or Env.Script.
//   - A test that depends on how a process ended uses EachPathKnowingEnds.
//   - Under Watched a test keeps the machine's pid and network namespaces, for the
//     process feed. A test of watch --all must be Isolated, and so has no feed, unless
//     its build tag vm keeps it to the virtual machines.
//   - Under Job all that starts after Env.Mount has the shim, but the test itself has
//     none, and is no heir. A file that it opens stays. If it makes one, or kills the
//     worker, all plain files so far stay. Other users are not heard, and directories stay.
//   - An actor waits for the test after each call. To be faster than a watcher, give
//     tests/programs/play.c a script.
//   - Never map a file of the mount in the test process. Use an actor.
//   - Wait for a condition with Env.Await. Speed belongs in benchmarks, not in deadlines.
package harness

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Where things are inside a test's namespaces.
const (
	Shm     = "/dev/shm"
	Bin     = "/run/bin" // the built programs, readable by every user
	Shmgc   = Bin + "/shmgc"
	Shim    = Bin + "/libshmgc.so"
	Scratch = "/run/scratch" // writable by every user, and the working directory
)

const (
	roleVar  = "SHMGC_TEST_ROLE"
	binVar   = "SHMGC_TEST_BIN"  // where the programs are, if they are built already
	slowVar  = "SHMGC_TEST_SLOW" // a factor for all deadlines, for an emulated machine
	vmVar    = "SHMGC_TEST_VM"   // set in a virtual machine that is there only for the tests
	childVar = "SHMGC_TEST_INSIDE"
)

var timeout = flag.Duration("limit", 3*time.Minute, "how long one test may take")

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) int {
	if err := Prepare(); err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		return 1
	}
	return m.Run()
}

// Prepare builds the programs. In the first process of new namespaces it sets
// those up instead, runs the program again inside them, and does not return.
func Prepare() error {
	if role := os.Getenv(roleVar); role == "init" || role == "reaper" {
		status, err := initialise(role == "reaper")
		if err != nil {
			return err
		}
		syscall.Exit(status)
	}
	if os.Getenv(binVar) != "" {
		return nil
	}
	// Packages are tested side by side, and build the same files.
	makefile, err := os.Open(filepath.Join(Root(), "Makefile"))
	if err != nil {
		return err
	}
	defer makefile.Close()
	if err := unix.Flock(int(makefile.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	if out, err := exec.Command("make", "-C", Root(), "test-programs").CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return os.Setenv(binVar, filepath.Join(Root(), "bin"))
}

var startDir, _ = os.Getwd()

// Root returns the top of the source tree.
func Root() string {
	dir := startDir
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// initialise is the first process of a test. A reaper has no pid and network
// namespaces of its own, and ends what the test leaves itself.
func initialise(reaper bool) (status int, err error) {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	parents, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if !reaper && os.Getpid() != 1 || reaper && ours == parents {
		return 0, errors.New("not in new namespaces")
	}
	step := func(what string, e error) {
		if err == nil && e != nil {
			err = fmt.Errorf("%s: %w", what, e)
		}
	}
	if step("make the mounts private", unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, "")); err != nil {
		return 0, err
	}
	programs, openErr := unix.OpenTree(unix.AT_FDCWD, os.Getenv(binVar), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	step("find the programs", openErr)
	step("mount /proc", unix.Mount("proc", "/proc", "proc", 0, ""))
	step("mount /dev/shm", unix.Mount("tmpfs", Shm, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "size=4g"))
	if step("mount /run", unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755")); err != nil {
		return 0, err
	}
	step("make directories", errors.Join(os.Mkdir(Bin, 0o755), os.Mkdir(Scratch, 0o777), unix.Chmod(Scratch, 0o1777)))
	step("bind the programs", unix.MoveMount(programs, "", unix.AT_FDCWD, Bin, unix.MOVE_MOUNT_F_EMPTY_PATH))
	if reaper {
		step("adopt orphans", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
		defer endDescendants()
	} else {
		step("bring loopback up", loopback())
	}
	step("set the environment", errors.Join(os.Unsetenv(roleVar), os.Setenv(childVar, "1"), os.Setenv("TMPDIR", Scratch),
		os.Setenv("PATH", Bin+":"+os.Getenv("PATH")+":/usr/sbin:/sbin")))
	if err != nil {
		return 0, err
	}
	_ = unix.CloseRange(3, 1<<31, unix.CLOSE_RANGE_CLOEXEC) // whatever go test's caller left open
	test, err := syscall.ForkExec("/proc/self/exe", os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	for err == nil || errors.Is(err, unix.EINTR) {
		var pid int
		var ended unix.WaitStatus
		if pid, err = unix.Wait4(-1, &ended, 0, nil); pid == test {
			return ended.ExitStatus() & 0xff, nil
		}
	}
	return 0, err
}

func loopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// Inside reports whether this process is in the harness's namespaces.
func Inside() bool { return os.Getenv(childVar) != "" }

// again returns a command that runs this program in new namespaces. A plain
// user always gets a user namespace as well, and root does if userns is set.
// With connector, root keeps the namespaces that the proc connector serves.
func again(ctx context.Context, userns, connector bool, args ...string) *exec.Cmd {
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Args[0], cmd.Env, cmd.WaitDelay = os.Args[0], append(os.Environ(), roleVar+"=init"), 10*time.Second
	sys := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS}
	if root := os.Geteuid() == 0; userns || !root {
		ids := 1
		if root {
			ids = 65536
		}
		sys.Cloneflags |= unix.CLONE_NEWUSER
		sys.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: ids}}
		sys.GidMappings, sys.GidMappingsEnableSetgroups = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: ids}}, root
	}
	if connector && os.Geteuid() == 0 {
		sys.Cloneflags &^= unix.CLONE_NEWPID | unix.CLONE_NEWNET
		cmd.Env = append(cmd.Env, roleVar+"=reaper")
	}
	sys.Pdeathsig, cmd.SysProcAttr = unix.SIGKILL, sys
	return cmd
}

// Isolated runs test in namespaces of its own.
func Isolated(t *testing.T, test func(*Env)) { isolated(t, "", false, test) }

// The ways that a daemon can work.
const (
	Passthrough = "passthrough" // where the kernel has it
	Cached      = "cached"
	UserNS      = "userns" // cached, and the store cannot be opened by id
	Watch       = "watch"  // no mount, but shmgc watch
	// Job is the shim and the watcher of shmgc run --in-place. The test has a user
	// namespace, so that the kernel grants that watcher no more than a plain user's.
	Job = "job"
)

// EachPath runs test once for each of ways. If none of them is a mount's, all of those are added.
func EachPath(t *testing.T, test func(*Env), ways ...string) {
	if len(ways) == 0 || slices.Equal(ways, []string{Job}) {
		ways = append([]string{Passthrough, Cached, UserNS}, ways...)
	}
	t.Parallel()
	for _, way := range ways {
		t.Run(way, func(t *testing.T) { isolated(t, way, false, test) })
	}
}

// EachEngine is EachPath with Watch as one more way.
func EachEngine(t *testing.T, test func(*Env), ways ...string) {
	EachPath(t, test, ways...)
	t.Run(Watch, func(t *testing.T) { Watched(t, test) })
}

// Watched runs test in the way Watch. For the sake of the process feed, it stays
// in the machine's pid and network namespaces, so it must not use watch --all.
func Watched(t *testing.T, test func(*Env)) { isolated(t, Watch, true, test) }

// InJob runs test only in the way Job.
func InJob(t *testing.T, test func(*Env)) {
	t.Parallel()
	t.Run(Job, func(t *testing.T) { isolated(t, Job, false, test) })
}

func isolated(t *testing.T, way string, connector bool, test func(*Env)) {
	if Inside() {
		e := &Env{TB: t, Way: way}
		e.Must(os.Chdir(Scratch))
		test(e)
		return
	}
	t.Parallel()
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	// The inner timeout comes first, and shows where the test hangs.
	limit := Slow(*timeout)
	ctx, cancel := context.WithTimeout(context.Background(), limit+10*time.Second)
	defer cancel()
	out, err := again(ctx, way == UserNS || way == Job, connector, "-test.v", "-test.run="+strings.Join(pattern, "/"), "-test.timeout="+limit.String()).CombinedOutput()
	said := regexp.MustCompile(`(?m)^(=== .*|\s*--- (PASS|FAIL|SKIP).*|PASS|FAIL)\n`).ReplaceAll(out, nil)
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, said)
	case bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" (")):
		t.Skipf("%s", said)
	case bytes.Contains(out, []byte("--- SKIP: ")) && os.Getenv("CI") != "":
		t.Fatalf("a part was skipped, and CI may skip none:\n%s", out)
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" (")):
		t.Fatalf("the test did not run:\n%s", out)
	case len(said) > 0:
		t.Logf("%s", said)
	}
}

// Measure runs a benchmark once, in namespaces of its own. It prints its own results.
func Measure(b *testing.B, benchmark func(*Env)) { measure(b, false, benchmark) }

// MeasureWithFeed is Measure in the namespaces of Watched, so it must not use watch --all.
func MeasureWithFeed(b *testing.B, benchmark func(*Env)) { measure(b, true, benchmark) }

func measure(b *testing.B, connector bool, benchmark func(*Env)) {
	if Inside() {
		e := &Env{TB: b}
		e.Must(os.Chdir(Scratch))
		e.NeedRoot()
		benchmark(e)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10**timeout)
	defer cancel()
	out, err := again(ctx, false, connector, "-test.run=^$", "-test.bench=^"+b.Name()+"$", "-test.benchtime=1x").CombinedOutput()
	fmt.Printf("%s", regexp.MustCompile(`(?m)^((goos|goarch|pkg|cpu): .*|Benchmark.*|\s+1\s.*ns/op|PASS)\n`).ReplaceAll(out, nil))
	if b.ReportMetric(0, "ns/op"); err != nil {
		b.Fatal(err)
	}
}

// Slow stretches a deadline for the machine at hand.
func Slow(d time.Duration) time.Duration { return d * time.Duration(slowness()) }

// Fewer cuts a number of repetitions likewise.
func Fewer(n int) int { return n / slowness() }

func slowness() int {
	factor, _ := strconv.Atoi(os.Getenv(slowVar))
	return max(factor, 1)
}
