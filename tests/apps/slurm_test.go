//go:build apps

package apps_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestSlurmRanksShareOneSandbox(t *testing.T) {
	for name, user := range map[string]int{"root": 0, "user": nobody} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				program := e.MPIJob()
				e.OpenFuseToAll()
				cluster{}.start(e)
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

// eachEnding runs a test of a job that finishes, and then of one that is cancelled.
func eachEnding(test func(end func(*batchJob))) {
	test((*batchJob).finish)
	test((*batchJob).cancel)
}

// staging has one step make a plain file and a segment in $dir, and a later one read them.
const staging = `
	step "echo reads > $dir/plain; cp $dir/plain $dir/copy"
	step "fallocate -l 6 $dir/segment; printf 'index ' | dd of=$dir/segment conv=notrunc status=none"
	pause
	step "cat $dir/plain $dir/segment $dir/copy"
	pause
`

const staged = "reads\nindex reads\n"

func TestSlurmJobHoldsWhatItsStepsStage(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "holders=cgroup")
		cluster{cgroups: true}.start(e)
		eachEnding(func(end func(*batchJob)) {
			job := submit(e, nobody, "dir=/dev/shm"+staging)
			e.KillWorker()
			outlast(e, "plain", "copy", "segment")
			job.resume()
			e.Contains(job.printed(), staged)
			end(job)
			e.Collected("plain", "copy", "segment")
		})
	}, Passthrough)
}

// The job's directory needs neither cgroups nor any option.
func TestSlurmPrologGivesTheJobADirectory(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		cluster{scripts: true}.start(e)
		e.Output(Command(Alice, "ln", "-s", Scratch, "/dev/shm/job.1"))
		eachEnding(func(end func(*batchJob)) {
			job := submit(e, nobody, "dir=/dev/shm/job.$SLURM_JOB_ID; sbcast /bin/true $dir/program"+staging)
			dir := "job." + job.id
			e.Equal("the directory", e.Run("stat", "-c", "%A %u", Path(dir)), "drwx------ 65534\n")
			e.Kept(dir+"/plain", dir+"/copy", dir+"/segment", dir+"/program")
			job.resume()
			e.Contains(job.printed(), staged)
			end(job)
			e.Equal("the directory exists", Exists(dir), false)
			e.Remount("collect=crashed")
		})
		e.Equal("the other user's link", e.Sh("readlink /dev/shm/*"), Scratch+"\n")
	}, Passthrough)
}

func TestSlurmEpilogReleasesWhatWasBroadcast(t *testing.T) {
	t.Parallel()
	for _, holders := range []string{"family", "cgroup"} {
		t.Run(holders, func(t *testing.T) {
			EachEngine(t, func(e *Env) {
				e.Mount(Quick, "holders="+holders)
				cluster{scripts: true, cgroups: holders == "cgroup"}.start(e)
				broadcast := func(user int, name string) *batchJob {
					return submit(e, user, "sbcast /bin/true "+Path(name)+"; pause; step "+Path(name))
				}
				roots, first := broadcast(0, "roots"), broadcast(nobody, "first")
				// The controller counts in whole seconds.
				made := time.Now().Add(100 * time.Millisecond).Unix()
				e.Await("the next second", func() bool { return time.Now().Add(-100*time.Millisecond).Unix() > made })
				second := broadcast(nobody, "second")
				outlast(e, "roots", "first", "second")
				first.cancel()
				e.Collected("first")
				outlast(e, "roots", "second")
				second.finish()
				e.Collected("second")
				roots.finish()
				e.Empty()
			}, Passthrough)
		})
	}
}

func TestSlurmJobKeepsOneSandbox(t *testing.T) {
	eachUser(t, func(e *Env, user int) {
		cluster{cgroups: true}.start(e)
		eachEnding(func(end func(*batchJob)) {
			job := submit(e, user, `shmgc run --job; dir=/dev/shm run="shmgc run --"`+staging)
			e.Equal("files outside", e.Names(), []string{})
			job.resume()
			e.Contains(job.printed(), staged)
			end(job)
			sandboxGone(e)
		})
	})
}

func TestSlurmScriptSavesItsSandboxWhenCancelled(t *testing.T) {
	Isolated(t, func(e *Env) {
		cluster{cgroups: true}.start(e)
		job := submit(e, 0, `
			shmgc run --job -- sh -c 'echo checkpoint > /dev/shm/state'
			set +e; trap 'pause; shmgc run cat /dev/shm/state; exit' TERM
			pause`)
		e.Run("scancel", job.id)
		job.pauses++
		e.AwaitText(job.printed, "pause 2")
		job.letGo()
		job.awaitState("CANCELLED")
		e.Contains(job.printed(), "checkpoint")
		sandboxGone(e)
	})
}

func TestSlurmJobSandboxLeavesEveryCPUToTheSteps(t *testing.T) {
	Isolated(t, func(e *Env) {
		program := e.MPIJob()
		cluster{moreNodes: 1}.start(e)
		job := submit(e, nobody, `
			srun -n 1 -N 1 shmgc run --job || echo refused
			shmgc run --job -o size=7M -- touch /dev/shm/staged
			squeue --noheader --steps --format='%j on %N'
			srun shmgc run -- sh -c 'ls /dev/shm; df --output=size -h /dev/shm' | sort | uniq -c
			pause`, "--nodes=2", "--ntasks-per-node=4")
		e.Contains(job.printed(), "a step cannot start a sandbox that outlasts it", "refused", "shmgc on n[0-1]", "8 staged", "8  7.0M")
		job.finish()
		sandboxGone(e)

		// Here only the step has the sandbox. Signals that warn of the time limit do not end it.
		e.Contains(e.Output(Command(nobody, "salloc", "--ntasks=4", "--nodes=1", "sh", "-ec", `
			shmgc run --job
			srun -n 1 shmgc run cp `+program+` /dev/shm
			scancel --signal=USR1 $SLURM_JOB_ID
			scancel --signal=TERM $SLURM_JOB_ID
			srun shmgc run /dev/shm/mpi_job peek`)), "ready with 4 ranks")
		sandboxGone(e)
	})
}

func TestSlurmPrivateTmpfsHidesANodeMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		cluster{cgroups: true, private: true}.start(e)
		e.Equal("the job's /dev/shm", e.Output(Command(nobody, "srun", "stat", "--file-system", "--format=%T", Shm)), "tmpfs\n")
		e.Leak("leak")
		e.Collected("leak")
	})
}

func TestSlurmPrivateTmpfsIsWatched(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Watch("--all", Quick, "collect=dead", "keep_plain")
		cluster{cgroups: true, private: true}.start(e)
		job := submit(e, nobody, "echo $$ > pid; pause; dir=/dev/shm"+staging)
		pid := strings.TrimSpace(e.Run("cat", "pid"))
		inside := "/proc/" + pid + "/root/dev/shm"
		e.Await("the job's tmpfs is watched", func() bool { return e.Try(Command(0, Shmgc, "status", inside)).Code == 0 })
		job.resume()
		e.Equal("files outside", e.Names(), []string{})

		crasher := e.Start(Command(0, "nsenter", "--mount", "--target", pid, ActorProgram))
		crasher.Make("leak", 4096)
		e.Contains(e.Run(Shmgc, "ls", inside), "leak")
		crasher.Kill()
		e.Await("the leak is collected", func() bool { return e.Run("ls", inside) == "copy\nplain\nsegment\n" })
		job.resume()
		e.Contains(job.printed(), staged)
		job.finish()
	})
}
