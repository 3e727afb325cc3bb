//go:build apps

package apps_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// With no collection, only a job's own clean-up can empty /dev/shm.
const guardAlone = "guard,grace=never"

// pythonJob is a program of tests/programs that has said "ready", and waits for input.
type pythonJob struct {
	cmd     *exec.Cmd
	input   io.Closer
	printed func() string
}

func startPython(e *Env, python, program string, args ...string) pythonJob {
	e.Helper()
	cmd := Session(Command(0, append([]string{python, filepath.Join(Root(), "tests/programs", program)}, args...)...))
	input, err := cmd.StdinPipe()
	e.Must(err)
	job := pythonJob{cmd, input, e.Background(cmd)}
	e.AwaitText(job.printed, "ready\n")
	return job
}

// finish lets the job run to its end, and returns its exit code.
func (job pythonJob) finish(e *Env) int {
	e.Helper()
	job.input.Close()
	e.Dead(job.cmd.Process.Pid)
	_ = job.cmd.Wait()
	return job.cmd.ProcessState.ExitCode()
}

func startLoader(e *Env, strategy, startMethod string) pythonJob {
	e.Helper()
	const python = Bin + "/pytorch/bin/python"
	if _, err := os.Stat(python); err != nil {
		e.Lacks("PyTorch (tests/apps/fetch-pytorch bin/pytorch)")
	}
	e.Setenv("TMPDIR", Scratch) // for the sockets of its helpers
	job := startPython(e, python, "loader.py", strategy, startMethod)
	if strategy == "file_system" {
		e.Await("each worker has two batches ready", func() bool { return strings.Count(strings.Join(e.Names(), " "), "torch_") >= 4 })
	}
	return job
}

const deleteEverything = "find /dev/shm -mindepth 1 -delete"

// cleanAllTheTime has a stranger delete whatever it can, until stop is called.
func cleanAllTheTime(e *Env) (stop func()) {
	cleaner := Session(Command(0, "sh", "-c", "until [ -e stop ]; do "+deleteEverything+"; sleep 0.01; done; rm stop"))
	e.Background(cleaner)
	return func() {
		e.Must(os.WriteFile("stop", nil, 0o600))
		e.Must(cleaner.Wait())
	}
}

func nobodyWasAStranger(e *Env) {
	e.Helper()
	e.Equal("unlinks that were refused", e.Events(control.EventRefuse), []control.Event(nil))
	e.Equal("unlinks of held files", e.Events(control.EventUnlinkHeld), []control.Event(nil))
}

// pyTorchHasCleanedUp waits for PyTorch's own clean-up. That misses a file of OpenMP's
// for each worker, as it does on tmpfs, and those must then be collected.
func pyTorchHasCleanedUp(e *Env) {
	e.Helper()
	e.Await("only OpenMP's files are left", func() bool {
		return !slices.ContainsFunc(e.Names(), func(name string) bool { return !strings.HasPrefix(name, "__KMP_") })
	})
	e.Remount(Quick)
	e.Empty()
}

func TestACleanerBreaksPyTorchOnTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		job := startLoader(e, "file_system", "fork")
		e.Sh(deleteEverything)
		e.Equal("exit code", job.finish(e), 1)
		e.Contains(job.printed(), "No such file or directory")
	})
}

func TestGuardSavesPyTorchFromACleaner(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(guardAlone)
		job := startLoader(e, "file_system", "fork")
		e.Fails(Command(0, "sh", "-c", deleteEverything), 1, "torch_", "busy")
		e.Contains(e.Run(Shmgc, "events", "--state", "refused"), "guard refused an unlink by find[")
		stop := cleanAllTheTime(e)
		e.Equal("exit code", job.finish(e), 0)
		stop()
		e.Contains(job.printed(), "every batch was right")
		pyTorchHasCleanedUp(e)
	}, Passthrough, Cached)
}

func TestHealthyPyTorchBatchesLeaveNoEvent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ strategy, startMethod, options string }{
		{"file_system", "fork", "grace=never"},
		{"file_system", "fork", guardAlone},
		{"file_descriptor", "fork", guardAlone},
	} {
		t.Run(c.strategy+","+c.options, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.Mount(c.options)
				e.Equal("exit code", startLoader(e, c.strategy, c.startMethod).finish(e), 0)
				pyTorchHasCleanedUp(e)
				nobodyWasAStranger(e)
			})
		})
	}
}

// torch_shm_manager outlives a job to remove what that has left.
func TestPyTorchCleansUpAfterAKillUnderGuard(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(guardAlone)
		job := startLoader(e, "file_system", "fork")
		e.Must(job.cmd.Process.Kill())
		job.finish(e)
		pyTorchHasCleanedUp(e)
		nobodyWasAStranger(e)
	})
}

func TestPythonCleansUpUnderGuard(t *testing.T) {
	EachPath(t, func(e *Env) {
		python := e.Need("python3", "python3")
		e.Mount(guardAlone)
		for _, ending := range []string{"maker", "worker", "tracker"} {
			job := startPython(e, python, "shared_block.py", ending)
			e.Equal("exit code", job.finish(e), 0)
			e.Empty()
			e.Equal("the tracker found a leak", strings.Contains(job.printed(), "leaked shared_memory"), ending == "tracker")
		}
		killed := startPython(e, python, "shared_block.py", "maker")
		e.Must(killed.cmd.Process.Kill())
		killed.finish(e)
		e.Empty()
		nobodyWasAStranger(e)
	})
}

func TestGuardSavesPythonFromACleaner(t *testing.T) {
	EachPath(t, func(e *Env) {
		python := e.Need("python3", "python3")
		job := startPython(e, python, "shared_block.py", "maker")
		e.Sh(deleteEverything)
		e.Equal("exit code on tmpfs", job.finish(e), 1)

		e.Mount(guardAlone)
		job = startPython(e, python, "shared_block.py", "maker")
		e.Fails(Command(0, "sh", "-c", deleteEverything), 1, "psm_", "sem.mp-", "busy")
		e.Equal("exit code under guard", job.finish(e), 0)
		e.Equal("printed", job.printed(), "ready\nthe worker wrote 42\n")
		e.Empty()
	})
}
