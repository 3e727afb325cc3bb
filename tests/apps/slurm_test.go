//go:build apps

package apps_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

const slurmConf = `
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmix
TmpFS=/run/scratch
KillWait=5
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost CPUs=4 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES
`

// startSlurm starts a cluster of one node.
func startSlurm(e *Env) {
	e.NeedRoot()
	// Slurm resolves names with AI_ADDRCONFIG, for which 127.0.0.1 is no address.
	e.Run(e.Need("ip", "iproute2"), "address", "add", "127.0.0.2/8", "dev", "lo")
	e.Sh("mkdir -p /run/slurm/state /run/slurm/spool /run/munge")
	e.Must(os.WriteFile("/run/slurm/slurm.conf", []byte(slurmConf), 0o644))
	e.Setenv("SLURM_CONF", "/run/slurm/slurm.conf")
	e.Run(e.Need("mungekey", "munge"), "--create", "--keyfile", "/run/munge/key")
	e.Run("munged", "--force", "--key-file=/run/munge/key", "--log-file=/run/munge/log", "--seed-file=/run/munge/seed", "--pid-file=/run/munge/pid")
	e.Background(Command(0, e.Need("slurmctld", "slurmctld"), "-D"))
	e.Background(Command(0, e.Need("slurmd", "slurmd"), "-D"))
	e.Await("the node is idle", func() bool { return e.Try(Command(0, e.Need("sinfo", "slurm-client"), "-ho", "%t")).Out == "idle\n" })
}

func TestSlurmRanksShareOneSandbox(t *testing.T) {
	for name, user := range map[string]int{"root": 0, "user": nobody} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				program := e.MPIJob()
				e.OpenFuseToAll()
				e.Setenv("HOME", Scratch)
				startSlurm(e)
				srun := func(args ...string) []string {
					return append([]string{"srun", "--kill-on-bad-exit", "-n", "4", Shmgc, "run", "--cached", "--"}, args...)
				}
				e.Contains(e.Output(Command(user, srun(program, "peek")...)), "ready with 4 ranks")
				sandboxGone(e)

				e.Run("cp", Root()+"/packaging/slurm/job.sbatch", ".")
				e.Output(Command(user, "sbatch", "--wait", "--output=batch.out", "job.sbatch", program, "peek"))
				e.Contains(e.Run("cat", "batch.out"), "ready with 4 ranks")
				sandboxGone(e)

				// Without PMIx the step names the sandbox.
				cmd := Command(user, srun("sh", "-c",
					"touch /dev/shm/$SLURM_PROCID; until [ $(ls /dev/shm | wc -l) = 4 ]; do sleep 0.05; done; echo met")...)
				cmd.Env = append(os.Environ(), "SLURM_MPI_TYPE=none")
				e.Equal("ranks that met", e.Output(cmd), strings.Repeat("met\n", 4))
				sandboxGone(e)

				for how, end := range map[string]func(launched){
					"scancel":       func(launched) { e.Sh("scancel $(squeue -ho %i)") },
					"a rank killed": func(job launched) { e.Must(unix.Kill(job.last, unix.SIGKILL)) },
				} {
					job := launch(e, Command(user, srun(program, "600")...))
					e.Contains(job.printed(), "ready with 4 ranks")
					e.Equal("files outside", e.Names(), []string{})
					end(job)
					e.Equal("srun failed after "+how, job.cmd.Wait() != nil, true)
					sandboxGone(e)
				}
			})
		})
	}
}
