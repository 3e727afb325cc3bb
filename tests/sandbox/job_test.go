package sandbox_test

import (
	"os"
	"testing"

	. "shmgc/tests/harness"
)

func TestSandboxIsAsLargeAsTheNodes(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		size := func(args ...string) string {
			return e.Output(run(uid, append(args, "sh", "-c", "df -h --output=size /dev/shm | tail -n 1 | xargs")...))
		}
		e.Run("mount", "-o", "remount,size=24M", Shm)
		e.Equal("sizes", []string{size(), size("-o", "size=48M")}, []string{"24M\n", "48M\n"})
		e.Mount()
		e.Equal("size over a mount", size(), "24M\n")
	})
}

func TestJobIsToldOfAPlainTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		const tell = "echo ${SHMGC_SANDBOX-unset}"
		e.ReplaceFuse(0o600)
		e.Start(run(Alice, "-q", "--share", "job", ActorProgram))
		e.Equal("alone", e.Output(run(Alice, "sh", "-c", tell)), "plain\n")
		e.Equal("as a later rank", e.Output(run(Alice, "--share", "job", "sh", "-c", tell)), "plain\n")
		e.Setenv("SHMGC_SANDBOX", "plain")
		e.Equal("on a mount", e.Output(run(0, "sh", "-c", tell)), "unset\n")
	})
}

func TestProgramStagedInTheSandboxRuns(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		e.Start(run(uid, "--share", "job", ActorProgram))
		e.Output(run(uid, "--share", "job", "install", "-D", "/bin/echo", Path("bin/staged")))
		e.Setenv("PATH", Path("missing")+":"+Path("bin")+":"+os.Getenv("PATH"))
		for _, name := range []string{Path("bin/staged"), "staged", "echo"} {
			e.Equal(name, e.Output(run(uid, "--share", "job", name, "ran")), "ran\n")
		}
		e.Fails(run(uid, "staged"), 127, "staged: command not found")
	})
}

func TestJobFlagNeedsAJob(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Fails(run(0, "--job"), 125, "SLURM_JOB_ID is not set")
		e.Setenv("SLURM_JOB_ID", "7")
		e.Fails(run(0, "--job", "--share", "name"), 2, "drop one")
		e.Setenv("SLURM_JOB_NUM_NODES", "1")
		e.Setenv("PATH", Bin)
		e.Fails(run(0, "--job"), 125, "srun", "not found")
	})
}
