package sandbox_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// joinJob starts a job in place that only lasts, and returns the environment of its processes.
func joinJob(e *Env, options string) (job *Actor, env []string) {
	e.NeedRoot()
	job = e.Start(Command(Alice, Shmgc, "run", "-q", "--in-place", "-o", options, ActorProgram))
	environment, err := os.ReadFile(proc.Path(job.PID, "environ"))
	e.Must(err)
	return job, strings.FieldsFunc(string(environment), func(r rune) bool { return r == 0 })
}

func statusIn(e *Env, env []string) (status control.Status) {
	e.Helper()
	for _, variable := range env {
		if socket, ok := strings.CutPrefix(variable, control.SocketVariable+"="); ok {
			e.Setenv(control.SocketVariable, socket)
		}
	}
	e.JSON(Alice, &status, "status")
	return status
}

func compileRough(e *Env) string {
	return e.Compile("cc", "rough", "tests/programs/rough.c", "-pthread")
}

func TestShimIsSafeAndMissesNothing(t *testing.T) {
	Isolated(t, func(e *Env) {
		rough := compileRough(e)
		_, env := joinJob(e, Quick)
		for _, way := range []string{"calls", "threads", "signals", "forks", "descriptors", "reopen 50000"} {
			cmd := Command(Alice, append([]string{rough}, strings.Fields(way)...)...)
			cmd.Env = env
			e.Equal(way, e.Try(cmd), Result{})
			e.Empty()
		}
	})
}

func TestProcessThatIsKilledAnywhereLeaksNothing(t *testing.T) {
	Isolated(t, func(e *Env) {
		rough := compileRough(e)
		_, env := joinJob(e, Quick)
		for range 200 {
			cmd := Command(Alice, rough, "churn")
			cmd.Env = env
			a := e.Start(cmd)
			time.Sleep(rand.N(2 * time.Millisecond))
			a.Kill()
		}
		e.Empty()
	})
}

func TestStoppedOrDeadDaemonFailsNoCall(t *testing.T) {
	Isolated(t, func(e *Env) {
		_, env := joinJob(e, "grace=1h")
		daemon := statusIn(e, env)
		early := e.ActorOf(Alice, env...)
		early.Make("early", 4096)
		e.Stop(daemon.SupervisorPID)
		e.Stop(daemon.WorkerPID)
		late := e.ActorOf(Alice, env...)
		late.Say("shm_open", "late", Exclusive, 0o600)
		for range 5000 { // more than a ring takes
			early.Do("close", early.Do("shm_open", "early", unix.O_RDWR))
		}
		early.Make("unreported", 4096)
		fd, _ := late.Answer()
		late.Do("ftruncate", fd, 4096)
		late.Fails(unix.EEXIST, "shm_open", "early", Exclusive, 0o600)
		late.Fails(unix.ENOENT, "shm_unlink", "missing")
		early.Kill()
		late.Kill()
		e.Must(unix.Kill(daemon.WorkerPID, unix.SIGCONT))
		e.Must(unix.Kill(daemon.SupervisorPID, unix.SIGCONT))
		last := e.ActorOf(Alice, env...)
		for _, name := range []string{"late", "unreported"} {
			last.Fails(unix.EEXIST, "shm_open", name, Exclusive, 0o600)
		}

		for _, pid := range []int{daemon.SupervisorPID, daemon.WorkerPID} {
			_ = unix.Kill(pid, unix.SIGKILL) // the worker may have followed its supervisor
			e.Dead(pid)
		}
		last.Make("after", 4096)
		last.Fails(unix.EEXIST, "shm_open", "early", Exclusive, 0o600)
	})
}

func TestJobGoesOnAfterItsWorkerIsKilled(t *testing.T) {
	Isolated(t, func(e *Env) {
		_, env := joinJob(e, Quick)
		a := e.ActorOf(Alice, env...)
		a.Make("before", 4096)
		old := statusIn(e, env).WorkerPID
		e.Must(unix.Kill(old, unix.SIGKILL))
		e.Await("another worker serves", func() bool { return statusIn(e, env).WorkerPID != old })
		b := e.ActorOf(Alice, env...)
		b.Make("after", 4096)
		b.Kill()
		e.Collected("after")
		e.Equal("its holder lives", Exists("before"), true)

		made := 0
		e.Await("the old process is heard again", func() bool {
			made++
			a.Make(fmt.Sprint("later", made), 4096)
			return statusIn(e, env).Files.Held.Count == 2
		})
		a.Kill()
		e.Collected("before", fmt.Sprint("later", made))
	})
}

func TestDamagedRingKeepsFiles(t *testing.T) {
	Isolated(t, func(e *Env) {
		_, env := joinJob(e, Quick)
		holder, vandal := e.ActorOf(Alice, env...), e.ActorOf(Alice, env...)
		holder.Make("held", 4096)
		vandal.Make("first", 4096)
		e.Equal("held files", statusIn(e, env).Files.Held.Count, 2)
		var start, end int
		_, err := fmt.Sscanf(e.Sh(fmt.Sprintf("grep shmgc-ring /proc/%d/maps", vandal.PID)), "%x-%x", &start, &end)
		e.Must(err)
		vandal.Do("touch", start, end-start)
		vandal.Make("second", 4096)
		vandal.Kill()
		e.Collected("first")
		e.Equal("the held file, and restarts", []any{Exists("held"), statusIn(e, env).WorkerRestarts}, []any{true, 0})
	})
}

func TestCancelledOpenExplainsNoLaterOne(t *testing.T) {
	Isolated(t, func(e *Env) {
		cmd := Command(Alice, compileRough(e), "cancel")
		_, cmd.Env = joinJob(e, Quick)
		maker := e.Start(cmd)
		unshimmed := e.ActorOf(Alice)
		unshimmed.Do("close", unshimmed.Do("open", Path("cancelled"), unix.O_RDWR))
		maker.Kill()
		e.Equal("kept files", statusIn(e, cmd.Env).Files.Kept.Count, 1)
	})
}
