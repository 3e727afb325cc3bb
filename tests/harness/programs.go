package harness

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Compile builds a C file of the source tree into Scratch, and returns the result's path.
func (e *Env) Compile(compiler, output, source string, flags ...string) string {
	e.Helper()
	output = filepath.Join(Scratch, output)
	e.Run(slices.Concat([]string{compiler, "-O2", "-Wall", "-Wextra", "-Werror", "-o", output, filepath.Join(Root(), source)}, flags)...)
	return output
}

// MPIJob builds tests/programs/mpi_job.c, and sets Open MPI up for one crowded
// machine, with its shared memory in /dev/shm.
func (e *Env) MPIJob() string {
	e.Need("mpirun", "openmpi-bin")
	e.Must(unix.Sethostname([]byte("localhost")))
	e.Setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
	e.Setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
	for setting := range strings.FieldsSeq(`rmaps_base_oversubscribe=1 mpi_yield_when_idle=1 plm_rsh_agent=false
		pml=ob1 btl=self,vader osc=sm shmem=posix odls_base_sigkill_timeout=0`) {
		name, value, _ := strings.Cut(setting, "=")
		e.Setenv("OMPI_MCA_"+name, value)
	}
	return e.Compile(e.Need("mpicc", "libopenmpi-dev"), "mpi_job", "tests/programs/mpi_job.c")
}
