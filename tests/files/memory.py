"""The peak memory of this process."""

import contextlib
import threading

import psutil


@contextlib.contextmanager
def resident_sizes():
    """Give a list that fills with samples, in MiB. `ru_maxrss` would include the parent's."""
    sizes, done, process = [], threading.Event(), psutil.Process()

    def sample():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss // 2**20)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield sizes
    finally:
        done.set()
        thread.join()
