package sandbox_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

const signals = Bin + "/test/signals"

func got(printed string) string {
	return strings.Join(regexp.MustCompile(`got \d\d`).FindAllString(printed, -1), ", ")
}

// awaitJob returns the pid of the signals program, once shmgc run has finished starting it.
func awaitJob(e *Env, printed func() string) int {
	e.AwaitText(printed, "ready ")
	e.Await("the witness runs", func() bool { return strings.Contains(e.Sh("cat /proc/[0-9]*/comm 2>/dev/null; true"), "(witness)") })
	pid, err := strconv.Atoi(regexp.MustCompile(`ready (\d+)`).FindStringSubmatch(printed())[1])
	e.Must(err)
	return pid
}

func TestEachSignalArrivesOnce(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		cmd := run(uid, signals)
		cmd.SysProcAttr.Setpgid = true
		printed := e.Background(cmd)
		awaitJob(e, printed)
		var want []string
		for _, sig := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT} {
			for _, target := range []int{cmd.Process.Pid, -cmd.Process.Pid} {
				// Signals are passed on in order, so the second shows that the first is dealt with.
				for _, send := range [][2]int{{target, int(sig)}, {cmd.Process.Pid, int(unix.SIGUSR1)}} {
					e.Must(unix.Kill(send[0], unix.Signal(send[1])))
					want = append(want, fmt.Sprintf("got %02d", send[1]))
					e.Await("it arrives", func() bool { return strings.Count(printed(), "got") >= len(want) })
				}
			}
		}
		e.Must(cmd.Process.Signal(unix.SIGUSR2))
		e.Must(cmd.Wait())
		e.Equal("signals", got(printed()), strings.Join(append(want, "got 12"), ", "))
	})
}

func TestJobControlInAShell(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		keyboard, shown := e.Terminal(Command(uid, e.Need("bash", "bash"), "--norc", "-i"))
		press := func(keys, until string) {
			_, err := fmt.Fprint(keyboard, keys)
			e.Must(err)
			e.AwaitText(shown, until)
		}
		press("shmgc run --cached -- "+signals+"; echo status=$?\n", "ready ")
		pid := awaitJob(e, shown)
		press("\x03", "got 02")
		press("\x1a", "status=148")
		e.Contains(e.Run("cat", fmt.Sprintf("/proc/%d/stat", pid)), ") T ")
		press("fg; echo resumed=$?\n", "got 18")
		press("\x1c", "got 03")
		e.Must(unix.Kill(pid, unix.SIGUSR2))
		e.AwaitText(shown, "resumed=0")
		e.Equal("signals", got(shown()), "got 02, got 18, got 03, got 12")

		press("shmgc run --cached -- sh -c 'echo $(tty) is mine; exec sed s/^/read-/'; echo status=$?\n", "/dev/pts/0 is mine")
		press("typed\n", "read-typed")
		press("\x03", "typed\n^C")
		// A dying sed could still read the next line.
		e.Await("the prompt is back", func() bool { return strings.Contains(shown()[strings.LastIndex(shown(), "^C"):], "bash-") })
		press("echo last=$?\n", "last=130")
		nothingLeft(e)
	})
}

func TestJobStoppedAndContinuedByItsOwnPid(t *testing.T) {
	Isolated(t, func(e *Env) {
		cmd := run(0, signals)
		pid := awaitJob(e, e.Background(cmd))
		e.Must(unix.Kill(pid, unix.SIGSTOP))
		e.Await("shmgc stops too", func() bool {
			return strings.Contains(e.Run("cat", fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid)), ") T ")
		})
		e.Must(unix.Kill(pid, unix.SIGCONT))
		e.Must(unix.Kill(pid, unix.SIGUSR2))
		e.Must(cmd.Wait())
	})
}
