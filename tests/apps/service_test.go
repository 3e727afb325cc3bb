//go:build apps

package apps_test

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// A service is a program in a session of its own, so nothing that it makes passes to the test.
type service struct {
	e       *Env
	cmd     *exec.Cmd
	input   io.Writer
	printed func() string
}

func startService(e *Env, argv ...string) service {
	e.Helper()
	cmd := Session(Command(0, argv...))
	input, err := cmd.StdinPipe()
	e.Must(err)
	return service{e, cmd, input, e.Background(cmd)}
}

// startReady starts a service, and returns once that has printed "ready".
func startReady(e *Env, argv ...string) service {
	e.Helper()
	s := startService(e, argv...)
	e.AwaitText(s.printed, "ready\n")
	return s
}

// ask sends a line, and waits until the service prints one more "done".
func (s service) ask(line string) (answer string) {
	s.e.Helper()
	before := len(s.printed())
	_, err := fmt.Fprintln(s.input, line)
	s.e.Must(err)
	s.e.Await("the service has answered "+line, func() (done bool) {
		answer, done = strings.CutSuffix(s.printed()[before:], "done\n")
		return done
	})
	return answer
}

// end signals the service's first process, and returns how that ended.
func (s service) end(signal unix.Signal) string {
	s.e.Helper()
	s.e.Must(s.cmd.Process.Signal(signal))
	return s.wait()
}

func (s service) wait() string {
	s.e.Helper()
	s.e.Dead(s.cmd.Process.Pid)
	_ = s.cmd.Wait()
	return s.cmd.ProcessState.String()
}

// signalGroup signals all of the service's process group at once.
func (s service) signalGroup(signal unix.Signal) {
	s.e.Helper()
	s.e.Must(unix.Kill(-s.cmd.Process.Pid, signal))
}

// kill kills the service's process group, and returns once all of it is gone.
func (s service) kill() {
	s.e.Helper()
	s.signalGroup(unix.SIGKILL)
	s.wait()
	s.e.Await("the service is gone", func() bool { return unix.Kill(-s.cmd.Process.Pid, 0) != nil })
}

// offline gives a command a network of its own, with only loopback. A test of
// the watcher is in the machine's.
func offline(argv ...string) []string {
	return append([]string{"unshare", "--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"}, argv...)
}

// python returns the command for a program of tests/programs that needs Debian's package of a module.
func python(e *Env, module, program string, args ...string) []string {
	e.Helper()
	if found, _ := filepath.Glob("/usr/lib/python3/dist-packages/" + module); len(found) == 0 {
		e.Lacks(fmt.Sprintf("Python's %s (apt-get install python3-%[1]s)", module))
	}
	e.Setenv("OPENBLAS_NUM_THREADS", "1")
	return append([]string{debianPython, testProgram(program)}, args...)
}

const debianPython = "/usr/bin/python3"

func testProgram(name string) string { return filepath.Join(Root(), "tests/programs", name) }
