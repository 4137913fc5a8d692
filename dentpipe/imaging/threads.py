"""Parallelize array operations over the CPUs available to this process."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_MAX_THREADS = 8  # With more threads, GIL contention dominates.
_THREAD_NAME_PREFIX = "dentpipe-arrays"


def get_cpu_count() -> int:
    """Return `OMP_NUM_THREADS` if set (for workers that share a host), else the available CPU count."""
    import cv2

    override = os.environ.get("OMP_NUM_THREADS", "")
    return (int(override) if override.isdecimal() else 0) or cv2.getNumberOfCPUs()


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function(item)` for each item, in order. Nested calls run in the calling thread."""
    items = list(items)
    thread_count = min(get_cpu_count(), len(items), _MAX_THREADS)
    if thread_count < 2 or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX) as pool:
        return list(pool.map(function, items))
