"""Make a segment with a name of its own, and leave it behind on SIGTERM.

Prints the name, and then "ready".
"""
import signal
import sys
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory

resource_tracker.register = lambda name, kind: None  # as servers do whose segments others attach
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
segment = SharedMemory(create=True, size=1 << 20)
segment.buf[0] = 1
print(segment.name, "ready", flush=True)
sys.stdin.readline()
