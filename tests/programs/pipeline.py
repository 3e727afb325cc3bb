"""Hand 1 MiB batches from one process to another, each in a new segment.

Prints the seconds that one batch took.
"""

import sys
import time
from multiprocessing import Process, Queue, resource_tracker
from multiprocessing.shared_memory import SharedMemory

BATCH = bytes(range(256)) * 4096


def produce(names: "Queue[str]", count: int) -> None:
    for _ in range(count):
        segment = SharedMemory(create=True, size=len(BATCH))
        segment.buf[:] = BATCH
        names.put(segment.name)
        segment.close()


def main(count: int) -> None:
    resource_tracker.ensure_running()
    names: "Queue[str]" = Queue(4)
    producer = Process(target=produce, args=(names, count))
    producer.start()
    start = 0.0
    for i in range(count):
        segment = SharedMemory(names.get())
        if bytes(segment.buf) != BATCH:
            sys.exit("wrong data")
        segment.close()
        segment.unlink()
        if i == count // 5:
            start = time.perf_counter()
    print(f"{(time.perf_counter() - start) / (count - 1 - count // 5):.12f}")
    producer.join()


if __name__ == "__main__":
    main(int(sys.argv[1]))
