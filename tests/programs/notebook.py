"""Keep results in /dev/shm in the three usual ways: notebook.py write|read.

The writer prints "ready" and waits for input, with all of them still open.
The reader prints the sum of each.
"""
import sqlite3
import sys

import numpy as np

WEIGHTS = "/dev/shm/weights.npy"
FEATURES = "/dev/shm/features.dat"
RUNS = "/dev/shm/runs.db"


def write():
    np.save(WEIGHTS, np.full(1000, 1))
    features = np.memmap(FEATURES, mode="w+", dtype="int64", shape=1000)
    features[:] = 2
    runs = sqlite3.connect(RUNS)
    runs.executescript("PRAGMA journal_mode=WAL; CREATE TABLE runs(score); INSERT INTO runs VALUES (3000)")
    print("ready", flush=True)
    sys.stdin.readline()


def read():
    print(np.load(WEIGHTS).sum())
    print(np.memmap(FEATURES, mode="r", dtype="int64").sum())
    print(*sqlite3.connect(RUNS).execute("SELECT sum(score) FROM runs").fetchone())


{"write": write, "read": read}[sys.argv[1]]()
