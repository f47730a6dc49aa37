"""Thread pools that share the CPU cores with torch without changing its global settings."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, Self

import torch

# More workers would only wait for the GIL. Encoding holds it for about a tenth of its time.
_MAX_ENCODING_WORKERS = 8
_MAX_WORKER_COUNT = 16
_PREFETCH_PER_WORKER = 2  # items
_CPU = torch.device("cpu")


@functools.cache
def register_fork_handler() -> None:
    """Limit torch to one thread in forked children, as a DataLoader does. This process is unaffected.

    Once torch has used its thread pool, a forked child that also uses it deadlocks, and `datasets.map` forks.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def get_worker_count() -> int:
    """Return the number of worker threads to use, which follows torch's thread count."""
    if not threading.main_thread().is_alive():
        return 1  # Python starts no thread pool after the main thread has returned
    return min(torch.get_num_threads(), _MAX_WORKER_COUNT)


class WorkerPool:
    """Threads of one core each, which start at their first task and stop when the `with` block ends.

    Args:
        device: The model's device. For a CPU the workers decode and encode, and otherwise they only decode.
    """

    def __init__(self, device: torch.device = _CPU) -> None:
        self.worker_count = get_worker_count()
        if device.type == "cpu":
            self.worker_count = min(self.worker_count, _MAX_ENCODING_WORKERS)
        self._executor: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    def submit[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        """Schedule `function(item)` in a worker."""
        return self._get_executor().submit(function, item)

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
    ) -> Iterator[Result]:
        """Apply `function` to `items` in about `thread_count` workers, and yield the results in order.

        `items` is consumed in the calling thread, a few items ahead of the results. Fewer items than
        `thread_count` are also processed there, where torch's own threads use the cores.
        """
        iterator = iter(items)
        first_items = deque(islice(iterator, thread_count))
        uses_workers = self.worker_count > 1 and len(first_items) == thread_count
        all_items = chain((first_items.popleft() for _ in range(len(first_items))), iterator)
        if not uses_workers:
            return map(function, all_items)
        return self._get_executor().map(function, all_items, buffersize=_PREFETCH_PER_WORKER * thread_count)

    def _get_executor(self) -> ThreadPoolExecutor:
        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                max_workers=self.worker_count,
                thread_name_prefix="voicelex",
                initializer=_limit_openmp_threads,
                initargs=(_find_openmp_runtimes(),),
            )
        return self._executor


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply `function` to `items` in a new `WorkerPool`, and yield the results in order."""
    with WorkerPool() as pool:
        yield from pool.map_items(function, items, pool.worker_count)


@functools.cache
def _find_openmp_runtimes() -> Any:
    """Return the loaded OpenMP runtimes whose thread limit is per thread. Microsoft's is per process."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _limit_openmp_threads(openmp_runtimes: Any) -> None:
    """Limit the calling thread's OpenMP regions to one thread."""
    torch.get_num_threads()  # torch sets a thread's limit at first use, which would overwrite the one below
    for runtime in openmp_runtimes.lib_controllers:
        runtime.set_num_threads(1)
