#!/bin/sh
#SBATCH --ntasks=4
# sbatch job.sbatch PROGRAM [ARG...]: the step's ranks on each node share one
# private /dev/shm, which is freed however the job ends.
exec srun --mpi=pmix shmgc run -- "$@"
