"""A job that uses multiprocessing.shared_memory: shared_block.py ENDING.

It makes a block and a lock, prints "ready", and waits for a line of input. Then
a spawned worker opens both by name. ENDING says who removes the block: "maker",
"worker", or else the resource tracker.
"""
import multiprocessing
import sys
from multiprocessing.shared_memory import SharedMemory


def work(name, lock, ending):
    block = SharedMemory(name)
    with lock:
        block.buf[0] = 42
    block.close()
    if ending == "worker":
        block.unlink()


def main(ending):
    context = multiprocessing.get_context("spawn")
    block = SharedMemory(create=True, size=1 << 20)
    lock = context.Lock()
    print("ready", flush=True)
    sys.stdin.readline()
    worker = context.Process(target=work, args=(block.name, lock, ending))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    print("the worker wrote", block.buf[0])
    block.close()
    if ending == "maker":
        block.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
