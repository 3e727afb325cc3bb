//go:build apps

package apps_test

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// conda shows a package that tests/apps/fetch has fetched, and returns its prefix.
func conda(e *Env, name string) string {
	e.NeedRoot()
	fetched, prefix := Root()+"/bin/conda/"+name, "/run/conda/"+name
	if _, err := os.Stat(fetched); err != nil {
		e.Lacks(name + " (tests/apps/fetch bin/conda)")
	}
	e.Run("mount", "--mkdir", "--bind", fetched, prefix)
	return prefix
}

func eachUser(t *testing.T, test func(e *Env, user int)) {
	t.Parallel()
	for name, user := range map[string]int{"root": 0, "user": nobody} {
		t.Run(name, func(t *testing.T) { Isolated(t, func(e *Env) { test(e, user) }) })
	}
}

// mpich returns MPICH's launcher, and tests/programs/mpi_job.c built for it.
func mpich(e *Env) (mpiexec, program string) {
	prefix := conda(e, "mpich")
	e.Must(unix.Sethostname([]byte("localhost")))
	e.Setenv("HOME", Scratch)
	e.Setenv("UCX_TLS", "self,sm")
	return prefix + "/bin/mpiexec", e.Compile("cc", "mpich_job", "tests/programs/mpi_job.c",
		"-I"+prefix+"/include", "-L"+prefix+"/lib", "-Wl,-rpath,"+prefix+"/lib", "-lmpi")
}

func TestMPICHRanksShareOneSandbox(t *testing.T) {
	eachUser(t, func(e *Env, user int) {
		mpiexec, program := mpich(e)
		e.OpenFuseToAll()
		for _, flags := range [][]string{nil, {"-pmi-port"}} {
			ranks := slices.Concat([]string{mpiexec, "-n", "2"}, flags, []string{Shmgc, "run", "--cached", "--", program})
			e.Contains(e.Output(Command(user, append(ranks, "peek")...)), "ready with 2 ranks")
			sandboxGone(e)

			job := launch(e, Command(user, append(ranks, "600")...))
			e.Contains(job.printed(), "ready with 2 ranks")
			e.Must(unix.Kill(job.last, unix.SIGKILL))
			e.Equal("mpiexec failed", job.cmd.Wait() != nil, true)
			sandboxGone(e)
		}
	})
}

func TestMPICHRunsOnANodeMount(t *testing.T) {
	EachPath(t, func(e *Env) {
		mpiexec, program := mpich(e)
		e.Mount(Quick)
		e.Contains(e.Run(mpiexec, "-n", "2", program, "peek"), "ready with 2 ranks")
		job := launch(e, Command(0, mpiexec, "-n", "2", program, "600"))
		e.Contains(job.printed(), "ready with 2 ranks")
		job.interrupt(e)
		e.Empty()
	}, Passthrough, Cached)
}

// apptainerImage puts Apptainer in PATH, and builds an image that has busybox and the actor.
func apptainerImage(e *Env) string {
	e.Setenv("PATH", os.Getenv("PATH")+":"+conda(e, "apptainer")+"/bin")
	e.Setenv("HOME", Scratch)
	e.Setenv("APPTAINER_CONFIGDIR", Scratch+"/config")
	e.Sh(`mkdir -p image/bin image/run/scratch; mkdir -m 777 config
		cp ` + e.Need("busybox", "busybox-static") + ` image/bin; cp ` + StaticActor + ` image/bin/actor
		for name in sh sleep; do ln -s busybox image/bin/$name; done
		apptainer --silent build image.sif image; chmod a+r image.sif; rm -r config/*`)
	return Scratch + "/image.sif"
}

func TestApptainerRanksShareOneSandbox(t *testing.T) {
	eachUser(t, func(e *Env, user int) {
		image := apptainerImage(e)
		e.OpenFuseToAll()
		e.Run("cp", Root()+"/packaging/apptainer/exec", ".")
		cluster{cgroups: true}.start(e)
		// --userns keeps root off the machine's loop devices.
		ranks := Command(user, "srun", "-n", "2", "./exec", "--userns", image, "sh", "-c", `
			echo > /dev/shm/rank$SLURM_PROCID
			until [ -e /dev/shm/rank0 ] && [ -e /dev/shm/rank1 ]; do sleep 0.05; done
			echo "rank $SLURM_PROCID is ready in $APPTAINER_NAME"; sleep 600`)
		printed := e.Background(ranks)
		e.AwaitText(printed, "rank 0 is ready in image.sif")
		e.AwaitText(printed, "rank 1 is ready in image.sif")
		e.Equal("files outside", e.Names(), []string{})
		e.Run("scancel", "1")
		e.Equal("srun failed", ranks.Wait() != nil, true)
		sandboxGone(e)
	})
}

func TestApptainerOnANodeMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		image := apptainerImage(e)
		e.OpenFuseToAll()
		e.Mount(Quick)
		contained := e.Start(Command(nobody, "apptainer", "--silent", "exec", image, "/bin/actor"))
		contained.Make("window", 4096)
		e.Kept("window")
		e.Must(unix.Kill(contained.PID, unix.SIGKILL))
		e.Collected("window")
	})
}
