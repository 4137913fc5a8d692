import weakref

import numpy as np
import pytest

from dentpipe.errors import DentpipeError
from dentpipe.training.sample_cache import CacheWindow, SampleCache

WINDOW = CacheWindow(initial_size=2, max_size=4, step_interval=2)


@pytest.mark.parametrize(
    ("step", "scan_count", "expected"),
    [
        (0, 1, [0]),
        (1, 9, [0, 1]),
        (2, 9, [0, 1, 2]),
        (6, 9, [1, 2, 3, 4]),
        (18, 9, [7, 8, 0, 1]),
        (99, 4, [0, 1, 2, 3]),
    ],
)
def test_window_grows_then_cycles_unless_all_scans_fit(step, scan_count, expected):
    assert WINDOW.list_scan_indices(step, scan_count) == expected


def test_scans_are_loaded_once_and_evicted():
    weak_references = []

    def load_scan(scan_index):
        weak_references.append(weakref.ref(example := np.array([scan_index])))
        return [example]

    cache = SampleCache(10_000, load_scan, WINDOW).map(lambda example: [example, example])
    for step in range(40):
        cache.set_step(step)
        assert [example.item() for example in cache[::2]] == WINDOW.list_scan_indices(step, 10_000)
        assert len(weak_references) == 2 + step // 2
        assert sum(example() is not None for example in weak_references) <= WINDOW.max_size


def test_empty_window_uses_fallback_sample():
    cache = SampleCache(100, lambda scan_index: [scan_index] * (scan_index > 50), WINDOW)
    cache.set_step(0)
    assert list(cache) == [51] and not cache.is_empty()
    empty_cache = cache.map(lambda _: [])
    assert empty_cache.is_empty()
    with pytest.raises(DentpipeError, match="None of the training scans"):
        empty_cache.set_step(0)
