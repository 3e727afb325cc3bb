package core_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	. "shmgc/tests/harness"
)

// The cgroups are laid out as by Slurm's cgroup/v2. tests/apps has Slurm itself.
func TestJobHoldsWhatItsStepMade(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		job := e.Cgroup().Below("slurmstepd.scope/job_7")
		script, step := job.Below("step_batch/user/task_0").Actor(), job.Below("step_0")
		loader := step.Below("user/task_0").Actor()
		loader.Make("index", 4096)
		loader.Exit()
		step.Remove()
		e.KillWorker()
		outlast(e, "index")
		script.Kill()
		e.Collected("index")
	}, Passthrough, Cached)
}

func TestCgroupThatCannotHoldWellIsNamed(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		warnings := func() string { return strings.Join(e.Status().Warnings, "\n") }
		e.Cgroup().Below("slurmstepd.scope/job_7/step_0/user/task_0").Actor().Make("alone", 4096)
		e.AwaitText(warnings, "PrologFlags=Contain")

		unseen := e.Cgroup().Actor()
		e.Sh("mount -t tmpfs tmpfs /sys/fs/cgroup")
		unseen.Make("unseen", 4096)
		e.AwaitText(warnings, "whose cgroup the daemon cannot see")
		e.Sh("umount /sys/fs/cgroup")
	})
}

func TestReleaseSparesWhatIsNewer(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		service := e.Cgroup().Actor()
		write := func(name string) { service.Do("munmap", service.Make(name, 4096), 4096) }
		write("old")
		stampNow(e, "stamp")
		write("new")
		pid := strconv.Itoa(service.PID)
		e.Fails(Command(0, Shmgc, "release", "--before", "missing", pid), 1, "--before", "missing")
		e.Run(Shmgc, "release", "--before", "stamp", pid)
		e.Collected("old")
		outlast(e, "new")
	}, Passthrough, Cached)
}

// stampNow makes a file that is newer than all before it, however coarse the kernel's clock is.
func stampNow(e *Env, stamp string) {
	made := time.Now()
	e.Await("the clock has moved on", func() bool {
		e.Run("touch", stamp)
		info, err := os.Stat(stamp)
		return err == nil && info.ModTime().After(made)
	})
}
