package gc

import (
	"slices"
	"strings"
)

// One character of a generated name.
const (
	digit    = "[0-9]"
	hexDigit = "[0-9a-f]"
	mkstemps = "[0-9A-Za-z]" // what mkstemp puts for an X
	pythons  = "[0-9a-z_]"   // what Python's tempfile picks
)

// defaultScratch names what libraries generate for their own use, and is worthless
// once its users have ended. Like defaultKeep it matches at any depth, so a glob
// that could fit a user's directory is narrowed, even if it then misses a few real
// names. docs/defaults.md has the forms. These are left out:
//
//   - NCCL's nccl-XXXXXX fits nccl-master, an unpacked source tree.
//   - PID:UID:N of libfabric's shm provider fits a time of day.
//   - org.chromium.Chromium.XXXXXX, without the first dot, fits org.chromium.Chromium.backup.
//   - Short numbers fit dates and versions, as in PostgreSQL.15: PyTorch's and
//     PostgreSQL's random ones under nine digits, PyTorch's older torch_PID_N, ompi.PID
//     under five digits, ompi.HOST.UID and prte.HOST.UID with a uid from 1 to 99 or
//     root's on a host like a or n1, and libqb's with a client's pid under 100.
//   - libqb's qb-NAME-PID-blackbox-* is a log, to be read after a crash.
//   - A program may hand Python's psm_*, and the regions that Triton's clients name,
//     on to a later one.
//   - People keep results in tmp*, from mktemp and tempfile.
var defaultScratch = byStart(slices.Concat(
	// Open MPI's segments
	[]string{"vader_segment.*.*.*[0-9]", "sm_segment.*.*.*[0-9]", "osc_sm.*.*.[0-9]*.*[0-9a-f]", "osc_rdma.*.*.*[0-9]"},
	endingIn("open_mpi.", digit, 4, 4),
	// Its session directories. Root's must not look like ompi.4.1.0 or ompi.v4.1.0.
	[]string{"ompi.[^.][^.][^.]*.0", "prte.[^.][^.][^.]*.0", "ompi.[a-z][a-z].0", "prte.[a-z][a-z].0"},
	[]string{"prterun.*.[0-9]*.*[0-9]", "prted.*.[0-9]*.*[0-9]"},
	endingIn("ompi.*.", digit, 3, 10),
	endingIn("prte.*.", digit, 3, 10),
	endingIn("ompi.", digit, 5, 7),
	// MPICH, UCX, libfabric and NCCL
	endingIn("mpich_shar_tmp", mkstemps, 6, 6),
	endingIn("mpich_s_shar_tmp", mkstemps, 6, 6),
	[]string{"mpich_shm_[0-9a-f]*_*[0-9]", "mpich_vci_[0-9a-f]*_*[0-9]"},
	endingIn("ucx_shm_posix_", hexDigit, 5, 16),
	[]string{"psm3_shm.[0-9]*.*.*[0-9]", "nccl-shm-send-*-*-*-*[0-9]", "nccl-shm-recv-*-*-*-*[0-9]"},
	// PyTorch. A random number of fewer digits could be a date or a version.
	[]string{"torch_[0-9]*_" + strings.Repeat(digit, 9) + "*_*[0-9]"},
	// joblib, loky and multiprocessing
	[]string{"joblib_memmapping_folder_[0-9]*_*[0-9a-f]"},
	endingIn("sem.loky-[0-9]*-", pythons, 8, 8),
	endingIn("sem.mp-", pythons, 8, 8),
	// Dask
	[]string{"dask-scratch-space", "dask-worker-space"},
	endingIn("dask-scratch-space-", digit, 1, 10),
	// OpenMP and Triton
	[]string{"__KMP_REGISTERED_LIB_[0-9]*", "triton_*_backend_shm_region_*[0-9a-f]"},
	// PostgreSQL, whose random numbers are cut off like PyTorch's, and PulseAudio
	endingIn("PostgreSQL.", digit, 9, 10),
	endingIn("pulse-shm-", digit, 1, 10),
	// libqb. A client's pid of fewer digits could be a month.
	endingIn("qb-[0-9]*-[0-9][0-9][0-9]*-[0-9]*-", mkstemps, 6, 6),
	// Fast DDS
	fastDDS("fastdds"),
	fastDDS("fastrtps"),
	[]string{"fast_datasharing_[0-9a-f][0-9a-f].*_*.*.*.*[0-9a-f]"},
	// Chromium and Chrome
	endingIn(".org.chromium.Chromium.", mkstemps, 6, 6),
	endingIn(".com.google.Chrome.", mkstemps, 6, 6),
)...)

// endingIn returns globs for start followed by least to most characters of one class.
func endingIn(start, class string, least, most int) (globs []string) {
	for n := least; n <= most; n++ {
		globs = append(globs, start+strings.Repeat(class, n))
	}
	return globs
}

// fastDDS returns globs for the segments, ports and locks of that library, which has had two names.
func fastDDS(name string) []string {
	segment, port := name+"_"+strings.Repeat(hexDigit, 16), name+"_port[0-9]*"
	return []string{segment, segment + "_el", port + digit, port + "_[es]l", "sem." + port + "_mutex"}
}
