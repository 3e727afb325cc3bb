//go:build apps

package apps_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// interruptStaging runs a script from a login's shell, and gives it a Ctrl-C once it is ready.
func interruptStaging(e *Env, s setup, script string) {
	staged := []string{"images.npy", "READY"}
	s.start(e)
	login := startReady(e, "sh", "-c", "trap : INT; "+script+"; echo paused; read -r resumed")
	s.keeps(e, staged...)
	login.signalGroup(unix.SIGINT)
	e.AwaitText(login.printed, "paused\n")
	if s.policy == dead {
		s.outlastGrace(e)
		e.Equal("the data and its marker exist", Exists("images.npy"), Exists("READY"))
		login.kill()
		awaitNoFile(e)
		return
	}
	login.kill()
	s.keeps(e, staged...)
	e.Equal("the sum", e.Run(debianPython, "-c", "import numpy; print(numpy.load('/dev/shm/images.npy').sum())"), fmt.Sprintln(7<<20))
}

func TestInterruptedPythonLeavesItsDataWithItsMarker(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		interruptStaging(e, s, strings.Join(python(e, "numpy", "stage_images.py", Path("READY")), " "))
	})
}

func TestInterruptedScriptLeavesItsDataWithItsMarker(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		fill := strings.Join(python(e, "numpy", "stage_images.py"), " ")
		interruptStaging(e, s, "sh -ec '"+fill+"; touch /dev/shm/READY; echo ready; read -r resumed'")
	})
}

func TestNotebookFindsItsResultsAfterARestart(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e)
		kernel := startReady(e, python(e, "numpy", "notebook.py", "write")...)
		s.outlastGrace(e) // a watcher sees its mappings meanwhile
		e.Equal("its end", kernel.end(unix.SIGTERM), "signal: terminated")
		s.keeps(e, "weights.npy", "features.dat", "runs.db", "runs.db-wal", "runs.db-shm")
		e.Equal("the sums", e.Run(python(e, "numpy", "notebook.py", "read")...), "1000\n2000\n3000\n")
	}, crashed)
}

func TestNotesOutliveAShellThatIsHungUp(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e)
		e.Setenv("HOME", Scratch)
		shell := Command(0, "bash", "--norc")
		keyboard, shown := e.Terminal(shell)
		_, err := fmt.Fprintln(keyboard, "echo results >/dev/shm/notes; echo saved $?")
		e.Must(err)
		e.AwaitText(shown, "saved 0")
		e.Must(shell.Process.Signal(unix.SIGHUP))
		e.Equal("its end", shell.Wait(), "signal: hangup")
		s.keeps(e, "notes")
		e.Equal("the notes", e.Run("cat", Path("notes")), "results\n")
	}, crashed)
}

func TestLTTngBuffersAreReadAfterACrash(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		e.Need("lttng", "lttng-tools")
		e.Need("babeltrace2", "babeltrace2")
		traced := e.Compile("cc", "traced", "tests/programs/traced.c", "-llttng-ust")
		e.Setenv("HOME", Scratch)
		e.Setenv("LTTNG_UST_REGISTER_TIMEOUT", "-1")
		s.start(e)
		daemon := startService(e, offline("lttng-sessiond", "--no-kernel")...)
		e.Await("LTTng answers", func() bool { return e.Try(Command(0, "lttng", "--no-sessiond", "list")).Code == 0 })
		e.Sh(`lttng --no-sessiond create flight --snapshot --shm-path=/dev/shm/trace
			lttng --no-sessiond enable-event --userspace 'lttng_ust_tracef:*'
			lttng --no-sessiond start`)
		program := startReady(e, traced)
		s.outlastGrace(e)
		buffers := namesBelow(e, "trace")
		killSession(e, daemon.cmd)
		program.kill()
		s.keeps(e, buffers...)
		e.Equal("events", strings.Count(e.Run("lttng-crash", Path("trace")), "last words"), 100)
	}, crashed)
}

func TestStagedSegmentOutlivesItsServersCrash(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e)
		stager, server := e.Start(Session(Command(0, ActorProgram))), e.Start(Session(Command(0, ActorProgram)))
		stager.Make("model", 4096)
		server.Attach("model")
		s.outlastGrace(e) // a watcher sees that it is a segment
		stager.Exit()
		s.keeps(e, "model")
		server.Kill()
		s.keeps(e, "model")
		restarted := e.Actor()
		e.Equal("its first word", restarted.Do("peek", restarted.Attach("model")), stager.PID)
	}, crashed)
}

// A maildir is broken without its empty directories, and Python makes them only in a new one.
func TestMaildirOfAKilledServiceTakesMoreMail(t *testing.T) {
	const deliver = `import mailbox, sys
box = mailbox.Maildir("/dev/shm/mail")
box.add("Subject: hello")
print(len(box), "ready", flush=True)
sys.stdin.readline()`
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e)
		startReady(e, debianPython, "-c", deliver).kill()
		want := "2 ready\n"
		if s.policy == dead {
			awaitNoFile(e)
			want = "1 ready\n"
		}
		s.outlastGrace(e)
		e.Equal("messages after a restart", e.Run(debianPython, "-c", deliver), want)
	})
}
