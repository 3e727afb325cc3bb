//go:build apps

package apps_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

const slurmConf = `
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool-%n
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/%n.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
TaskPlugin=task/none
MpiDefault=pmix
MessageTimeout=60
TmpFS=/run/scratch
KillWait=20
SlurmdParameters=config_overrides
ReturnToService=2
PartitionName=all Nodes=ALL Default=YES
`

// cluster describes a Slurm whose nodes are all this machine, and share its /dev/shm.
type cluster struct {
	moreNodes int
	cgroups   bool // proctrack/cgroup
	scripts   bool // the shipped prolog and epilog
	private   bool // job_container/tmpfs
}

// start returns once jobs can be submitted. The caller stays in the cluster's network namespace.
func (c cluster) start(e *Env) {
	e.NeedRoot()
	if !HasOwnPIDs() { // a watcher has taken the process feed, for which the test had the machine's network
		runtime.LockOSThread()
		e.Must(unix.Unshare(unix.CLONE_NEWNET))
	}
	e.Must(unix.Sethostname([]byte("localhost")))
	e.Run(e.Need("ip", "iproute2"), "link", "set", "lo", "up")
	// Slurm resolves names with AI_ADDRCONFIG, for which 127.0.0.1 is no address.
	e.Run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
	e.Sh("mkdir -p /run/slurm/state /run/munge")
	e.Setenv("HOME", Scratch)
	e.Setenv("SLURM_CONF", "/run/slurm/slurm.conf")
	configure(e, "slurm.conf", slurmConf)
	for node := range c.moreNodes + 1 {
		configure(e, "slurm.conf", fmt.Sprintf("NodeName=n%d NodeHostname=localhost Port=%d CPUs=4 RealMemory=400", node, 7000+node))
	}
	if c.cgroups || c.scripts || c.private {
		configure(e, "slurm.conf", "PrologFlags=Contain")
	}
	if c.scripts {
		e.Run("cp", Root()+"/packaging/slurm/prolog", Root()+"/packaging/slurm/epilog", "/run/slurm")
		e.Run("mount", "--bind", Bin, "/usr/local/sbin")
		configure(e, "slurm.conf", "Prolog=/run/slurm/prolog\nEpilog=/run/slurm/epilog")
	}
	if c.private {
		configure(e, "slurm.conf", "JobContainerType=job_container/tmpfs")
		configure(e, "job_container.conf", "AutoBasePath=true\nBasePath=/run/slurm/private")
	}
	confine := c.trackProcesses(e)

	e.Run(e.Need("mungekey", "munge"), "--create", "--keyfile", "/run/munge/key")
	e.Run("munged", "--force", "--key-file=/run/munge/key", "--log-file=/run/munge/log", "--seed-file=/run/munge/seed", "--pid-file=/run/munge/pid")
	e.Background(Command(0, e.Need("slurmctld", "slurmctld"), "-D"))
	e.Await("the controller listens", func() bool { return e.Run("ss", "-Hltn", "sport", "6817") != "" })
	for node := range c.moreNodes + 1 {
		e.Background(Session(Command(0, "sh", "-ec", fmt.Sprintf("%s; exec %s -D -N n%d", confine, e.Need("slurmd", "slurmd"), node))))
	}
	e.Cleanup(func() {
		if e.Failed() {
			e.Logf("shmgc ls:\n%s", e.Try(Command(0, Shmgc, "ls")).Out)
		}
	})
	e.Await("the nodes are idle", func() bool { return e.Try(Command(0, e.Need("sinfo", "slurm-client"), "-ho", "%t")).Out == "idle\n" })
}

func configure(e *Env, name, lines string) {
	earlier, _ := os.ReadFile("/run/slurm/" + name)
	e.Must(os.WriteFile("/run/slurm/"+name, fmt.Appendln(earlier, lines), 0o644))
}

// trackProcesses sets the process tracking up, and returns a command for slurmd's shell.
//
// Slurm's cgroup/v2 refuses a hybrid machine, so this is cgroup/v1. Slurm sees a cgroup
// of the test's as the whole freezer. In v2 its jobs stay in slurmd's, as under systemd.
func (c cluster) trackProcesses(e *Env) (confine string) {
	if !c.cgroups {
		configure(e, "slurm.conf", "ProctrackType=proctrack/linuxproc")
		return ":"
	}
	configure(e, "slurm.conf", "ProctrackType=proctrack/cgroup")
	configure(e, "cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/run/slurm/cgroup")
	e.Run("mount", "--mkdir", "--bind", e.FreezerCgroup().Dir, "/run/slurm/cgroup/freezer")
	return "echo $$ > " + e.Cgroup().Dir + "/cgroup.procs"
}

// batchJob is a script that Slurm runs. In it, pause waits for the test, and step
// runs a command line under srun and $run, and stays until a watcher has seen it.
type batchJob struct {
	e      *Env
	id     string
	pauses int
}

const batchPrelude = `#!/bin/sh -e
trap 'echo "the script ended with $?"' EXIT
pauses=0
pause() {
    pauses=$((pauses + 1))
    echo "pause $pauses"
    until [ -e resume.$SLURM_JOB_ID.$pauses ]; do sleep 0.05; done
}
step() { srun $run sh -ec "$1; shmgc status > /dev/null 2>&1 || true"; }
export SLURM_MPI_TYPE=none
`

// submit starts a job, and returns once that has come to its first pause.
func submit(e *Env, user int, script string, flags ...string) *batchJob {
	e.Helper()
	cmd := Command(user, append([]string{"sbatch", "--parsable", "--output=job.%j"}, flags...)...)
	cmd.Stdin = strings.NewReader(batchPrelude + script)
	j := &batchJob{e: e, id: strings.TrimSpace(e.Output(cmd))}
	e.Cleanup(func() {
		if e.Failed() {
			e.Logf("job %s printed:\n%s", j.id, j.printed())
		}
	})
	j.awaitPause()
	return j
}

func (j *batchJob) printed() string {
	text, _ := os.ReadFile("job." + j.id)
	return string(text)
}

func (j *batchJob) awaitPause() {
	j.e.Helper()
	j.pauses++
	pause := fmt.Sprintf("pause %d\n", j.pauses)
	j.e.Await("the job pauses", func() bool {
		return strings.Contains(j.printed(), pause) || strings.Contains(j.printed(), "the script ended")
	})
	j.e.Contains(j.printed(), pause)
}

func (j *batchJob) letGo() {
	j.e.Must(os.WriteFile(fmt.Sprintf("resume.%s.%d", j.id, j.pauses), nil, 0o644))
}

// resume lets the job run to its next pause.
func (j *batchJob) resume() {
	j.e.Helper()
	j.letGo()
	j.awaitPause()
}

// finish lets the job run to its end, which must be a good one.
func (j *batchJob) finish() {
	j.e.Helper()
	j.letGo()
	j.awaitState("COMPLETED")
}

func (j *batchJob) cancel() {
	j.e.Helper()
	j.e.Run("scancel", j.id)
	j.awaitState("CANCELLED")
}

// awaitState waits for the end of the job and of its epilog.
func (j *batchJob) awaitState(want string) {
	j.e.Helper()
	var state string
	j.e.Await("the job is over", func() bool {
		state = strings.TrimSpace(j.e.Run("squeue", "--noheader", "--states=all", "--format=%T", "--jobs="+j.id))
		return state != "RUNNING" && state != "COMPLETING"
	})
	j.e.Equal("the job's state", state, want)
}
