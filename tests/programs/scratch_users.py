"""Libraries that put files of their own in /dev/shm: scratch_users.py joblib|dask|openmp.

Each prints "ready" once the files are there, and waits for input.
"""
import ctypes
import multiprocessing
import sys


def pause():
    print("ready", flush=True)
    sys.stdin.readline()


def use_joblib():
    """Large arguments reach the workers as files."""
    import numpy as np
    from joblib import Parallel, delayed

    array = np.ones(1 << 20)
    with Parallel(n_jobs=2, temp_folder="/dev/shm") as parallel:
        assert parallel(delayed(np.sum)(array) for _ in range(4)) == [1 << 20] * 4
        pause()
        assert parallel(delayed(np.sum)(array) for _ in range(4)) == [1 << 20] * 4


def use_dask():
    """A worker spills each result, since it aims to hold next to nothing in memory."""
    import dask
    from distributed import Client, wait

    dask.config.set({"temporary-directory": "/dev/shm", "distributed.worker.memory.target": 0.0001})
    with Client(n_workers=1, processes=False, memory_limit="4GB", dashboard_address=None) as client:
        results = [client.submit(bytes, 1 << 20, pure=False) for _ in range(4)]
        wait(results)
        pause()
        assert client.gather(results) == [bytes(1 << 20)] * 4


def use_openmp():
    """A forked worker ends with _exit, so LLVM's runtime never removes its registration."""
    runtime = ctypes.CDLL("libomp.so.5")
    for _ in range(8):
        worker = multiprocessing.get_context("fork").Process(target=runtime.omp_get_max_threads)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    pause()


if __name__ == "__main__":
    {"joblib": use_joblib, "dask": use_dask, "openmp": use_openmp}[sys.argv[1]]()
