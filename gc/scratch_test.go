package gc

import (
	"path"
	"strings"
	"testing"
)

// generatedNames are as the libraries make them.
const generatedNames = `
	vader_segment.node17.1000.5e3a0001.3 vader_segment.node17.5e3a0001.0 sm_segment.node17.0.9c1f0001.12 open_mpi.0007
	osc_sm.node17.5e3a0001.0.4 osc_sm.node17.5e3a0001.0.3 osc_rdma.node17.5e3a0001.4 osc_rdma.node17.5e3a0001.3.48211
	ompi.localhost.0 ompi.vm.0 ompi.3f2a9c01b7de.0 ompi.n1.1000 ompi.node17.1843200513 ompi.48211
	ompi.node17.1000/pid.48211/0/debugger_attach_fifo
	prte.node17.0 prte.node17.48211.1000 prterun.node17.48211.0 prted.node17.48211.1000
	mpich_shar_tmpA3xk9Q mpich_s_shar_tmp0bZZk1 mpich_shm_5c1e77a2_0 mpich_vci_5c1e77a2_1
	ucx_shm_posix_1b3f09ac psm3_shm.1000.0x00ff0000bc530103.0 nccl-shm-recv-8a3c5e7f01b2d4c6-0-1-2 nccl-shm-send-8a3c5e7f01b2d4c6-0-2-1
	torch_48211_2891336453_0 torch_7_891336453_1207
	joblib_memmapping_folder_48211_5b0e3c1f9a7d4e62b8c4f0a1d2e3b4c5_0c9d8e7f6a5b4c3d2e1f0a9b8c7d6e5f/48211-1401-ab.pkl
	joblib_memmapping_folder_48211_1826409375 sem.loky-48211-x_3k9qa0 sem.mp-0f_kq2zx
	dask-worker-space/worker-k2x_9qab/storage/x dask-scratch-space dask-scratch-space-1000/global.lock
	__KMP_REGISTERED_LIB_48211_1000 __KMP_REGISTERED_LIB_48211
	triton_python_backend_shm_region_3 triton_python_backend_shm_region_1c9e7a52-0d3b-4f68-9a41-7be2c05d8f3a
	PostgreSQL.2891336454 PostgreSQL.891336454 pulse-shm-2891336453 qb-812-48211-23-Xk3a9Q/qb-request-cpg-data
	fastrtps_0a1b2c3d4e5f6071 fastdds_0a1b2c3d4e5f6071_el fastrtps_port7411 fastdds_port7411_el fastdds_port7400_sl
	sem.fastrtps_port7411_mutex fast_datasharing_01.0f.5a.3c.9e.21.00.00.00.00.00.00_0.0.1.3
	.org.chromium.Chromium.Xk3a9Q .com.google.Chrome.0bZZk1`

// usersNames look like those, and somebody could mean to keep them.
const usersNames = `
	ompi ompi.log ompi.tar.bz2 ompi.4.1.0 ompi.v4.1.0 ompi.5.0.10 ompi.416 ompi.2024 ompi.20241227 ompi.o48211 ompi.log.1
	ompi.run.2024-12-27 ompi.node17.1000.txt prte.3.0.0 prte.conf prterun.log open_mpi.tar open_mpi.4.1.6
	vader_segment.c sm_segment.tar.gz osc_sm.h osc_rdma.c.o mpich_shm_test.c mpich_shar_tmp ucx_shm_posix_notes
	nccl-master nccl-tests nccl-2.18.1 nccl-H100x8 nccl-debug.log nccl-shm-send-times.csv 12:30:45
	torch_cache torch_extensions torch_2_1 torch_2_1_0 torch_2.1_cu118 torch_2_20241227_1 torch_1_1735300000_1.pt
	joblib joblib_cache joblib_memmapping_folder_notes sem.loky-lock sem.mp-lock sem.mp-my-queue psm_1a2b3c4d
	dask-results dask-scratch-space.tar dask-scratch-space-saved dask-worker-space.bak
	triton_cache triton_models input0_data
	PostgreSQL PostgreSQL.15 PostgreSQL.15.4 PostgreSQL.20241227 PostgreSQL.1735300000.dump PostgreSQL.conf pulse-shm-notes
	qb-corosync-812-blackbox-data qb-corosync-812-blackbox-header qb-2024-12-27-backup qb-downloads
	fastdds_profile.xml fastdds_port7411.pcap fastrtps_config fast_datasharing_test
	org.chromium.Chromium org.chromium.Chromium.backup .org.chromium.Chromium.tar.gz chromium-profile
	lttng-ust-wait-8 tmpk2x_9qab tmp.Xk3a9Q0bZZ`

func TestDefaultScratchHasGeneratedNames(t *testing.T) {
	for name := range strings.FieldsSeq(generatedNames) {
		for _, dir := range []string{"", "pod/deep/"} {
			if defaultScratch.match(dir+name) == "" {
				t.Errorf("%s is not scratch", dir+name)
			}
		}
	}
}

func TestDefaultScratchLeavesUsersNames(t *testing.T) {
	for name := range strings.FieldsSeq(usersNames) {
		if glob := defaultScratch.match(name + "/results"); glob != "" {
			t.Errorf("%s is scratch, by %s", name, glob)
		}
	}
}

func TestDefaultScratchGlobsAreWellFormed(t *testing.T) {
	for _, globs := range defaultScratch {
		for _, glob := range globs {
			if _, err := path.Match(glob, ""); err != nil || strings.Contains(glob, "/") {
				t.Errorf("%s is malformed, or has several parts", glob)
			}
		}
	}
}
