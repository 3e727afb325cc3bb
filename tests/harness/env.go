package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Two unprivileged users.
const (
	Alice = 1001
	Bob   = 1002
)

// Env is a test or benchmark inside its namespaces.
type Env struct {
	testing.TB
	Way string // see EachPath
	// Unhurried has actors go on without waiting until a watcher has got round to them.
	Unhurried bool
	// JobUser is whose job StartJob has running. Without one it is root.
	JobUser int

	checksLog bool
}

// Setenv sets a variable for the rest of the test, which has the process to itself.
func (e *Env) Setenv(name, value string) { e.Must(os.Setenv(name, value)) }

// Must fails the test on an error.
func (e *Env) Must(err error) {
	if e.Helper(); err != nil {
		e.Fatal(err)
	}
}

// Equal fails the test unless got is want.
func (e *Env) Equal(what string, got, want any) {
	if e.Helper(); !reflect.DeepEqual(got, want) && fmt.Sprint(got) != fmt.Sprint(want) {
		e.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Contains fails the test unless text has each of parts.
func (e *Env) Contains(text string, parts ...string) {
	e.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			e.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

// Await waits until a condition holds, and fails the test if it never does.
func (e *Env) Await(what string, holds func() bool) {
	e.Helper()
	deadline := time.Now().Add(Slow(30 * time.Second))
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			e.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Lacks skips the test, or in CI fails it.
func (e *Env) Lacks(what string) {
	if e.Helper(); os.Getenv("CI") != "" {
		e.Fatalf("this test needs %s, and CI may skip none", what)
	}
	e.Skipf("needs %s", what)
}

// NeedRoot demands that other users can be played.
func (e *Env) NeedRoot() {
	if ids, _ := os.ReadFile("/proc/self/uid_map"); strings.HasSuffix(string(ids), " 1\n") {
		e.Lacks("root")
	}
}

// Need demands a program, which a Debian package has, and returns its path.
func (e *Env) Need(program, debianPackage string) string {
	e.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		e.Lacks(fmt.Sprintf("%s (apt-get install %s)", program, debianPackage))
	}
	return path
}

// Command returns a command that runs as uid.
func Command(uid int, argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	if cmd.SysProcAttr = new(syscall.SysProcAttr); uid != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	}
	return cmd
}

// Result is how a command ended.
type Result struct {
	Out, Err string
	Status   syscall.WaitStatus
	Code     int // -1 after a signal
}

// Try runs a command to its end.
func (e *Env) Try(cmd *exec.Cmd) Result {
	e.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		e.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.Sys().(syscall.WaitStatus), cmd.ProcessState.ExitCode()}
}

// Output runs a command that must succeed.
func (e *Env) Output(cmd *exec.Cmd) string {
	e.Helper()
	r := e.Try(cmd)
	if r.Code != 0 {
		e.Fatalf("%v: status %#x\n%s%s", cmd.Args, r.Status, r.Out, r.Err)
	}
	return r.Out
}

// Run is Output for a command of root's.
func (e *Env) Run(argv ...string) string {
	e.Helper()
	return e.Output(Command(0, argv...))
}

// Sh runs a shell command that must succeed.
func (e *Env) Sh(script string) string {
	e.Helper()
	return e.Run("sh", "-ec", script)
}

// Fails runs a command that must exit with code and say each of parts.
func (e *Env) Fails(cmd *exec.Cmd, code int, parts ...string) {
	e.Helper()
	r := e.Try(cmd)
	if r.Code != code {
		e.Fatalf("%v: exit %d, want %d\n%s%s", cmd.Args, r.Code, code, r.Out, r.Err)
	}
	e.Contains(r.Err, parts...)
}

// JSON runs shmgc as uid with --json, and decodes what it prints.
func (e *Env) JSON(uid int, into any, args ...string) {
	e.Helper()
	e.Must(json.Unmarshal([]byte(e.Output(Command(uid, append([]string{Shmgc, args[0], "--json"}, args[1:]...)...))), into))
}

// Background starts a command, and returns a function that reads what it has printed so far.
func (e *Env) Background(cmd *exec.Cmd) (printed func() string) {
	e.Helper()
	out, err := os.CreateTemp(Scratch, "out")
	e.Must(err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	e.Must(cmd.Start())
	printed = func() string {
		text, _ := os.ReadFile(out.Name())
		return string(text)
	}
	e.Cleanup(func() {
		if text := printed(); e.Failed() && text != "" {
			e.Logf("%v printed:\n%s", cmd.Args, text[max(len(text)-3000, 0):])
		}
	})
	return printed
}

// AwaitText waits until printed has text.
func (e *Env) AwaitText(printed func() string, text string) {
	e.Helper()
	e.Await(fmt.Sprintf("%q is printed", text), func() bool { return strings.Contains(printed(), text) })
}

// OpenFuseToAll gives /dev/fuse the mode that most systems do, in this namespace.
func (e *Env) OpenFuseToAll() {
	e.NeedRoot()
	e.ReplaceFuse(0o666)
}

// ReplaceFuse binds a FUSE device with this mode over /dev/fuse.
func (e *Env) ReplaceFuse(mode uint32) {
	node := fmt.Sprintf("/run/fuse-%o", mode)
	e.Must(errors.Join(unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(10, 229))), unix.Chmod(node, mode), unix.Mount(node, "/dev/fuse", "", unix.MS_BIND, "")))
}
