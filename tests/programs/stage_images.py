"""Fill /dev/shm/images.npy through a mapping: stage_images.py [MARKER].

With MARKER it then makes that file too, prints "ready", and waits for input.
"""
import sys
from pathlib import Path

from numpy.lib.format import open_memmap

images = open_memmap("/dev/shm/images.npy", mode="w+", dtype="uint8", shape=(256, 64, 64))
images[:] = 7
images.flush()
if len(sys.argv) > 1:
    Path(sys.argv[1]).touch()
    print("ready", flush=True)
    sys.stdin.readline()
