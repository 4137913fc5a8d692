"""Training on more scans than fit in memory, with a window that slides over them by step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from tqdm import tqdm

from dentpipe.errors import DentpipeError


@dataclass(frozen=True, kw_only=True)
class CacheWindow:
    initial_size: int
    """The number of scans at step 0."""
    max_size: int
    """At this size, each new scan evicts the oldest."""
    step_interval: int = 1
    """The number of steps between two new scans."""

    def list_scan_indices(self, step: int, scan_count: int) -> list[int]:
        end = self.initial_size + step // self.step_interval
        if scan_count <= self.max_size:
            return list(range(min(end, scan_count)))
        return [index % scan_count for index in range(max(end - self.max_size, 0), end)]


class SampleCache[T](Sequence[T]):
    """The samples available at the current step. `load_scan` returns zero or more samples of one scan."""

    def __init__(self, scan_count: int, load_scan: Callable[[int], list[T]], window: CacheWindow) -> None:
        self.scan_count, self.window = scan_count, window
        self.load_scan = lru_cache(window.max_size)(load_scan)
        self._active_samples: list[T] = []

    @staticmethod
    def from_samples[U](samples: Sequence[U]) -> SampleCache[U]:
        """Wrap in-memory `samples`, which are then all available at every step."""
        if isinstance(samples, SampleCache):
            return samples
        return SampleCache(1, lambda _: list(samples), CacheWindow(initial_size=1, max_size=1))

    def map[U](self, transform: Callable[[T], Iterable[U]]) -> SampleCache[U]:
        """Return a cache that lazily replaces each sample with the outputs of `transform`."""

        def load_scan(index: int) -> list[U]:
            return [output for sample in self.load_scan(index) for output in transform(sample)]

        return SampleCache(self.scan_count, load_scan, self.window)

    def set_step(self, step: int) -> None:
        indices = self.window.list_scan_indices(step, self.scan_count)
        is_warm = bool(self._active_samples)
        progress_bar = tqdm(indices, "Reading", unit="scan", mininterval=1, delay=1, disable=is_warm)
        samples = [sample for index in progress_bar for sample in self.load_scan(index)]
        self._active_samples = samples or self._fallback_samples
        if not self._active_samples:
            raise DentpipeError("None of the training scans yields a training sample.")

    def iter_all_samples(self) -> Iterator[T]:
        """Yield the samples of all scans, loading each scan lazily."""
        return (sample for index in range(self.scan_count) for sample in self.load_scan(index))

    def is_empty(self) -> bool:
        return not self._fallback_samples

    @cached_property
    def _fallback_samples(self) -> list[T]:
        """The first sample of any scan, used while the window has none."""
        return list(islice(self.iter_all_samples(), 1))

    def __len__(self) -> int:
        return len(self._active_samples)

    def __getitem__(self, index: Any) -> Any:
        return self._active_samples[index]
