import threading

import pytest

from dentpipe.imaging.threads import map_in_threads


@pytest.mark.parametrize("cpu_count", [1, 3])
def test_nested_map_in_threads_respects_cpu_count(cpu_count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cpu_count))
    barrier, worker_threads = threading.Barrier(cpu_count, timeout=30), set()

    def multiply(a, b):
        worker_threads.add(threading.current_thread())
        return a * b

    def compute_row(a):
        barrier.wait()
        return map_in_threads(lambda b: multiply(a, b), range(4))

    assert map_in_threads(compute_row, range(6)) == [[a * b for b in range(4)] for a in range(6)]
    assert len(worker_threads) == cpu_count
