package gc

// defaultScratch names what libraries generate for their own use, and is worthless
// once its users have ended. Like defaultKeep it matches at any depth.
var defaultScratch = byStart(
	"vader_segment.*", "sm_segment.*", "open_mpi.*", "ompi.*", // Open MPI
	"mpich_shar_tmp*", "ucx_shm_posix_*", "nccl-*", "torch_[0-9]*_*",
	"joblib_memmapping_folder_*", "sem.loky-*", "sem.mp-*", "dask-scratch-space*", "dask-worker-space*",
	"__KMP_REGISTERED_LIB_*", "PostgreSQL.[0-9]*", "pulse-shm-*",
)
